"""The mixed model for repeated measures: a mean for each arm at each visit, and any covariance between visits.

y_i ~ N(X_i β, Σ) over the visits that subject i attended. Σ maximises the restricted likelihood, by Fisher scoring.
With W_i the inverse of Σ over those visits, C = (Σ_i X_iᵀ W_i X_i)⁻¹ and r_i the residuals, its slope in Σ is
½ Σ_i [W_i (r_i r_iᵀ + X_i C X_iᵀ) W_i − W_i].
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from leaspy_lib.errors import InputError

MOST_ITERATIONS, TOLERANCE = 150, 1e-7
FEWEST_IN_ARM, SPARE = 3, 3  # a visit needs this many in each arm, and this many more than it has parameters
MOST_BY_VISIT, SUBJECTS_PER_COLUMN = 12, 10


class Point(NamedTuple):
    covariance: np.ndarray  # (J, J)
    log_likelihood: float
    weights: np.ndarray  # (patterns, J, J), 0 where a visit was missed
    weighted: np.ndarray  # (N, J, P) W X
    variance: np.ndarray  # (P, P) C
    coefficients: np.ndarray  # (P,)
    pulls: np.ndarray  # (N, J) W r


class Repeated:
    """The generalised least squares of values (N, J), NaN where missed, on a design (N, J, P)."""

    def __init__(self, values: np.ndarray, design: np.ndarray) -> None:
        seen = ~np.isnan(values)
        self.values, self.design = np.nan_to_num(values), design * seen[..., None]
        codes = seen @ (1 << np.arange(seen.shape[1]))
        _, first, self.pattern, self.counts = np.unique(codes, True, True, True)
        self.pairs = seen[first, :, None] & seen[first, None, :]
        rows, columns = np.triu_indices(seen.shape[1])
        self.units = np.zeros((len(rows), *self.pairs.shape[1:]))  # the slope of Σ in each of its free entries
        self.units[np.arange(len(rows)), rows, columns] = self.units[np.arange(len(rows)), columns, rows] = 1
        self.spare = 1 - design.shape[2] / seen.sum()  # the share of the information that the means leave

    def fit(self) -> Point | None:
        here, reach = self.at(np.eye(self.values.shape[1])), 1.0
        for _ in range(MOST_ITERATIONS):
            slope = self.slope(here)
            step = self.inverse_information(here) @ slope
            if slope @ step < TOLERANCE:
                return here
            proposed = here.covariance + reach * np.tensordot(step, self.units, 1)
            there = self.at(proposed) if self._least_variance(proposed) > 1e-8 else None
            if there and there.log_likelihood >= here.log_likelihood:
                here, reach = there, min(2 * reach, 1.0)
            elif (reach := reach / 2) < 1e-6:
                break
        return None

    def at(self, covariance: np.ndarray) -> Point:
        padded = self._padded(covariance)
        weights = np.linalg.inv(padded) * self.pairs
        of_subjects = weights[self.pattern]
        weighted = of_subjects @ self.design
        precision = np.tensordot(self.design, weighted, ([0, 1], [0, 1]))
        variance = np.linalg.inv(precision)
        coefficients = variance @ np.tensordot(self.values, weighted, 2)
        residuals = self.values - self.design @ coefficients
        pulls = (of_subjects @ residuals[..., None])[..., 0]
        determinants = self.counts @ np.linalg.slogdet(padded)[1] + np.linalg.slogdet(precision)[1]
        log_likelihood = -(determinants + (residuals * pulls).sum()) / 2
        return Point(covariance, log_likelihood, weights, weighted, variance, coefficients, pulls)

    def slope(self, at: Point) -> np.ndarray:
        of_means = np.tensordot(at.weighted @ at.variance, at.weighted, ([0, 2], [0, 2]))
        return np.tensordot(self.units, at.pulls.T @ at.pulls + of_means - np.tensordot(self.counts, at.weights, 1)) / 2

    def inverse_information(self, at: Point) -> np.ndarray:
        """From ½ Σ_i tr(W_i E_a W_i E_b). Two visits that nobody attended both have no covariance to estimate."""
        products = np.tensordot(at.weights * self.counts[:, None, None], at.weights, (0, 0)).transpose(0, 2, 1, 3)
        information = np.tensordot(np.tensordot(self.units, products), self.units, ([1, 2], [1, 2]))
        return np.linalg.pinv(information * self.spare / 2, hermitian=True)

    def freedom(self, at: Point, entries: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom of some coefficients: 2 v² / var(v), for the variance v of each."""
        reach = at.weighted @ at.variance[:, entries]
        slopes = np.tensordot(self.units, np.einsum("nje,nke->jke", reach, reach))
        return 2 * at.variance[entries, entries] ** 2 / (slopes * (self.inverse_information(at) @ slopes)).sum(0)

    def _padded(self, covariance: np.ndarray) -> np.ndarray:
        return np.where(self.pairs, covariance, np.eye(len(covariance)))

    def _least_variance(self, covariance: np.ndarray) -> float:
        return float(np.linalg.eigvalsh(self._padded(covariance)).min())


