"""What scoring predictions takes, both in AutoModel's search and in an evaluation."""

import numpy as np

from leaspy_lib.data import Data

# Midpoints of twenty equal slices, whose ends bound the 95% interval.
PROBABILITIES = np.arange(0.5, 20) / 20


def rounded(value: float) -> float:
    """To two significant digits."""
    return float(f"{value:.2g}")


def visit_ranks(data: Data) -> np.ndarray:
    """0 for each subject's first visit, 1 for the second, and so on."""
    return np.arange(data.n_visits) - data.starts[data.subject_of_visit]


def crps(quantiles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score, as twice the mean pinball loss at `PROBABILITIES` (the last axis)."""
    errors = observed[..., None] - quantiles
    return 2 * np.mean(errors * (PROBABILITIES - (errors < 0)), axis=-1)


def censoring_weights(times: np.ndarray, causes: np.ndarray, horizon: float) -> np.ndarray:
    """One over the Kaplan–Meier chance of staying in view until one's state at the horizon is known; 0 if it never is.

    A weighted share of events is then the Aalen–Johansen estimate of the cumulative incidence.
    """
    lost = (causes == 0) & (times < horizon)
    # An event tied with a censoring came first.
    in_view_until = np.where(lost, times, np.nextafter(np.minimum(times, horizon), -np.inf))
    _, step, leaving = np.unique(in_view_until, return_inverse=True, return_counts=True)
    in_view = np.cumprod(1 - np.bincount(step, lost) / leaving[::-1].cumsum()[::-1])[step]
    return np.divide(1.0, in_view, out=np.zeros(len(times)), where=~lost)
