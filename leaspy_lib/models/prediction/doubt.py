"""What the uncertainty of the population's parameters adds to a prediction's interval."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from scipy.special import ndtri

from leaspy_lib.errors import InputError
from leaspy_lib.models.result import LARGE_MOVE, Result

PROBES = [0.025, 0.5, 0.975]
SMALL_COHORT = 150  # from it on, an interval would widen by about 1%
SMALL_FOR_RISKS = 2000  # risks rest on the events alone

Quantiles = Callable[[Result, list[float]], np.ndarray]  # by probability along the last axis


def widened(
    quantiles: Quantiles,
    result: Result,
    probabilities: Sequence[float],
    small: int = SMALL_COHORT,
    kept: np.ndarray | bool = False,
) -> np.ndarray:
    """An end at the distance h from the median moves to √(h² + z²v), where v is its variance over the parameters.

    That is exact to second order for a normal law. Each side's other quantiles stretch with its end, unless `kept`.
    """
    if not (result.record.n_subjects < small and result.plausible):
        return quantiles(result, list(probabilities))
    found = quantiles(result, [*probabilities, *PROBES])
    asked, (low, median, high) = found[..., :-3], np.split(found[..., -3:], 3, -1)
    changes = []
    with np.errstate(all="ignore"):
        for up, down in result.plausible:
            with suppress(InputError):  # a fit that has run away has neighbours under which nothing can be computed
                changes.append(quantiles(up, PROBES[::2]) - quantiles(down, PROBES[::2]))
        variances = np.mean(np.square(changes or [np.zeros(1)]), 0) / (2 * LARGE_MOVE) ** 2
        stretch = np.sqrt(
            1 + ndtri(PROBES[-1]) ** 2 * variances / np.concatenate([low - median, high - median], -1) ** 2
        )
        stretched = median + (asked - median) * np.where(asked < median, stretch[..., :1], stretch[..., 1:])
    return np.where(np.isfinite(stretched) & ~np.asarray(kept), stretched, asked)