def mmrm(values: np.ndarray, baseline: np.ndarray, arms: np.ndarray, others: np.ndarray, level: float) -> pd.DataFrame:
    """Each arm less arm 0, by `arm` and `visit`, from `values` (N, visits).

    The baseline has a slope at each visit, and so have the `others` (N, X) unless they are many. A subject without a
    baseline takes no part, unless nobody has one. A visit that too few attend has no row. `control_change` is arm 0's
    adjusted mean change from baseline.
    """
    n_arms, seen = arms.max() + 1, ~np.isnan(values) & (~np.isnan(baseline) | np.isnan(baseline).all())[:, None]
    sizes = np.eye(n_arms)[arms].T @ seen
    visits = np.flatnonzero((sizes.min(0) >= FEWEST_IN_ARM) & (sizes.sum(0) >= n_arms + 1 + len(seen.T) + SPARE))
    while len(visits):
        used = seen[:, visits].any(1)
        table = _differences(values[used][:, visits], baseline[used], arms[used], others[used], level)
        if table is not None:
            return table.set_axis(pd.MultiIndex.from_product([range(1, n_arms), visits], names=["arm", "visit"]))
        visits = np.delete(visits, sizes.sum(0)[visits].argmin())
    raise InputError("no visit has enough values that differ in every arm.")


def _differences(
    values: np.ndarray, baseline: np.ndarray, arms: np.ndarray, others: np.ndarray, level: float
) -> pd.DataFrame | None:
    """None if the covariance has no maximum, as when the few who attend a visit are fitted exactly."""
    n_arms, unit = arms.max() + 1, np.nanstd(values) or 1.0
    seen, n_visits = ~np.isnan(values), values.shape[1]
    effects = _by_visit(np.eye(n_arms)[arms, 1:], n_visits)
    columns_of_subjects = np.column_stack([np.ones(len(arms)), _standardised(np.c_[np.nan_to_num(baseline), others])])
    few = others.shape[1] <= min(MOST_BY_VISIT, seen.sum(0).min() / SUBJECTS_PER_COLUMN)
    changing, common = np.hsplit(columns_of_subjects, [columns_of_subjects.shape[1] if few else 2])
    shared = np.concatenate([_by_visit(changing, n_visits), common[:, None].repeat(n_visits, 1)], 2)
    _, lengths, directions = np.linalg.svd(shared[seen], full_matrices=False)
    shared = shared @ (directions[lengths > 1e-8 * lengths[0]].T)  # without what other columns determine
    design = np.concatenate([effects, shared], 2)
    if np.linalg.matrix_rank(design[seen], 1e-6) < design.shape[2]:
        raise InputError("the covariates or strata determine the arm.")

    model, entries = Repeated((values - np.nanmean(values)) / unit, design), np.arange(effects.shape[2])
    if (best := model.fit()) is None:
        return None
    difference, error = unit * best.coefficients[entries], unit * np.sqrt(best.variance[entries, entries])
    freedom = model.freedom(best, entries)
    reach = error * stdtrit(freedom, (1 + level) / 2)
    columns = {"difference": difference, "std_error": error, "lower": difference - reach, "upper": difference + reach}
    columns |= {"p_value": 2 * stdtr(freedom, -np.abs(difference / error)), "degrees_of_freedom": freedom}
    of_controls = np.nanmean(values) + unit * shared.mean(0) @ best.coefficients[len(entries) :] - baseline.mean()
    columns["control_change"] = np.tile(of_controls, n_arms - 1)
    return pd.DataFrame(columns)


def _by_visit(columns: np.ndarray, n_visits: int) -> np.ndarray:
    """From (N, X), a design (N, J, X × J) in which each column has a coefficient at each visit."""
    return np.einsum("nx,jv->njxv", columns, np.eye(n_visits)).reshape(len(columns), n_visits, -1)


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / np.where(np.ptp(columns, axis=0) > 0, columns.std(0), np.inf)
