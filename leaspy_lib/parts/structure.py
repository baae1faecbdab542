"""Which parts a model has, before any parameter value is known."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.effects import effects_law
from leaspy_lib.parts.events import Weibull
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise import Noise
from leaspy_lib.parts.observations import Observations
from leaspy_lib.parts.population import Population

EVENT_MARGIN = 0.15  # in units of the time scale


class NoiseGroup(NamedTuple):
    law: Noise
    outcomes: slice
    shared: bool  # one set of noise parameters for the whole group


class Tables(NamedTuple):
    """Every parameter of R runs. The parts' docstrings say what the columns are."""

    lines: Tensor  # (R, K, D)
    effects: Tensor  # (R, C, D, 2 + X)
    log_weights: Tensor  # (R, C)
    events: Tensor  # (R, L, D + X)
    noise: list[Tensor]  # (R, K of the group, Q) for each group

    @classmethod
    def of(cls, population: Population) -> "Tables":
        lines, effects = population.lines, population.effects
        no_events = lines.new_zeros(len(lines), 0, lines.shape[2] + effects.tables.shape[3] - 2)
        noise = [part.table[..., lines.shape[2] :] for part in population.observations]
        events = population.events.table if population.events else no_events
        return cls(lines, effects.tables, effects.log_weights, events, noise)

    def all(self) -> list[Tensor]:
        return [*self[:4], *self.noise]


@dataclass(frozen=True)
class Structure:
    curve: Curve
    shared_speed: bool
    groups: tuple[NoiseGroup, ...]
    n_sources: int
    n_clusters: int
    n_events: int
    on_effects: np.ndarray  # (D, X) which covariate may shift which effect
    on_hazard: np.ndarray  # (X,)
    time_scale: float  # the spread of ages, so that nothing depends on the unit of time

    @property
    def n_outcomes(self) -> int:
        return self.groups[-1].outcomes.stop

    @property
    def n_effects(self) -> int:
        return self.n_sources + 2

    @property
    def n_parameters(self) -> int:
        """Free parameters, once orthogonality, rotations of the sources and centring are taken out."""
        outcomes, sources = self.n_outcomes, self.n_sources
        lines = (
            (1 if self.shared_speed else outcomes) + outcomes + (outcomes - 1) * sources - sources * (sources - 1) // 2
        )
        noise = sum(law.width * (1 if shared else rows.stop - rows.start) for law, rows, shared in self.groups)
        effects = 3 + (self.n_clusters - 1) * (sources + 5) + self.on_effects.sum()
        return int(lines + noise + effects + self.n_events * (2 + sources + self.on_hazard.sum()))

    @property
    def patience(self) -> int:
        """How many times longer than usual a fit must be watched. Uncertain memberships make it creep along ridges."""
        return 3 if self.n_clusters > 1 else 1

    @property
    def single_cluster(self) -> "Structure":
        return replace(self, n_clusters=1)

    def population(self, tables: Tables) -> Population:
        observations = tuple(
            Observations(torch.cat([tables.lines[:, rows], noise], 2), law, rows)
            for (law, rows, _), noise in zip(self.groups, tables.noise, strict=True)
        )
        events = Weibull(tables.events, EVENT_MARGIN * self.time_scale) if self.n_events else None
        return Population(observations, effects_law(tables.effects, tables.log_weights), events)

    def zeros(self, runs: int = 1) -> Tables:
        size, width = self.n_effects, len(self.on_hazard)
        shapes = [
            (self.n_outcomes, size),
            (self.n_clusters, size, 2 + width),
            (self.n_clusters,),
            (self.n_events, size + width),
        ]
        shapes += [(rows.stop - rows.start, law.width) for law, rows, _ in self.groups]
        lines, effects, log_weights, events, *noise = (
            torch.zeros(runs, *shape, dtype=torch.float64) for shape in shapes
        )
        return Tables(lines, effects, log_weights, events, noise)
