"""What every test process needs before it imports PyTorch, Prefect or MLflow."""

import os

from leaspy_flows.runtime.home import PRIVACY

# Tests run side by side, and so do the commands that they start.
os.environ.update(PRIVACY, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="agg")
