"""The simple forecasts that a progression model has to beat. They take one outcome at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, check_fittable
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models.base import Model
from leaspy_lib.models.settings import FitSettings
from leaspy_lib.models.times import Times, as_table, positions_in

PREDICTION_TYPES = ("last", "max", "mean")


class Series(NamedTuple):
    """One outcome's observed values, by subject and then by age."""

    subject: np.ndarray
    times: np.ndarray
    values: np.ndarray
    n_subjects: int

    def total(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.subject, terms, self.n_subjects)


def series_of(data: Data) -> list[Series]:
    subject = data.subject_of_visit
    return [
        Series(subject[seen], data.times[seen], outcome.scale(column[seen]), data.n_subjects)
        for outcome, column, seen in zip(data.outcomes.values(), data.values.T, ~np.isnan(data.values.T), strict=True)
    ]


class Baseline(Model):
    """A normal forecast for each outcome, cut at the outcome's limits. Events and covariates play no part."""

    parameter_names: ClassVar[tuple[str, ...]]
    parameters: dict[str, np.ndarray]  # each of shape (K,)

    def fit(self, data: Data, algorithm: str = "mcmc_saem", **settings: Any) -> Self:
        """Fit in place. The settings of MCMC-SAEM are accepted, so that one call fits any model, and have no effect."""
        FitSettings.of(algorithm, settings)
        if not isinstance(data, Data):
            raise InputError(f"Expected a Data, not a {type(data).__name__}: use Data.from_dataframe or Data.read.")
        if self.settings["dimension"] not in (None, len(data.outcomes)):
            raise InputError(f"The data have {len(data.outcomes)} outcomes, unlike `dimension`: leave it out.")
        check_fittable(data.select(data.outcomes), bounded=False)
        estimates, settled = zip(*map(self._fit_outcome, series_of(data)), strict=True)
        self.parameters = dict(zip(self.parameter_names, np.array(estimates).T, strict=True))
        self._remember(data)
        self.converged = all(settled)
        self.verdict = "The fit converged." if self.converged else "The fit did not converge: it needs more visits."
        return self

    def summary(self) -> pd.DataFrame:
        """The estimates on the model's scale, in rows such as `noise_std[MMSE]`."""
        self._require_fitted()
        rows = [f"{name}[{outcome}]" for name in self.parameters for outcome in self.outcomes]
        table = pd.DataFrame({"estimate": np.concatenate(list(self.parameters.values()))}, index=rows)
        return table.assign(std_error=np.nan, lower=np.nan, upper=np.nan).rename_axis("parameter")

    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        data, table = self.prepared(data), as_table(times)
        subject, ages = positions_in(data.ids, table), table["TIME"].to_numpy()
        if not all(0 < probability < 1 for probability in probabilities):
            raise InputError("Probabilities must lie between 0 and 1.")
        deviates = np.array([NormalDist().inv_cdf(probability) for probability in probabilities])
        estimates = np.array([self.parameters[name] for name in self.parameter_names]).T
        quantiles = []
        for outcome, series, fitted in zip(self.outcomes.values(), series_of(data), estimates, strict=True):
            mean, std = self._predict(fitted, series, subject, ages)
            direction = np.sign(np.diff(outcome.unscale([0, 1])))
            scaled = mean[:, None] + std[:, None] * direction * deviates
            quantiles.append(outcome.unscale(scaled.clip(0, 1) if outcome.declared else scaled))
        return np.stack(quantiles, axis=1)

    @abstractmethod
    def _fit_outcome(self, series: Series) -> tuple[list[float], bool]:
        """One outcome's parameters in the order of `parameter_names`, and whether they converged."""

    @abstractmethod
    def _predict(
        self, fitted: np.ndarray, series: Series, subject: np.ndarray, ages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a measurement of each `subject` at each of `ages`."""

    def _state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self.parameters.items()}

    def _restore(self, state: dict[str, Any]) -> None:
        estimates = np.array([state[name] for name in self.parameter_names], dtype=float)
        if estimates.shape[1:] != (len(self.outcomes),) or not (np.abs(estimates) < 1e100).all():
            raise ValueError("each parameter needs one finite number for each outcome")
        self.parameters = dict(zip(self.parameter_names, estimates, strict=True))


class ConstantModel(Baseline):
    """Carries forward a subject's `last`, worst (`max`) or `mean` value; without one, the cohort's mean.

    After a time g its error has variance noise_std² + walk_std² g + drift_std² g², fitted to the cohort's own errors.
    """

    kind = "constant"
    parameter_names = ("cohort_mean", "cohort_std", "noise_std", "walk_std", "drift_std")

    def __init__(self, name: str | None = None, *, prediction_type: str = "last", dimension: int | None = None) -> None:
        if prediction_type not in PREDICTION_TYPES:
            raise unknown("prediction_type", prediction_type, PREDICTION_TYPES)
        super().__init__(name=name, prediction_type=prediction_type, dimension=dimension)

    def _carried(self, series: Series) -> np.ndarray:
        """After each value, the forecast and the age from which it is carried, shaped (values, 2)."""
        pairs = np.column_stack([series.values, series.times])
        if self.settings["prediction_type"] == "last":
            return pairs
        so_far = pd.DataFrame(pairs).groupby(series.subject)
        if self.settings["prediction_type"] == "max":
            return so_far.cummax().to_numpy()
        return so_far.cumsum().div(so_far.cumcount() + 1, axis=0).to_numpy()

    def _fit_outcome(self, series: Series) -> tuple[list[float], bool]:
        from scipy.optimize import nnls

        cohort = [series.values.mean(), series.values.std()]
        first = np.searchsorted(series.subject, series.subject)
        later = np.flatnonzero(np.arange(len(first)) > first)
        if not len(later):
            return [*cohort, np.sqrt(2) * cohort[1], 0, 0], True
        # Forecasting each value from three earlier visits spans all gaps, at a cost linear in the visits.
        origin = np.concatenate([first[later], (first[later] + later) // 2, later - 1])
        target = np.tile(later, 3)
        carried, since = self._carried(series)[origin].T
        squares, gaps = (series.values[target] - carried) ** 2, series.times[target] - since
        powers = np.vander(gaps / gaps.mean(), 3, increasing=True)
        weights = 1 / (1 + powers[:, 1])  # squared errors scatter more after long gaps
        variances = nnls(powers * weights[:, None], squares * weights)[0] / gaps.mean() ** np.arange(3)
        return [*cohort, *np.sqrt(variances)], True

    def _predict(
        self, fitted: np.ndarray, series: Series, subject: np.ndarray, ages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        cohort_mean, cohort_std, noise, walk, drift = fitted
        last = np.flatnonzero(np.diff(series.subject, append=-1))
        latest = np.full((series.n_subjects, 2), np.nan)
        latest[series.subject[last]] = self._carried(series)[last]
        carried, since = latest[subject].T
        gaps = np.abs(ages - since)
        std = np.sqrt(noise**2 + walk**2 * gaps + (drift * gaps) ** 2)
        return np.nan_to_num(carried, nan=cohort_mean), np.nan_to_num(std, nan=cohort_std)


class LMEModel(Baseline):
    """y = (intercept + a_i) + (slope + b_i)(t − mean_age) + noise, with (a_i, b_i) normal and correlated.

    The fit maximises the restricted likelihood, from five sums per subject.
    """

    kind = "lme"
    parameter_names = ("mean_age", "intercept", "slope", "intercept_std", "slope_std", "correlation", "noise_std")

    def __init__(self, name: str | None = None, *, dimension: int | None = None) -> None:
        super().__init__(name=name, dimension=dimension)

    def _fit_outcome(self, series: Series) -> tuple[list[float], bool]:
        from scipy.optimize import minimize

        mean_age, age_unit = series.times.mean(), series.times.std() or 1.0
        mean_value, unit = series.values.mean(), series.values.std()
        values = (series.values - mean_value) / unit
        gram, moments = _line_sums(series, (series.times - mean_age) / age_unit, values)
        freedom, lower_triangle = max(len(values) - 2, 1), np.tril_indices(2)

        def profile(entries: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, float]:
            """The deviance with the mean line and the noise at their best, its gradient, and those estimates."""
            factor = np.zeros((2, 2))
            factor[lower_triangle] = np.sinh(entries)  # linear near zero, where a variance may end; else logarithmic
            relative = factor @ factor.T
            determinants, information, scores = _marginal_sums(gram, moments, relative)
            precision = information.sum(-1) + 1e-12 * np.eye(2)
            covariance = np.linalg.inv(precision)
            line = covariance @ scores.sum(-1)
            residual = max(len(values) - np.vdot(moments, relative @ scores) - line @ scores.sum(-1), 0) + 1e-10
            scores -= line @ information
            deviance = np.log(determinants).sum() + np.linalg.slogdet(precision)[1] + freedom * np.log(residual)
            flat = information.reshape(4, -1)
            slope = precision - np.einsum("ijkl,jk->il", (flat @ flat.T).reshape(2, 2, 2, 2), covariance)
            slope -= freedom / residual * scores @ scores.T
            gradient = 2 * (slope @ factor)[lower_triangle] * np.cosh(entries)
            return deviance / freedom, gradient / freedom, line, relative, residual / freedom

        best = minimize(lambda x: profile(x)[:2], [1, 0, 1], jac=True, bounds=[(-10, 10)] * 3, tol=1e-9)
        _, gradient, line, relative, variance = profile(best.x)
        units, spread = unit / np.array([1, age_unit]), np.sqrt(np.diag(relative))
        correlation = relative[0, 1] / (spread.prod() or 1.0)
        noise = np.sqrt(variance)
        estimates = [mean_age, *(line * units + [mean_value, 0]), *(spread * noise * units), correlation, noise * unit]
        return estimates, bool(best.success or np.abs(gradient).max() < 1e-3)

    def _predict(
        self, fitted: np.ndarray, series: Series, subject: np.ndarray, ages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean_age, line, spread, correlation, noise = fitted[0], fitted[1:3], fitted[3:5], fitted[5], fitted[6]
        relative = np.outer(spread, spread) * [[1, correlation], [correlation, 1]] / max(noise**2, 1e-24)
        elapsed = series.times - mean_age
        gram, moments = _line_sums(series, elapsed, series.values - line[0] - line[1] * elapsed)
        _, information, scores = _marginal_sums(gram, moments, relative)
        design = np.stack([np.ones(len(ages)), ages - mean_age])
        shared = relative @ design
        explained = np.einsum("in,ijn,jn->n", shared, information[..., subject], shared)
        variance = np.maximum((shared * design).sum(0) - explained, 0)
        return line @ design + (shared * scores[:, subject]).sum(0), noise * np.sqrt(1 + variance)


def _line_sums(series: Series, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's ZᵀZ (2, 2, N) and Zᵀy (2, N), where Z has the columns 1 and t."""
    count, first, second = (series.total(times**power) for power in range(3))
    return np.array([[count, first], [first, second]]), np.array([series.total(values), series.total(times * values)])


def _marginal_sums(gram: np.ndarray, moments: np.ndarray, relative: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each subject's |V|, ZᵀV⁻¹Z and ZᵀV⁻¹y, for V = I + Z `relative` Zᵀ."""
    (a, b), (c, d) = relative @ gram + np.eye(2)[..., None]
    determinants = np.maximum(a * d - b * c, 1)
    inverse = np.array([[d, -b], [-c, a]]) / determinants
    return determinants, np.einsum("ijn,jkn->ikn", inverse, gram), np.einsum("ijn,jn->in", inverse, moments)
