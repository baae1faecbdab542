"""Limits at which a model amounts to a simpler one, and some of its parameters mean nothing."""

from typing import NamedTuple

import numpy as np

from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.parts.cohort import ScaledCohort

FAR_SPANS, WIDE_SPANS = 3.0, 4.0  # of the cohort's whole span of time
SAME_SPEED = 0.05  # a spread of ξ


class Limits(NamedTuple):
    """For each cluster. A model without a clock has none."""

    flat: np.ndarray  # onsets differ by far more than the cohort lasts, so levels differ and nothing moves
    far: np.ndarray  # the reference age lies far from every visit, so only a tail of the curve is seen
    same_speed: np.ndarray

    @classmethod
    def of(cls, parameters: dict[str, np.ndarray], cohort: ScaledCohort, margin: float = 1.0) -> "Limits":
        first, last = cohort.first_times.min(), cohort.last_times.max()
        mean, spread, speeds = (parameters.get(name, np.empty(0)) for name in ("tau_mean", "tau_std", "xi_std"))
        far = abs(mean - (first + last) / 2) > FAR_SPANS * (last - first)
        return cls(spread > margin * WIDE_SPANS * (last - first), far, speeds < SAME_SPEED)

    @property
    def void_the_clock(self) -> bool:
        return bool((self.flat | self.far).any())


def crowded(blueprint: Blueprint, cohort: ScaledCohort) -> dict[str, float]:
    """The outcomes with most values censored at one end, and that share. A curve's noise puts at most half there."""
    is_free = blueprint.ends == "learned" or blueprint.deviations or not (blueprint.curve and blueprint.curve.bounded)
    if is_free or cohort.beyond is None:
        return {}
    at_ends = [(cohort.beyond == side) & (abs(cohort.values - end) < 1e-6) for side, end in ((-1, 0), (1, 1))]
    shares = np.maximum(*(each.sum(0) for each in at_ends)) / (~np.isnan(cohort.values)).sum(0).clip(min=1)
    return {name: float(share) for name, share in zip(blueprint.engine_names, shares, strict=True) if share > 0.5}
