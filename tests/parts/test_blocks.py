import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from leaspy_lib.parts.blocks import pack
from leaspy_lib.parts.cohort import ScaledCohort


def cohort_with(counts, n_outcomes=2):
    random, visits, size = np.random.default_rng(0), sum(counts), len(counts)
    values = np.where(random.random((visits, n_outcomes)) < 0.2, np.nan, random.random((visits, n_outcomes)))
    starts, no_columns, zeros = np.r_[0, np.cumsum(counts)], np.zeros((visits, 0)), np.zeros(size)
    return ScaledCohort(
        starts, random.random(visits), values, None, no_columns, np.zeros((size, 0)), *[zeros] * 4, zeros.astype(int)
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9) | st.integers(1, 3000), min_size=1, max_size=40), st.sampled_from([1, 3, 40]))
def test_every_value_is_packed_once_with_its_subject_and_time(counts, n_outcomes):
    cohort, found = cohort_with(counts, n_outcomes), np.full(len(counts), np.nan)
    for block in pack(cohort, torch.device("cpu"), torch.float64):
        for panel in block.panels:
            ages = panel.when.elapsed + panel.when.subjects.anchor
            found[block.positions[panel.subjects]] = ((panel.values * ages + 1) * panel.observed).sum((0, 1, 2))
    expected = np.nansum(cohort.values * cohort.times[:, None] + 1, 1)
    np.testing.assert_allclose(found, np.add.reduceat(expected, cohort.starts[:-1]))


def test_one_long_history_pads_nobody_else():
    cohort = cohort_with([5] * 1000 + [5000])
    panels = [panel for block in pack(cohort, torch.device("cpu"), torch.float32) for panel in block.panels]
    assert sum(panel.values.numel() for panel in panels) == cohort.values.size
