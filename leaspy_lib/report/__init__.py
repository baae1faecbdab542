"""The report of a fit, and its figures as functions."""

from leaspy_lib.report import plots
from leaspy_lib.report.figures import to_png
from leaspy_lib.report.page import write_report
from leaspy_lib.report.patients import write_patient_report
from leaspy_lib.report.trial import write_trial_report

__all__ = ["plots", "to_png", "write_patient_report", "write_report", "write_trial_report"]
