import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    if "LEASPY_SHARED" not in os.environ:
        pytest.skip("LEASPY_SHARED names no folder of reference cohorts")
    return Path(os.environ["LEASPY_SHARED"])
