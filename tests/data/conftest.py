import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data, inspect_file


@pytest.fixture
def frame():
    """A small cohort, as `Data.to_dataframe` gives it back."""
    return pd.DataFrame(
        {
            "ID": ["007", "007", "1e3", "1e3", "1e3", "NA"],
            "TIME": [70.5, 71.25, 64.0, 65.5, 67.125, 80.75],
            "memory": [0.1, 0.25, 0.3, None, 0.5, 0.75],
            "speed": [0.2, 0.4, None, 0.45, 0.625, 1.0],
        }
    )


@pytest.fixture
def read(tmp_path):
    """Reads a cohort from the content of a file."""

    def read(content, name="visits.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Data.read(path, **settings)

    return read


@pytest.fixture
def cohorts():
    if "LEASPY_SHARED" not in os.environ:
        pytest.skip("LEASPY_SHARED is not set")
    return Path(os.environ["LEASPY_SHARED"]) / "cohorts"


@pytest.fixture
def study():
    """60 subjects at five yearly visits, with whole scores that worsen, years of education and an event."""
    rng, n = np.random.default_rng(0), 60
    subject, year = np.arange(n).repeat(5), np.tile(np.arange(5), n)
    entry = rng.normal(70, 5, n).round(1)
    stage = rng.normal(0.3, 0.08, n)[subject] + 0.07 * year
    return pd.DataFrame(
        {
            "ID": [f"P{number:02}" for number in subject],
            "TIME": entry[subject] + year,
            "year": year,
            "entry": entry[subject],
            "MMSE": (30 - 30 * stage + rng.normal(0, 1, 5 * n)).round().clip(0, 30),
            "ADAS": (70 * stage + rng.normal(0, 3, 5 * n)).round().clip(0, 70),
            "school": rng.integers(6, 21, n)[subject].astype(float),
            "EVENT_TIME": (entry + rng.uniform(4, 6, n).round(2))[subject],
            "EVENT_BOOL": rng.integers(0, 2, n)[subject],
        }
    )


@pytest.fixture
def inspect(tmp_path):
    """Inspects a table as a CSV file, and checks that its settings survive a configuration file."""

    def inspect(table, **settings):
        table.to_csv(tmp_path / "table.csv", index=False)
        found = inspect_file(tmp_path / "table.csv", **settings)
        if found.data is not None:
            again = Data.read(tmp_path / "table.csv", **json.loads(json.dumps(found.settings)))
            assert again.fingerprint() == found.data.fingerprint()
        return found

    return inspect
