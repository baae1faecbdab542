"""The ratio θ of two arms' paces along one blind course, with the interval of the ratios that the test accepts.

A hypothesis gives the controls the pace c cos φ and the treated c sin φ, so θ = tan φ. Swapping the arms mirrors φ, and
an arm that stands still needs no special case. The common factor c is the likeliest. Each subject then has the value

    e = s(ρ) / I(ρ) × (the other arm's cos φ or sin φ),

for the score s at its arm's pace ρ, whose variance over everyone is I. An error in c moves both arms' e alike, so the
arms' e differ only if φ is wrong. At θ = 1 nothing in e depends on the arm, and the comparison is the exact test. For
straight lines the interval is Fieller's.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from leaspy_lib.studies.trials.randomisation import Comparison
from leaspy_lib.studies.trials.scores import FASTEST, ByNode, Scores

NO_EFFECT, QUARTER = np.pi / 4, np.pi / 2
STEP, PRECISION = 0.06, 1e-7


class Slowing(NamedTuple):
    slowing: float
    lower: float
    upper: float
    p_value: float


class Contrast:
    """One arm against the controls. `members` marks the subjects of the two, and `comparison` is of those.

    `tested` gives the s of e.
    """

    def __init__(self, scores: Scores, tested: ByNode, members: np.ndarray, comparison: Comparison) -> None:
        self._scores, self._tested, self._comparison = scores, tested, comparison
        self._members, self._arms = members, np.zeros((2, len(members)))
        self._arms[:, members] = ~comparison.treated, comparison.treated
        in_course, self._influence = scores.at(1)[:, 1:], None
        if in_course.shape[1] > scores.n_levels:  # each member's share of Δη, if the course has a spline
            centred = in_course[members] - in_course[members].mean(0)
            self._influence = centred @ np.linalg.pinv(in_course.T @ in_course, 1e-12, hermitian=True)

    def p_value(self) -> float:
        return self._comparison.test(self._under(NO_EFFECT), 0.95).p_value

    def estimate(self, level: float) -> Slowing:
        p_value, critical = self._comparison.test(self._under(NO_EFFECT), level)

        @cache
        def t(angle: float) -> float:
            """Positive if the treated are faster than the angle says."""
            return self._comparison.statistic(self._under(angle))

        best = root(t, NO_EFFECT, NO_EFFECT + np.copysign(QUARTER, t(NO_EFFECT)))
        if best is None:  # no ratio of paces explains the arms, though the test may tell them apart
            return Slowing(np.nan, np.nan, np.nan, p_value)
        ratios = []
        for side in (1, -1):
            # θ = 1 is in the interval just if the test accepts it, even where t is not monotone.
            start, stop = best, best + side * QUARTER
            if side * (NO_EFFECT - best) > 0:
                start, stop = (best, NO_EFFECT) if abs(t(NO_EFFECT)) > critical else (NO_EFFECT, stop)
            end = root(lambda angle: abs(t(angle)) - critical, start, stop)
            bounded = end is not None and np.cos(end) * np.cos(best) > 0
            ratios.append(np.tan(end) if end is not None and bounded else side * np.inf)
        return Slowing(1 - np.tan(best), 1 - ratios[0], 1 - ratios[1], p_value)

    def _under(self, angle: float) -> np.ndarray:
        """Each member's e."""
        shares = np.sqrt(2) * np.array([np.cos(angle), np.sin(angle)]) if angle != NO_EFFECT else np.ones(2)
        paces = likeliest(self._scores, self._arms, shares) * shares
        variances = np.array([self._scores.at(pace, self._scores.in_pace).var() for pace in paces])
        weights = shares[::-1] * (variances[::-1] / variances.max() if variances.any() else 1)
        controls, treated = (self._scores.at(pace, self._tested)[self._members] for pace in paces)
        values = np.where(self._comparison.treated, weights[1] * treated, weights[0] * controls)
        return values if self._influence is None else values - self._through_shape(paces, weights, self._influence)

    def _through_shape(self, paces: np.ndarray, weights: np.ndarray, influence: np.ndarray) -> np.ndarray:
        """What each member does to the arms' difference through the fitted course. It adds up to 0, but has a variance.

        A change Δη of the course's parameters moves a mean score by −Cov(s, score in η) Δη. At θ = 1 that is the same
        in both arms. Otherwise they read different stretches of a spline, whose errors no common factor takes up.
        """
        controls, treated = (self._scores.at(pace) for pace in paces)
        of_controls, of_treated = ((each[:, 0] - each[:, 0].mean()) @ each[:, 1:] for each in (controls, treated))
        moves = (weights[1] * of_treated - weights[0] * of_controls) / len(treated)
        sizes = self._arms.sum(1)
        return influence @ moves * np.where(self._comparison.treated, sizes[1], -sizes[0])


def likeliest(scores: Scores, groups: np.ndarray, shares: np.ndarray, lowest: float = 0.0) -> float:
    """The factor c, where each of the `groups` (count, N) of subjects has a pace of c times its share."""
    totals = cache(lambda node: (groups @ scores.in_pace(node)).tolist())

    def slope(factor: float) -> float:
        return sum(
            share * weight * totals(node)[group]
            for group, share in enumerate(shares.tolist())
            for node, weight in scores.interpolation(factor * share)
        )

    limit = FASTEST if slope(1) > 0 else lowest
    found = root(slope, 1, limit)
    return limit if found is None else found


def root(function: Callable[[float], float], start: float, stop: float) -> float | None:
    """The first on the way from `start` to `stop`. Short steps pass no root, and ask for no pace that is not needed."""
    here, step, sign = start, np.copysign(STEP, stop - start), np.sign(function(start))
    while sign and here != stop:
        there = here + step if abs(step) < abs(stop - here) else stop
        if np.sign(function(there)) != sign:
            return scipy.optimize.brentq(function, here, there, xtol=PRECISION)
        here = there
    return None if sign else start
