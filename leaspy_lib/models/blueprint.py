"""What a model learns about its cohort before any fitting, and how it turns a `Data` into the engine's terms."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.models.covariates import FIRST_AGE, Covariate
from leaspy_lib.models.settings import ModelSettings
from leaspy_lib.parts.blocks import Cohort
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise import Gaussian, Noise, Ordinal, Student
from leaspy_lib.parts.structure import NoiseGroup, Structure

LEVELLED, MOST_LEVELS = ("ordinal", "bernoulli"), 100
ROWS_IN_CACHE = 8192


@dataclass(frozen=True)
class Blueprint:
    curve: Curve
    shared_speed: bool
    outcomes: dict[str, Outcome]
    laws: dict[str, str]
    top_levels: dict[str, int]  # of ordinal and Bernoulli outcomes, counted from 0 at the best value
    confined: list[str]  # outcomes whose measurements cannot leave the range from best to worst
    covariates: list[Covariate]
    n_sources: int
    n_clusters: int
    n_events: int
    delayed_entry: bool
    time_scale: float

    def to_json(self) -> dict[str, Any]:
        fields = (
            "laws",
            "top_levels",
            "confined",
            "n_sources",
            "n_clusters",
            "n_events",
            "delayed_entry",
            "time_scale",
        )
        return {name: getattr(self, name) for name in fields} | {"covariates": [vars(each) for each in self.covariates]}

    @classmethod
    def from_json(cls, curve: Curve, shared_speed: bool, outcomes: dict[str, Outcome], fields: dict[str, Any]) -> Self:
        """Sizes are checked before anything of that size is made."""
        fields = fields | {"covariates": [Covariate(**each) for each in fields["covariates"]]}
        blueprint = cls(curve, shared_speed, outcomes, **fields)
        ModelSettings(
            source_dimension=blueprint.n_sources,
            n_clusters=blueprint.n_clusters,
            nb_events=blueprint.n_events,
            obs_models=blueprint.laws,
            delayed_entry=blueprint.delayed_entry,
        )
        sound = blueprint.top_levels == top_levels(blueprint.laws, outcomes) and set(blueprint.confined) <= set(
            outcomes
        )
        if not (sound and 1e-20 < blueprint.time_scale < 1e20):
            raise ValueError("The blueprint contradicts itself.")
        return blueprint

    @cached_property
    def engine_order(self) -> np.ndarray:
        """The engine takes outcomes by law and then by name, so the order of a file's columns changes nothing."""
        names = list(self.outcomes)
        return np.array(sorted(range(len(names)), key=lambda k: (self._law_of(names[k]), names[k])))

    @cached_property
    def user_order(self) -> np.ndarray:
        return self.engine_order.argsort()

    @cached_property
    def engine_names(self) -> list[str]:
        names = list(self.outcomes)
        return [names[k] for k in self.engine_order]

    @property
    def terms(self) -> list[str]:
        return [term for covariate in self.covariates for term in covariate.terms]

    @property
    def covariate_columns(self) -> list[str]:
        return [covariate.name for covariate in self.covariates if covariate.name != FIRST_AGE]

    def acts_on(self, target: str) -> np.ndarray:
        return np.array([target in each.targets for each in self.covariates for _ in each.terms], dtype=bool)

    @cached_property
    def structure(self) -> Structure:
        groups: list[NoiseGroup] = []
        for (law, top), names in groupby(self.engine_names, self._law_of):
            start = groups[-1].outcomes.stop if groups else 0
            noise: Noise = Ordinal(top) if top else Student(self.curve) if law == "student" else Gaussian(self.curve)
            groups.append(NoiseGroup(noise, slice(start, start + len(list(names))), law == "gaussian-scalar"))
        on_effects = np.stack([self.acts_on(target) for target in ("xi", "tau", *["sources"] * self.n_sources)])
        sizes = self.n_sources, self.n_clusters, self.n_events
        return Structure(
            self.curve, self.shared_speed, tuple(groups), *sizes, on_effects, self.acts_on("hazard"), self.time_scale
        )

    def design(self, covariates: pd.DataFrame | None, first_times: np.ndarray) -> np.ndarray:
        """(N, X)."""
        columns = {FIRST_AGE: pd.Series(first_times), **({} if covariates is None else dict(covariates.items()))}
        return np.hstack(
            [np.empty((len(first_times), 0)), *(each.encode(columns[each.name]) for each in self.covariates)]
        )

    def cohort(self, data: Data) -> Cohort:
        """From data with just the model's columns. Without events, subjects are event-free at the last visit."""
        values = np.empty(data.values.shape)
        for first in range(0, len(values), ROWS_IN_CACHE):
            rows = slice(first, first + ROWS_IN_CACHE)
            values[rows] = data.values[rows, self.engine_order]
            for column, name in enumerate(self.engine_names):
                if self.outcomes[name].declared:
                    values[rows, column] = self.outcomes[name].scale(values[rows, column])
        for name, top in self.top_levels.items():
            self._check_levels(name, values[:, self.engine_names.index(name)] * top)
        exit, cause = data.last_times, np.zeros(data.n_subjects, dtype=np.int64)
        if self.n_events and data.events is not None:
            exit, cause = data.events["EVENT_TIME"].to_numpy(float), data.events["EVENT_BOOL"].to_numpy(np.int64)
            if cause.max() > self.n_events:
                raise InputError(
                    f"EVENT_BOOL holds the code {cause.max()}, but the model has nb_events={self.n_events}. "
                    "Leave nb_events out to give each cause its own hazard, or recode the causes that belong together."
                )
        entry = data.first_times if self.delayed_entry else np.full(data.n_subjects, -np.inf)
        design = self.design(data.covariates, data.first_times)
        return Cohort(data.starts, data.times, values, design, entry, np.maximum(exit, entry), cause * (exit > entry))

    def own_units(self, scaled: np.ndarray, clipped: list[str]) -> np.ndarray:
        """Values (V, K, …) in the engine's order and scale, in the user's order and units."""
        columns = (
            scaled[:, k].clip(0, 1) if name in clipped else scaled[:, k]
            for name, k in zip(self.outcomes, self.user_order, strict=True)
        )
        return np.stack(
            [outcome.unscale(column) for outcome, column in zip(self.outcomes.values(), columns, strict=True)], 1
        )

    def _law_of(self, name: str) -> tuple[str, int]:
        return self.laws[name], self.top_levels.get(name, 0)

    def _check_levels(self, name: str, levels: np.ndarray) -> None:
        outcome, top = self.outcomes[name], self.top_levels[name]
        if between := int((np.abs(levels - np.rint(levels)) > 1e-6).sum()):
            raise InputError(
                f"The {self.laws[name]} outcome {name!r} has {between:,} values outside its {top + 1} levels, "
                f"from {outcome.best:g} to {outcome.worst:g}. Recode them, or choose another law in obs_models."
            )


def top_levels(laws: dict[str, str], outcomes: dict[str, Outcome]) -> dict[str, int]:
    tops = {}
    for name in (name for name, law in laws.items() if law in LEVELLED):
        low, high = outcomes[name].limits
        span = 1 if laws[name] == "bernoulli" else high - low
        if outcomes[name].log or not 1 <= span < MOST_LEVELS or span % 1:
            raise InputError(
                f"The {laws[name]} outcome {name!r} needs 2 to {MOST_LEVELS} levels, coded as consecutive integers "
                "and not on a log scale. Recode it, or give it another law in obs_models."
            )
        tops[name] = int(span)
    return tops
