"""Limits at which a model amounts to a simpler one, and some of its parameters mean nothing."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from leaspy_lib.models.training import Training

FAR_SPANS, WIDE_SPANS = 3.0, 4.0  # of the cohort's whole span of time


def reached_limit(training: "Training") -> str | None:
    """Why the disease clock of this fit means nothing, if it does not."""
    parameters, times = training.parameters, training.cohort.times
    if "tau_mean" not in parameters:
        return None
    span, middle = float(np.ptp(times)), float(times.mean())
    if (parameters["tau_std"] > WIDE_SPANS * span).any() or (
        abs(parameters["tau_mean"] - middle) > FAR_SPANS * span
    ).any():
        return "far"
    return None
