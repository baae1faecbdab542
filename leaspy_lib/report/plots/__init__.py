"""Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from leaspy_lib.report.plots.cohort import entry_ages, follow_up, forecast, visit_counts
from leaspy_lib.report.plots.fit import (
    average_course,
    cluster_courses,
    incidence,
    individual_effects,
    outcome_against_outcome,
    residuals,
    source_effects,
    timeline,
    trace,
)
from leaspy_lib.report.plots.results import calibration, forecast_errors, power, predictive_check, recovery

__all__ = [
    "average_course",
    "calibration",
    "cluster_courses",
    "entry_ages",
    "follow_up",
    "forecast",
    "forecast_errors",
    "incidence",
    "individual_effects",
    "outcome_against_outcome",
    "power",
    "predictive_check",
    "recovery",
    "residuals",
    "source_effects",
    "timeline",
    "trace",
    "visit_counts",
]
