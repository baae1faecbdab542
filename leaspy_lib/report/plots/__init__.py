"""Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from leaspy_lib.report.plots.cohort import entry_ages, follow_up, forecast, visit_counts
from leaspy_lib.report.plots.course import cluster_courses, covariate_courses, subject_lines
from leaspy_lib.report.plots.fit import (
    average_course,
    incidence,
    individual_effects,
    outcome_against_outcome,
    residuals,
    source_effects,
    timeline,
    trace,
)
from leaspy_lib.report.plots.results import calibration, forecast_errors, power, predictive_check, recovery
from leaspy_lib.report.plots.surprises import forecast_residuals, residual_quantiles, serial_correlation
from leaspy_lib.report.plots.trials import arm_means, power_by_analysis

__all__ = [
    "arm_means",
    "average_course",
    "calibration",
    "cluster_courses",
    "covariate_courses",
    "entry_ages",
    "follow_up",
    "forecast",
    "forecast_errors",
    "forecast_residuals",
    "incidence",
    "individual_effects",
    "outcome_against_outcome",
    "power",
    "power_by_analysis",
    "predictive_check",
    "recovery",
    "residual_quantiles",
    "residuals",
    "serial_correlation",
    "source_effects",
    "subject_lines",
    "timeline",
    "trace",
    "visit_counts",
]
