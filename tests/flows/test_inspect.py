"""The command `inspect`."""

import pandas as pd
import pytest

from leaspy_lib.errors import InputError


def test_inspect_keeps_an_existing_file_and_fails_on_problems(site):
    site.cohort()
    assert "40 subjects" in site.call("inspect visits.csv --write cohort.yaml")
    with pytest.raises(InputError, match="a new file"):
        site.call("inspect visits.csv --write cohort.yaml")
    pd.read_csv(site.work / "visits.csv").drop_duplicates("ID").to_csv(site.work / "baseline.csv", index=False)
    with pytest.raises(InputError, match="cannot be fitted"):
        site.call("inspect baseline.csv")
