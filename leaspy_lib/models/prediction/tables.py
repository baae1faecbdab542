"""Predictions as users get them: by ID, in the outcomes' own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.arms import supposing
from leaspy_lib.models.base import interval_probabilities
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.prediction.doubt import SMALL_FOR_RISKS, widened
from leaspy_lib.models.prediction.posteriors import Posteriors
from leaspy_lib.models.result import Result
from leaspy_lib.models.settings import refuse_unknown
from leaspy_lib.models.times import locate, positions_in

RAREST = 0.0025  # a posterior's few hundred draws say nothing of rarer values


@dataclass(frozen=True)
class Predictor:
    """Nothing from the future reaches it: an event after a subject's last visit is not used, nor is its time."""

    result: Result
    data: Data
    device: torch.device
    treatment: str | bool | None = None  # instead of each subject's own

    @torch.inference_mode()
    def quantiles(
        self, table: pd.DataFrame, probabilities: Sequence[float], noisy: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        blueprint, levels = self.result.blueprint, _honoured(probabilities)
        subjects, ages = positions_in(self.data.ids, table), table["TIME"].to_numpy()
        chances, in_levels = [], np.isin(blueprint.engine_names, list(blueprint.top_levels))

        def forecast(result: Result, wanted: list[float]) -> np.ndarray:
            found, chance = _posteriors(result, self.data, self.device, self.treatment).forecast(
                subjects, ages, wanted, noisy
            )
            chances.append(chance)
            return found

        both = widened(forecast, self.result, [*levels, *(1 - levels)], kept=noisy & in_levels[:, None])
        values, falls = (
            blueprint.own_units(both, blueprint.confined),
            np.array([each.falls for each in blueprint.outcomes.values()]),
        )
        return np.where(falls[:, None], values[..., len(levels) :], values[..., : len(levels)]), chances[0]

    @torch.inference_mode()
    def ages_at(self, outcome: str, value: float, level: float) -> pd.DataFrame:
        blueprint = self.result.blueprint
        refuse_unknown([outcome], blueprint.outcomes, "outcome")
        if not isinstance(value, Real):
            raise InputError("value must be one number, in the outcome's own units.")
        with np.errstate(all="ignore"):
            scaled = float(blueprint.outcomes[outcome].scale(value))

        def crossings(result: Result, wanted: list[float]) -> np.ndarray:
            ages = _posteriors(result, self.data, self.device).crossing_ages(outcome, scaled, wanted)
            return np.full((self.data.n_subjects, len(wanted)), np.nan) if ages is None else ages

        ages = widened(crossings, self.result, _honoured(interval_probabilities(level)).tolist())
        if np.isnan(ages).all():
            has_levels = outcome in blueprint.top_levels
            wanted = (
                "one of its levels other than the best" if has_levels else "strictly between its best and its worst"
            )
            raise InputError(f"The outcome {outcome!r} never crosses {value}. Give a value that is {wanted}.")
        return pd.DataFrame(ages, self.data.ids, ["estimate", "lower", "upper"])

    @torch.inference_mode()
    def disease_ages(self, level: float) -> pd.DataFrame:
        if not self.result.blueprint.curve:
            raise InputError("This model has no disease clock, so it gives no disease age. Fit a model with a curve.")

        def stages(result: Result, wanted: list[float]) -> np.ndarray:
            reference = np.average(result.parameters["tau_mean"], weights=result.parameters.get("probs"))
            return reference + _posteriors(result, self.data, self.device).latent_times(wanted)

        ages = widened(stages, self.result, _honoured(interval_probabilities(level)).tolist())
        return pd.DataFrame(ages, self.data.ids, ["disease_age", "lower", "upper"])

    @torch.inference_mode()
    def incidences(self, table: pd.DataFrame, level: float | None) -> pd.DataFrame:
        data, names = self.data, incidence_columns(self.result.blueprint)
        subjects = positions_in(data.ids, table)
        ends = [] if level is None else _honoured(interval_probabilities(level))[1:].tolist()
        if data.events is not None:
            onset = data.events["EVENT_TIME"].where(data.events["EVENT_BOOL"] > 0, np.inf).to_numpy()
            data = data.keep_visits(data.times < onset[data.subject_of_visit], hindsight=True)
            subjects = locate(data.ids, table["ID"])
        risks, known = np.full((len(table), len(names), 1 + len(ends)), np.nan), subjects >= 0

        def of(result: Result, wanted: list[float]) -> np.ndarray:
            return _posteriors(result, data, self.device).risks(
                subjects[known], table["TIME"].to_numpy()[known], wanted
            )

        if known.any():
            risks[known, :, :1] = of(self.result, [])
        if known.any() and ends:
            risks[known, :, 1:] = widened(lambda *each: of(*each)[..., 1:], self.result, ends, SMALL_FOR_RISKS).clip(
                0, 1
            )
        columns = [name + suffix for name in names for suffix in ("", "_lower", "_upper")[: 1 + len(ends)]]
        return pd.DataFrame(risks.reshape(len(table), len(columns)), pd.MultiIndex.from_frame(table), columns)


def _posteriors(result: Result, data: Data, device: torch.device, treatment: str | bool | None = None) -> Posteriors:
    """Subjects are event-free until the last visit or a later censoring, unless the event came by then."""
    cohort = result.blueprint.cohort(data)
    had_event = (cohort.cause > 0) & (cohort.exit <= cohort.last_times)
    exit = np.where((cohort.cause > 0) & ~had_event, cohort.last_times, cohort.exit)
    free_until = np.where(had_event, cohort.free_until, exit)
    cohort = replace(cohort, exit=exit, free_until=free_until, cause=cohort.cause * had_event)
    supposed = None if treatment is None else supposing(result.blueprint, treatment)
    return Posteriors(result.blueprint, result.density(device), cohort, supposed=supposed)


def incidence_columns(blueprint: Blueprint) -> list[str]:
    if not blueprint.n_events:
        raise InputError("This model has no events. Fit a JointModel to data with EVENT_TIME and EVENT_BOOL.")
    return ["survival", *(f"cif_{cause}" for cause in range(1, blueprint.n_events + 1))]


def _honoured(probabilities: Sequence[float]) -> np.ndarray:
    levels = np.asarray(probabilities, dtype=float)
    if not (np.abs(levels - 0.5) <= 0.5 - RAREST + 1e-12).all():
        raise InputError(
            f"Probabilities must lie between {RAREST:g} and {1 - RAREST:g}, and a level up to {1 - 2 * RAREST:g}: "
            "no model can vouch for rarer values."
        )
    return levels
