"""Trajectories and incidences for individual parameters that are given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import FIRST_AGE, encoded
from leaspy_lib.models.individuals import FIRST_VISIT, individuals_in
from leaspy_lib.models.times import positions_in
from leaspy_lib.parts.blocks import FAR
from leaspy_lib.parts.clock import Subjects, When
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.noise.deviations import LEVEL, SLOPE, PersonalLine


class Given:
    """Rows of (ID, TIME) and their subjects' effects. A covariate that `effects` lacks is at its reference, and the
    first visit is by default the earliest time asked for."""

    def __init__(self, blueprint: Blueprint, density: JointDensity, table: pd.DataFrame, effects: pd.DataFrame) -> None:
        self.blueprint, self.density, self.table, self.effects = blueprint, density, table, effects
        ids, individuals = individuals_in(effects, blueprint)
        subjects, ages = positions_in(ids, table, "the individual parameters"), table["TIME"].to_numpy()
        columns = {str(name): column.take(subjects) for name, column in effects.items()}
        first = columns.get(FIRST_VISIT, columns.get(FIRST_AGE, pd.Series(ages).groupby(subjects).transform("min")))
        start = np.nan_to_num(np.asarray(columns.get("treatment_start", first), dtype=float), nan=FAR)
        design, by_visit = (
            self._tensor(encoded(each, {FIRST_AGE: first} | columns, len(table)).T[:, None])
            for each in (blueprint.covariates, blueprint.visit_covariates)
        )
        anchor, entry, treated_from = (
            self._tensor(each[None]) for each in (ages, first.to_numpy(float) - ages, start - ages)
        )
        self.when = When(
            Subjects(anchor, entry, treated_from, design), torch.zeros_like(anchor)[None], by_visit[:, None]
        )
        self.z = density.effects_of(self._tensor(individuals.effects[subjects].T[None, :, None]), self.when.subjects)
        self.lines = self._tensor(individuals.lines[subjects].transpose(1, 2, 0)[:, None, :, None, None])
        for factor in density.measurements:
            if sampled := factor.chain.find(PersonalLine):
                self.z[:, sampled.rows] = sampled.standard(factor.values, self._line_of(factor.chain.outcomes))

    def trajectories(self) -> np.ndarray:
        """(V, K) in own units."""
        columns = []
        for factor in self.density.measurements:
            chain = factor.chain
            signal = chain.signal(factor.values, self.z, self.when)
            if chain.deviations and not chain.find(PersonalLine):
                signal = chain.deviations.added(signal, self._line_of(chain.outcomes), self.when)
            columns.append(chain.trajectory(factor.values, signal)[0, :, 0, 0].expand(-1, len(self.table)))
        return self.blueprint.own_units(torch.cat(columns).T.cpu().numpy(), [])

    def incidence(self, event_free_at: float | Mapping[Any, float] | pd.Series) -> np.ndarray:
        """(V, 1 + L)."""
        events = self.density.events
        assert events
        if events.hazard.follows_measurements:
            raise InputError("This hazard depends on a subject's measurements: use cumulative_incidence.")
        for each in self.blueprint.covariates:
            if (
                "hazard" in each.targets
                and each.name not in self.effects
                and not (each.name == FIRST_AGE and FIRST_VISIT in self.effects)
            ):
                raise InputError(f"The hazard depends on the covariate {each.name!r}: add that column to the effects.")
        if isinstance(event_free_at, Mapping | pd.Series):
            ages = pd.Series(event_free_at, dtype=float)
            since = ages.to_numpy()[positions_in(ages.index, self.table, "event_free_at")]
        else:
            since = np.full(len(self.table), event_free_at, dtype=float)
        start = self._tensor((since - self.table["TIME"].to_numpy()).clip(min=-FAR)[None, None])
        start = start.maximum(self.when.subjects.entry) if self.blueprint.association else start
        return (
            events.hazard.incidence(events.values, self.z, self.when, start, self.when.elapsed)[0, :, 0].T.cpu().numpy()
        )

    def _line_of(self, outcomes: slice) -> dict[str, Tensor]:
        return dict(zip((LEVEL, SLOPE), self.lines[:, :, outcomes], strict=True))

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=torch.float64, device=self.density.device)
