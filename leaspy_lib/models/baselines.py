"""The simple forecasts that a progression model has to beat. They take one outcome at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data, check_fittable
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.estimation import exact
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.starts.first import first_guesses
from leaspy_lib.models.base import Model
from leaspy_lib.models.family import TrendModel
from leaspy_lib.models.parameters import arrays
from leaspy_lib.models.planning import plan, plan_given
from leaspy_lib.models.prediction.tables import Predictor
from leaspy_lib.models.result import Result
from leaspy_lib.models.settings import FitSettings
from leaspy_lib.models.summary import reported_at
from leaspy_lib.models.times import Times, as_table, positions_in
from leaspy_lib.parts.blocks import pack

PREDICTION_TYPES = ("last", "max", "mean")
CPU = torch.device("cpu")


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

    def __init__(self, name: str | None = None, *, dimension: int | None = None, **others: Any) -> None:
        for setting in others:
            raise InputError(
                f"The {self.kind} baseline has no setting {setting!r}. Leave it out, or choose another model."
            )
        super().__init__(name=name, dimension=dimension)

    def fit(self, data: Data, algorithm: str = "mcmc_saem", **settings: Any) -> Self:
        """Fit in place. The settings of MCMC-SAEM are accepted, so that one call fits any model, and have no effect."""
        FitSettings.of(algorithm, settings)
        if not isinstance(data, Data):
            raise InputError(f"Expected a Data, not a {type(data).__name__}: use Data.from_dataframe or Data.read.")
        if self.settings["dimension"] not in (None, len(data.outcomes)):
            raise InputError(f"The data have {len(data.outcomes)} outcomes, unlike `dimension`: leave it out.")
        check_fittable(data.select(data.outcomes).without_events(), bounded=False, worsening=False)
        estimates, self.converged = self._estimate(data.select(data.outcomes))
        self.parameters = dict(zip(self.parameter_names, estimates, strict=True))
        self._remember(data)
        self.verdict = "The fit converged." if self.converged else "The fit did not converge: it needs more visits."
        return self

    def summary(self) -> pd.DataFrame:
        """The estimates on the model's scale, in rows such as `noise_std[MMSE]`."""
        self._require_fitted()
        rows = [f"{name}[{outcome}]" for name in self.parameters for outcome in self.outcomes]
        table = pd.DataFrame({"estimate": np.concatenate(list(self.parameters.values()))}, index=rows)
        return table.assign(std_error=np.nan, lower=np.nan, upper=np.nan).rename_axis("parameter")

    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        return self._quantiles(self.prepared(data), as_table(times), probabilities)

    @abstractmethod
    def _estimate(self, data: Data) -> tuple[np.ndarray, bool]:
        """The parameters in the order of `parameter_names`, each (K,), and whether they converged."""

    @abstractmethod
    def _quantiles(self, data: Data, table: pd.DataFrame, probabilities: Sequence[float]) -> np.ndarray: ...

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

    def __init__(self, name: str | None = None, *, prediction_type: str = "last", **settings: Any) -> None:
        if prediction_type not in PREDICTION_TYPES:
            raise unknown("prediction_type", prediction_type, PREDICTION_TYPES)
        super().__init__(name, **settings)
        self.settings["prediction_type"] = prediction_type

    def _estimate(self, data: Data) -> tuple[np.ndarray, bool]:
        return np.array(list(map(self._fit_outcome, series_of(data)))).T, True

    def _quantiles(self, data: Data, table: pd.DataFrame, probabilities: Sequence[float]) -> np.ndarray:
        subject, ages = positions_in(data.ids, table), table["TIME"].to_numpy()
        if not all(0 < probability < 1 for probability in probabilities):
            raise InputError("Probabilities must lie between 0 and 1.")
        deviates = np.array([NormalDist().inv_cdf(probability) for probability in probabilities])
        estimates, quantiles = np.array(list(self.parameters.values())).T, []
        for outcome, series, fitted in zip(self.outcomes.values(), series_of(data), estimates, strict=True):
            mean, std = self._predict(fitted, series, subject, ages)
            scaled = mean[:, None] + std[:, None] * (-deviates if outcome.falls else deviates)
            quantiles.append(outcome.unscale(scaled.clip(0, 1) if outcome.declared else scaled))
        return np.stack(quantiles, axis=1)

    def _carried(self, series: Series) -> np.ndarray:
        """After each value, the forecast and the age from which it is carried, shaped (values, 2)."""
        pairs = np.column_stack([series.values, series.times])
        if self.settings["prediction_type"] == "last":
            return pairs
        so_far = pd.DataFrame(pairs).groupby(series.subject)
        if self.settings["prediction_type"] == "max":
            return so_far.cummax().to_numpy()
        return so_far.cumsum().div(so_far.cumcount() + 1, axis=0).to_numpy()

    def _fit_outcome(self, series: Series) -> list[float]:
        from scipy.optimize import nnls

        cohort = [series.values.mean(), series.values.std()]
        first = np.searchsorted(series.subject, series.subject)
        later = np.flatnonzero(np.arange(len(first)) > first)
        if not len(later):
            return [*cohort, np.sqrt(2) * cohort[1], 0, 0]
        # Forecasting each value from three earlier visits spans all gaps, at a cost linear in the visits.
        origin = np.concatenate([first[later], (first[later] + later) // 2, later - 1])
        target = np.tile(later, 3)
        carried, since = self._carried(series)[origin].T
        squares, gaps = (series.values[target] - carried) ** 2, series.times[target] - since
        powers = np.vander(gaps / gaps.mean(), 3, increasing=True)
        weights = 1 / (1 + powers[:, 1])  # squared errors scatter more after long gaps
        variances = nnls(powers * weights[:, None], squares * weights)[0] / gaps.mean() ** np.arange(3)
        return [*cohort, *np.sqrt(variances)]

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

    It is a `TrendModel` whose lines are in age alone, which takes every value as it stands, and whose fit
    maximises the restricted likelihood.
    """

    kind = "lme"
    parameter_names = ("mean_age", "intercept", "slope", "intercept_std", "slope_std", "correlation", "noise_std")
    _IN_TREND_MODEL = ("intercept", "time_slope", "level_std", "slope_std", "correlation", "noise_std")

    def _estimate(self, data: Data) -> tuple[np.ndarray, bool]:
        blueprint, _, cohort = plan(TrendModel().resolved_settings, None, False, _as_they_stand(data))
        blueprint = replace(blueprint, lines_in_age=True)
        space, blocks = Space(blueprint.structure, CPU), list(pack(cohort, CPU, torch.float64))
        with torch.inference_mode():
            start = space.theta(first_guesses(blueprint.structure, cohort, np.random.default_rng(0)))
            theta, converged = exact.restricted(space, start, blocks, ["intercept", "time_slope"])
            found = arrays(blueprint, reported_at(space, theta))
        ages = np.full(len(data.outcomes), blueprint.scales.origin)
        return np.array([ages, *(found[name] for name in self._IN_TREND_MODEL)]), converged

    def _quantiles(self, data: Data, table: pd.DataFrame, probabilities: Sequence[float]) -> np.ndarray:
        data, (ages, intercept, slope, level_std, slope_std, correlation, noise) = (
            _as_they_stand(data),
            self.parameters.values(),
        )
        # A file may count each outcome's line from another age. Moved on by δ, a level gains δ times the slope.
        delta = ages[0] - ages
        covariance = slope_std * (correlation * level_std + delta * slope_std)
        level_std = np.sqrt(level_std**2 + delta * (covariance + correlation * level_std * slope_std))
        level_std, slope_std, noise = (np.abs(each).clip(min=1e-12) for each in (level_std, slope_std, noise))
        moved = (
            intercept + delta * slope,
            slope,
            level_std,
            slope_std,
            (covariance / level_std / slope_std).clip(-1, 1),
            noise,
        )
        parameters = dict(zip(self._IN_TREND_MODEL, moved, strict=True))
        blueprint = plan_given(
            TrendModel().resolved_settings, None, False, parameters, data.outcomes, {"origin": ages[0]}
        )
        result = Result(replace(blueprint, lines_in_age=True), parameters)
        return Predictor(result, data, CPU).quantiles(table, probabilities, noisy=True)[0]


def _as_they_stand(data: Data) -> Data:
    outcomes = {name: replace(outcome, censored=False) for name, outcome in data.outcomes.items()}
    return replace(data, outcomes=outcomes, beyond=None, events=None)
