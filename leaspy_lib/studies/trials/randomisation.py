"""A comparison of two arms by re-randomisation, within strata and adjusted for what was known at the start.

The scores are regressed on the baseline columns without regard to the arm. With r their residuals and x the arm,

    t = xᵀr / √(x̃ᵀx̃ (q v₁ + p v₀)),

where x̃ is the residual of x, p = 1 − q the treated share, and v each arm's variance of r. With nothing to adjust for,
that is Welch's statistic. If treatment changes nothing, r is the same under every allocation, so the law of t is known.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from leaspy_lib.errors import InputError

ALLOCATIONS, CELLS_PER_PASS = 9999, 250_000
SUBJECTS_PER_COLUMN = 5
BEYOND_CHANCE = 0.01  # the p-value under which an imbalance at baseline is not put down to randomisation
TIE = 1e-9


class Verdict(NamedTuple):
    p_value: float
    critical: float  # the test rejects if |t| is above it


class Comparison:
    def __init__(self, treated: np.ndarray, strata: np.ndarray, known: np.ndarray, seed: int) -> None:
        """`known` (N, X) holds what was known before treatment."""
        self.treated, self._seed = treated, seed
        _, self._strata, self._sizes = np.unique(strata, return_inverse=True, return_counts=True)
        self._spread = float(np.square(self._centred(treated[:, None].astype(float))).sum())  # of x, within strata
        if not self._spread:
            raise InputError("No stratum holds both arms, so there is nothing to re-randomise. Check `strata`.")
        freedom = len(treated) - len(self._sizes)
        self._baseline = self._basis(known)[:, : freedom // SUBJECTS_PER_COLUMN]
        size = self._baseline.shape[1]
        self._chance_limit = chdtri(size, BEYOND_CHANCE) * self._spread / freedom if size else np.inf
        if _explained(treated @ self._baseline) > 0.99 * self._spread:
            raise InputError("The covariates or baseline values determine the arm. Leave such a covariate out.")

    @property
    def imbalanced(self) -> bool:
        """Whether the arms differ at baseline by more than randomisation explains."""
        return bool(_explained(self.treated @ self._baseline) > self._chance_limit)

    def statistic(self, scores: np.ndarray) -> float:
        return float(self._t(self.treated @ self._features(scores)))

    def test(self, scores: np.ndarray, level: float) -> Verdict:
        """A balanced allocation is compared with balanced ones only, since the others get other scores."""
        features = self._features(scores)
        sums = np.vstack([np.unpackbits(each, 1, len(features)) @ features for each in self._allocations])
        sums = sums if self.imbalanced else sums[_explained(sums[:, 3:]) <= self._chance_limit]
        others = np.sort(np.abs(self._t(sums))) + TIE
        as_large, count = int((others >= abs(self.statistic(scores))).sum()), len(others) + 1
        rejecting = int(round((1 - level) * count, 6))
        return Verdict((1 + as_large) / count, others[-rejecting] if rejecting else np.inf)

    @cached_property
    def _allocations(self) -> list[np.ndarray]:
        """As bits, in passes. Each shuffles the arms within every stratum."""
        random, per_pass = np.random.default_rng([self._seed, 1]), max(CELLS_PER_PASS // len(self.treated), 1)
        members = np.split(np.argsort(self._strata, kind="stable"), self._sizes.cumsum()[:-1])
        passes = []
        for count in np.diff([*range(0, ALLOCATIONS, per_pass), ALLOCATIONS]):
            arms = np.empty((count, len(self.treated)), bool)
            for rows in members:
                arms[:, rows] = random.permuted(np.tile(self.treated[rows].astype(np.intp), (count, 1)), axis=1)
            passes.append(np.packbits(arms, 1))
        return passes

    def _features(self, scores: np.ndarray) -> np.ndarray:
        """The columns whose sums over the treated give t: r, r², the mean of r², and a basis of the baseline."""
        centred = self._centred(scores[:, None])
        residuals = centred - self._baseline @ (self._baseline.T @ centred)
        return np.hstack([residuals, squares := residuals**2, np.full_like(squares, squares.mean()), self._baseline])

    def _t(self, sums: np.ndarray) -> np.ndarray:
        total, treated = len(self.treated), self.treated.sum()
        controls, shift, squares = total - treated, sums[..., 0], sums[..., 1]
        of_treated = (squares - shift**2 / treated) / (treated - 1)
        of_controls = (sums[..., 2] * total / treated - squares - shift**2 / controls) / (controls - 1)
        variance = (self._spread - _explained(sums[..., 3:])) * (controls * of_treated + treated * of_controls)
        return shift / np.sqrt(np.maximum(variance / total, 1e-300))

    def _centred(self, columns: np.ndarray) -> np.ndarray:
        means = np.stack([np.bincount(self._strata, column) / self._sizes for column in columns.T], 1)
        return columns - means[self._strata]

    def _basis(self, columns: np.ndarray) -> np.ndarray:
        """Orthonormal directions of the columns within strata, the largest first."""
        centred = self._centred(columns)
        sizes = np.linalg.norm(centred, axis=0)
        centred = centred / np.where(sizes > 1e-9 * np.linalg.norm(columns, axis=0), sizes, np.inf)
        directions, lengths, _ = np.linalg.svd(centred, full_matrices=False)
        return directions[:, lengths > 1e-4]


def _explained(along_basis: np.ndarray) -> np.ndarray:
    """The part of x's sum of squares that the baseline explains."""
    return np.square(along_basis).sum(-1)
