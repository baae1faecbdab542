"""Cohort tables: reading, checking and writing them. Nothing here imports PyTorch."""

from leaspy_lib.data.checks import check_fittable, check_scale
from leaspy_lib.data.cohort import Data
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.writing import write_csv

__all__ = ["Data", "Outcome", "check_fittable", "check_scale", "write_csv"]
