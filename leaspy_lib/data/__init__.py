"""Cohort tables: reading, checking and writing them. Nothing here imports PyTorch."""

from leaspy_lib.data.checks import check_fittable, check_scale
from leaspy_lib.data.cohort import Data
from leaspy_lib.data.inspection.account import Inspection, inspect_file
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.reader.plain import read_table
from leaspy_lib.data.scope import Scope
from leaspy_lib.data.timeline import Timeline
from leaspy_lib.data.writing import write_csv

__all__ = [
    "Data",
    "Inspection",
    "Layout",
    "Outcome",
    "Scope",
    "Timeline",
    "check_fittable",
    "check_scale",
    "inspect_file",
    "read_table",
    "write_csv",
]
