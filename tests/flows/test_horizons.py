"""How `--horizon` is written."""

from leaspy_flows.cli.horizons import horizons


def test_horizons_are_sorted_and_each_counts_once():
    assert horizons("5,0.5,2,5") == [0.5, 2, 5]
