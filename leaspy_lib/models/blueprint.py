"""What a model settles before any fitting, and how it turns a `Data` into the engine's terms."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.models.assembly import assemble
from leaspy_lib.models.covariates import DERIVED, FIRST_AGE, Covariate, encoded
from leaspy_lib.models.scales import Scales
from leaspy_lib.models.settings import ModelSettings
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise import LAWS, Additive, Noise
from leaspy_lib.parts.structure import Structure

ROWS_IN_CACHE = 8192
AT_LIMIT = 1e-7  # on the model's scale: the rounding of a single-precision file


@dataclass(frozen=True)
class Blueprint:
    """With the defaults, the model is Leaspy's."""

    curve: Curve | None
    shared_speed: bool
    outcomes: dict[str, Outcome]
    laws: dict[str, str]
    confined: list[str]  # outcomes whose measurements cannot leave the range from best to worst
    covariates: list[Covariate]
    n_sources: int
    n_clusters: int
    n_events: int
    delayed_entry: bool
    time_scale: float
    scales: Scales = field(default_factory=Scales)
    visit_covariates: list[Covariate] = field(default_factory=list)
    deviations: list[str] = field(default_factory=list)
    trend: str = "none"
    ends: str = "fixed"
    transform: str = "none"
    correlated: bool = False
    lines_in_age: bool = (
        False  # whether the trend and personal slopes are in age alone, as in the linear mixed baseline
    )
    symptomatic: bool = False
    pooled: bool = True
    association: dict[str, list[str]] = field(default_factory=dict)  # empty for a hazard on the latent age
    baseline_hazard: str = "weibull"
    hazard_time: str = "entry"
    in_intervals: bool = False  # whether some events are known only to lie in an interval
    terminal: list[int] = field(default_factory=list)  # the causes after which nobody is seen

    def to_json(self) -> dict[str, Any]:
        plain = {each.name: getattr(self, each.name) for each in fields(self)[3:]}
        listed = {name: [vars(each) for each in plain[name]] for name in ("covariates", "visit_covariates")}
        return plain | listed | {"scales": asdict(self.scales)}

    @classmethod
    def from_json(
        cls, curve: Curve | None, shared_speed: bool, outcomes: dict[str, Outcome], stored: dict[str, Any]
    ) -> Self:
        """Sizes are checked before anything of that size is made."""
        listed = {
            name: [Covariate(**each) for each in stored.get(name, [])] for name in ("covariates", "visit_covariates")
        }
        given: dict[str, Any] = stored | listed | {"scales": Scales(**stored.get("scales", {}))}
        blueprint = cls(curve, shared_speed, outcomes, **given)
        same_name = {each.name for each in fields(ModelSettings)} & stored.keys() - {"covariates", "association"}
        checked = ModelSettings(
            source_dimension=blueprint.n_sources,
            nb_events=blueprint.n_events,
            obs_models=blueprint.laws,
            association=dict(blueprint.association),
            **{name: stored[name] for name in same_name},
        )
        named = {*blueprint.confined, *(name for names in blueprint.association.values() for name in names)}
        sound = (
            all(getattr(checked, name) == stored[name] is not None for name in same_name)
            and checked.obs_models == blueprint.laws
        )
        if not (
            sound
            and named <= outcomes.keys()
            and {*blueprint.terminal} <= {*range(1, blueprint.n_events + 1)}
            and 1e-20 < blueprint.time_scale < 1e20
        ):
            raise ValueError("The blueprint contradicts itself.")
        return blueprint

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def structure(self) -> Structure:
        return assemble(self)

    @cached_property
    def noise(self) -> dict[str, Noise]:
        return {name: LAWS[self.laws[name]].of(name, outcome) for name, outcome in self.outcomes.items()}

    @property
    def top_levels(self) -> dict[str, int]:
        """Of the outcomes that have levels, counted from 0 at the best value."""
        return {name: law.top for name, law in self.noise.items() if law.top}

    def group_of(self, name: str) -> tuple[str, int, bool]:
        """Outcomes that agree in their law, and in whether the hazard follows their trajectory, share a chain."""
        followed = any(name in self.association.get(kind, ()) for kind in ("value", "slope"))
        return self.laws[name], self.noise[name].top, followed

    @cached_property
    def engine_names(self) -> list[str]:
        """The engine takes outcomes by group and then by name, so the order of a file's columns changes nothing."""
        return sorted(self.outcomes, key=lambda name: (self.group_of(name), name))

    @cached_property
    def engine_order(self) -> np.ndarray:
        positions = {name: k for k, name in enumerate(self.outcomes)}
        return np.array([positions[name] for name in self.engine_names])

    @cached_property
    def user_order(self) -> np.ndarray:
        return self.engine_order.argsort()

    @property
    def terms(self) -> list[str]:
        return [term for covariate in self.covariates for term in covariate.terms]

    @property
    def covariate_columns(self) -> list[str]:
        return [covariate.name for covariate in self.covariates if covariate.name not in DERIVED]

    def acts_on(self, target: str) -> np.ndarray:
        return np.array([target in each.targets for each in self.covariates for _ in each.terms], dtype=bool)

    def cohort(self, data: Data) -> ScaledCohort:
        """From data with just the model's columns, or none. Without events, nobody had one by the last visit."""
        values = self._scaled(data) if data.outcomes else data.values
        exit, cause = data.last_times, np.zeros(data.n_subjects, dtype=np.int64)
        free_until = np.full(data.n_subjects, np.nan)
        if self.n_events and data.events is not None:
            exit, cause = data.events["EVENT_TIME"].to_numpy(float), data.events["EVENT_BOOL"].to_numpy(np.int64)
            free_until = np.asarray(data.events.get("EVENT_AFTER", free_until), dtype=float)
            if cause.max() > self.n_events:
                raise InputError(
                    f"EVENT_BOOL holds the code {cause.max()}, but the model has nb_events={self.n_events}. "
                    "Leave nb_events out to give each cause its own hazard, or recode the causes that belong together."
                )
        from_entry = self.delayed_entry or (self.association and self.hazard_time == "entry")
        entry = data.first_times if from_entry else np.full(data.n_subjects, -np.inf)
        exit, cause = np.maximum(exit, entry), cause * (exit > entry)
        by_subject = {FIRST_AGE: pd.Series(data.first_times)} | _columns(data.covariates) if self.covariates else {}
        starts = data.first_times if data.treatment_starts is None else np.nan_to_num(data.treatment_starts, nan=np.inf)
        return ScaledCohort(
            starts=data.starts,
            times=data.times,
            values=values,
            beyond=self._beyond(data, values) if data.outcomes else None,
            visit_covariates=encoded(self.visit_covariates, _columns(data.visit_covariates), data.n_visits),
            covariates=encoded(self.covariates, by_subject, data.n_subjects),
            treated_from=starts,
            at_risk_from=entry,
            free_until=np.where(cause > 0, np.fmin(np.maximum(free_until, entry), exit), exit),
            exit=exit,
            cause=cause,
        )

    def own_units(self, scaled: np.ndarray, clipped: list[str]) -> np.ndarray:
        """Values (V, K, …) in the engine's order and scale, in the user's order and units."""
        columns = (
            scaled[:, k].clip(0, 1) if name in clipped else scaled[:, k]
            for name, k in zip(self.outcomes, self.user_order, strict=True)
        )
        return np.stack(
            [outcome.unscale(column) for outcome, column in zip(self.outcomes.values(), columns, strict=True)], 1
        )

    def _scaled(self, data: Data) -> np.ndarray:
        values = np.empty(data.values.shape)
        for first in range(0, len(values), ROWS_IN_CACHE):
            rows = slice(first, first + ROWS_IN_CACHE)
            values[rows] = data.values[rows, self.engine_order]
            for column, name in enumerate(self.engine_names):
                if self.outcomes[name].declared:
                    values[rows, column] = self.outcomes[name].scale(values[rows, column])
        for name, top in self.top_levels.items():
            self._check_levels(name, values[:, self.engine_names.index(name)] * top)
        return values

    def _beyond(self, data: Data, values: np.ndarray) -> np.ndarray | None:
        """Values beyond a detection limit, and those at a declared floor or ceiling."""
        beyond = np.zeros(values.shape, dtype=np.int8)
        for column, (name, k) in enumerate(zip(self.engine_names, self.engine_order, strict=True)):
            outcome, continuous = self.outcomes[name], isinstance(self.noise[name], Additive)
            if continuous and outcome.declared and outcome.censored:
                beyond[:, column] = (values[:, column] >= 1 - AT_LIMIT).view(np.int8) - (values[:, column] <= AT_LIMIT)
            if data.beyond is not None and (flags := data.beyond[:, k]).any():
                if not continuous:
                    raise InputError(
                        f"The outcome {name!r} has values beyond a detection limit, which the {self.laws[name]} law "
                        "cannot take. Give it Gaussian or Student noise in obs_models."
                    )
                beyond[:, column] = np.where(flags, -flags if outcome.falls else flags, beyond[:, column])
        return beyond if beyond.any() else None

    def _check_levels(self, name: str, levels: np.ndarray) -> None:
        outcome, top = self.outcomes[name], self.top_levels[name]
        if between := int((np.abs(levels - np.rint(levels)) > 1e-6).sum()):
            raise InputError(
                f"The {self.laws[name]} outcome {name!r} has {between:,} values outside its {top + 1} levels, "
                f"from {outcome.best:g} to {outcome.worst:g}. Recode them, or choose another law in obs_models."
            )


def _columns(frame: pd.DataFrame | None) -> dict[str, pd.Series]:
    return {} if frame is None else {str(name): column for name, column in frame.items()}
