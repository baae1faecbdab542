import os
from pathlib import Path

import pandas as pd
import pytest

from leaspy_lib.data import Data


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
