"""A model as the product of its parts: the joint density of a subject's data and effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.effects import SOURCES, TAU, XI, Mixture, Normal
from leaspy_lib.parts.events import Unfolded, Weibull
from leaspy_lib.parts.observations import Observations
from leaspy_lib.parts.part import Part


class JointScore(NamedTuple):
    log_density: Tensor  # (R, M, N)
    by_effect: Tensor  # (R, D, M, N)
    by_tables: list[Tensor]  # (R, G × W, M, N) for each part


class JointCurvature(NamedTuple):
    """As `Curvature`, over the P entries of all the tables."""

    by_effect: Tensor  # (R, D, N)
    precision: Tensor  # (R, D, D, N)
    cross: list[Tensor]  # (R, G × W, D, N) for each part
    own: list[Tensor]  # (R, G, W, W) for each part


@dataclass(frozen=True)
class Population:
    """Its methods take sampling coordinates: z = (ξ, u, s), with u folded for a subject who had an event.

    With `jacobian` they give the density of those coordinates, and without it the density of (ξ, τ, s).
    """

    observations: tuple[Observations, ...]
    effects: Normal | Mixture
    events: Weibull | None = None
    jacobian: bool = True

    @property
    def parts(self) -> list[Part]:
        return [*self.observations, self.effects, *([self.events] if self.events else [])]

    @property
    def guide(self) -> "Population":
        """The same model with one normal law of the effects: it places the proposals."""
        return self if self.effects.pooled is self.effects else replace(self, effects=self.effects.pooled)

    @property
    def n_effects(self) -> int:
        return self.effects.tables.shape[2]

    @property
    def lines(self) -> Tensor:
        """(R, K, D): each outcome's rate, loadings and offset."""
        return torch.cat([part.table[..., : self.n_effects] for part in self.observations], 1)

    def flat(self) -> Tensor:
        """All tables side by side, (R, P)."""
        return torch.cat([part.table.flatten(1) for part in self.parts], 1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Population":
        """With every table changed: to move them to a device, or to pick or repeat runs."""
        return replace(
            self,
            observations=tuple(replace(part, table=change(part.table)) for part in self.observations),
            effects=replace(self.effects, table=change(self.effects.table)),
            events=self.events and replace(self.events, table=change(self.events.table)),
        )

    def unfold(self, folded: Tensor, block: Block) -> Tensor:
        return self.events.unfold(folded, block).z if self.events else folded

    def individual(self, folded: Tensor, block: Block) -> Tensor:
        """(ξ, τ, s) in float64."""
        z = self.unfold(folded, block).to(torch.float64, copy=True)
        z[:, TAU] = block.anchor - z[:, TAU] * (-z[:, XI]).exp()
        return z

    def log_density(self, folded: Tensor, block: Block) -> Tensor:
        """(R, M, N); −inf where the draw overflows."""
        pieces = []
        for draws in folded.split(max(block.draws_per_pass // len(folded), 4), 2):
            z, chart = self._chart(draws, block)
            pieces.append(self._total([part.log_density(z, block) for part in self.parts], z, chart))
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def score(self, folded: Tensor, block: Block) -> JointScore:
        z, chart = self._chart(folded, block)
        log_densities, by_effects, by_tables = zip(*(part.score(z, block) for part in self.parts), strict=True)
        by_effect = self._gradient(reduce(torch.add, by_effects), chart)
        return JointScore(self._total(log_densities, z, chart), by_effect, [each.flatten(1, 2) for each in by_tables])

    def curvature(self, folded: Tensor, block: Block, with_table: bool = False) -> JointCurvature:
        """At one point (R, D, N) for each subject."""
        z, chart = self._chart(folded[:, :, None], block)
        each = [part.curvature(z, block, with_table) for part in self.parts]
        gradient = self._gradient(reduce(torch.add, [part.by_effect for part in each])[:, :, None], chart)[:, :, 0]
        precision = reduce(torch.add, [part.precision for part in each])
        cross = [part.cross.flatten(1, 2) for part in each if part.cross is not None]
        if chart:
            precision = _pull_back(_pull_back(precision, chart).transpose(1, 2), chart)
            bend = torch.cat([chart.by_xi, chart.by_stage], 1)
            precision[:, :2, :2] += bend[:, None] * bend[:, :, None]
            cross = [_pull_back(rows, chart) for rows in cross]
        return JointCurvature(gradient, precision, cross, [part.own for part in each if part.own is not None])

    def links(self, individual: Tensor, times: Tensor) -> Tensor:
        """η of the first run for effects (V, D, M) at ages (V,), shaped (V, K, M)."""
        latent = individual[:, :1].exp() * (times[:, None, None] - individual[:, TAU, None])
        lines = self.lines[0]
        return lines[:, :-1] @ torch.cat([latent, individual[:, SOURCES]], 1) + lines[:, -1:]

    def trajectories(self, links: Tensor) -> Tensor:
        """The expected values on the model's scale. It may overwrite `links`."""
        size = self.n_effects
        return torch.cat([p.noise.mean(links[:, p.outcomes], p.table[0, :, size:]) for p in self.observations], 1)

    def measurements(self, links: Tensor, uniform: Tensor) -> Tensor:
        """Values with their noise, from uniform numbers that broadcast with `links`, which it may overwrite."""
        size, shared = self.n_effects, uniform.shape[-2] == 1
        values = [
            p.noise.measure(
                links[:, p.outcomes], p.table[0, :, size:], uniform if shared else uniform[..., p.outcomes, :]
            )
            for p in self.observations
        ]
        return torch.cat(values, 1)

    def _chart(self, folded: Tensor, block: Block) -> tuple[Tensor, Unfolded | None]:
        chart = self.events.unfold(folded, block) if self.events else None
        return chart.z if chart else folded, chart

    def _total(self, log_densities: list[Tensor] | tuple[Tensor, ...], z: Tensor, chart: Unfolded | None) -> Tensor:
        total = reduce(torch.add, log_densities)
        if self.jacobian:
            total = total - (z[:, XI] - chart.log_jacobian if chart else z[:, XI])
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def _gradient(self, by_effect: Tensor, chart: Unfolded | None) -> Tensor:
        if chart:
            by_effect[:, XI].addcmul_(by_effect[:, TAU], chart.shear)
            by_effect[:, TAU] *= chart.stretch
        if self.jacobian:
            by_effect[:, XI] -= 1 - chart.by_xi if chart else 1
            if chart:
                by_effect[:, TAU] += chart.by_stage
        return by_effect


def _pull_back(rows: Tensor, chart: Unfolded) -> Tensor:
    """Rows (R, P, D, N) of derivatives in z, as derivatives in the folded coordinates. Works in place."""
    rows[:, :, XI].addcmul_(rows[:, :, TAU], chart.shear)
    rows[:, :, TAU] *= chart.stretch
    return rows
