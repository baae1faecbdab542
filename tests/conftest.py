"""What every test process needs before it imports PyTorch, Prefect or MLflow."""

import os
from contextlib import suppress

# Tests run side by side, and so do the commands that they start.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="agg")

with suppress(ImportError):  # the library's tests also run where the pipeline is not installed
    from leaspy_flows.runtime.home import PRIVACY

    os.environ.update(PRIVACY)
