"""A model at given values, as the product of its factors: the joint density of a subject's data and effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.chain import Measurements
from leaspy_lib.parts.clock import XI, Subjects, with_onset, with_stage
from leaspy_lib.parts.effects.density import Effects
from leaspy_lib.parts.factor import Factor, Score, Trace
from leaspy_lib.parts.hazards.hazard import Events
from leaspy_lib.parts.hazards.latent import LatentWeibull, Unfolded


class JointCurvature(NamedTuple):
    """As `Curvature`, over the P entries of all the factors' tables."""

    by_effect: Tensor  # (R, D, N)
    precision: Tensor  # (R, D, D, N)
    cross: list[Tensor]  # (R, G × W, D, N) for each factor
    own: list[Callable[[], Tensor]]  # (R, G, W, W) for each factor


class Derivatives(NamedTuple):
    by_effect: Tensor  # (R, D, …, N)
    by_table: Tensor  # (R, P, …, N)


class JointScore(NamedTuple):
    log_density: Tensor  # (R, M, N)
    by_effect: Tensor  # (R, D, M, N), from all but the traces
    scores: list[tuple[Factor, Score | Trace]]
    chart: Unfolded | None

    def by_draw(self) -> Derivatives:
        """If it has no traces."""
        tables = [factor.packing.table(score.by_name).flatten(1, 2) for factor, score in self.scores]  # type: ignore[union-attr]
        return Derivatives(self.by_effect, torch.cat(tables, 1))

    def in_effects(self) -> Tensor:
        """(R, D, M, N)."""
        ones = torch.ones_like(self.log_density)
        traced = (
            _pulled_back(score.weighted(ones)[0].clone(), self.chart)
            for _, score in self.scores
            if isinstance(score, Trace)
        )
        return sum(traced, self.by_effect)

    def weighted(self, weights: Tensor) -> Derivatives:
        """The sums over draws, with the weights (R, M, N)."""
        aligned = weights[:, None, None]
        return self._reduced(weights, lambda each: (each * aligned).sum(3))

    def at(self, chosen: Tensor) -> Derivatives:
        """At one draw (R, N) for each subject."""
        traced = any(isinstance(score, Trace) for _, score in self.scores)
        weights = one_hot(chosen, self.log_density.shape[1]).mT if traced else chosen
        index = chosen[:, None, None, None]
        return self._reduced(weights, lambda each: each.gather(3, index.expand(*each.shape[:3], 1, -1)))

    def _reduced(self, weights: Tensor, over_draws: Callable[[Tensor], Tensor]) -> Derivatives:
        by_effect, tables = over_draws(self.by_effect[:, None]).flatten(1, -2), []
        for factor, score in self.scores:
            if isinstance(score, Score):
                table = factor.packing.table({name: over_draws(each) for name, each in score.by_name.items()})
            else:
                more, table = score.weighted(weights)
                by_effect = by_effect + _pulled_back(more.clone(), self.chart).sum(2)
            tables.append(table.flatten(1, -2))
        return Derivatives(by_effect, torch.cat(tables, 1))


@dataclass(frozen=True)
class JointDensity:
    """Its methods take sampling coordinates: z = (ξ, u, …), with u folded for a subject who had an event.

    With `jacobian` they give the density of those coordinates, and without it the density of (ξ, τ, …).
    """

    measurements: tuple[Measurements, ...]
    effects: Effects
    events: Events | None = None
    jacobian: bool = True

    @cached_property
    def factors(self) -> list[Factor]:
        return [*self.measurements, *[self.effects] * bool(self.n_effects), *([self.events] if self.events else [])]

    @cached_property
    def guide(self) -> "JointDensity":
        """The same model with one normal law of the effects: it places the proposals."""
        return replace(self, effects=self.effects.pooled) if self.effects.is_mixed else self

    @property
    def n_effects(self) -> int:
        return self.effects.law.size

    @property
    def clocked(self) -> bool:
        return self.effects.law.clocked

    @property
    def has_kink(self) -> bool:
        """Whether a hazard starts at a subject's τ."""
        return self.events is not None and isinstance(self.events.hazard, LatentWeibull)

    @property
    def device(self) -> torch.device:
        return next(iter(self.measurements[0].values.values())).device

    def flat(self) -> Tensor:
        """All tables side by side, (R, P)."""
        return torch.cat([factor.table.flatten(1) for factor in self.factors], 1)

    def repeated(self, runs: int) -> "JointDensity":
        """A single run, as several."""

        def widened(factor: Any) -> Any:
            return replace(
                factor, values={name: each.expand(runs, *each.shape[1:]) for name, each in factor.values.items()}
            )

        events = self.events and widened(self.events)
        return replace(
            self, measurements=tuple(map(widened, self.measurements)), effects=widened(self.effects), events=events
        )

    def unfold(self, folded: Tensor, block: Block) -> Tensor:
        return self._chart(folded, block)[0]

    def individual(self, folded: Tensor, block: Block) -> Tensor:
        """(ξ, τ, …) in float64."""
        z = self.unfold(folded, block)
        return with_onset(z, block.subjects.anchor) if self.clocked else z.double()

    def effects_of(self, individual: Tensor, subjects: Subjects) -> Tensor:
        """From (ξ, τ, …) to z, unfolded."""
        return with_stage(individual, subjects.anchor) if self.clocked else individual

    def log_density(self, folded: Tensor, block: Block) -> Tensor:
        """(R, M, N); −inf where the draw overflows."""
        pieces = []
        for draws in folded.split(max(block.draws_per_pass // len(folded), 4), 2):
            z, chart = self._chart(draws, block)
            pieces.append(self._total([factor.log_density(z, block) for factor in self.factors], z, chart))
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def score(self, folded: Tensor, block: Block, by_draw: bool = False) -> JointScore:
        z, chart = self._chart(folded, block)
        scores = [
            (factor, factor.score(z, block) if by_draw or factor.is_tuned(block) else factor.trace(z, block))
            for factor in self.factors
        ]
        known = [score.by_effect for _, score in scores if isinstance(score, Score)] or [torch.zeros_like(z)]
        by_effect = self._gradient(reduce(torch.add, known), chart)
        return JointScore(self._total([score.log_density for _, score in scores], z, chart), by_effect, scores, chart)

    def curvature(self, folded: Tensor, block: Block, with_table: bool = False) -> JointCurvature:
        """At one point (R, D, N) for each subject."""
        z, chart = self._chart(folded[:, :, None], block)
        each = [factor.curvature(z, block, with_table) for factor in self.factors]
        gradient = self._gradient(reduce(torch.add, [one.by_effect for one in each])[:, :, None], chart)[:, :, 0]
        precision = reduce(torch.add, [one.precision for one in each])
        cross = [one.cross.flatten(1, 2) for one in each if one.cross is not None]
        if chart:
            precision = _rows_pulled_back(_rows_pulled_back(precision, chart).transpose(1, 2), chart)
            bend = chart.jacobian_gradient()[:, :, 0]
            precision[:, :2, :2] += bend[:, None] * bend[:, :, None]
            cross = [_rows_pulled_back(rows, chart) for rows in cross]
        return JointCurvature(gradient, precision, cross, [one.own for one in each if one.own is not None])

    def _chart(self, folded: Tensor, block: Block) -> tuple[Tensor, Unfolded | None]:
        if not (self.events and isinstance(self.events.hazard, LatentWeibull)):
            return folded, None
        chart = self.events.hazard.unfold(folded, block)
        return chart.z, chart

    def _total(self, log_densities: list[Tensor], z: Tensor, chart: Unfolded | None) -> Tensor:
        total = reduce(torch.add, log_densities)
        if self.jacobian and self.clocked:
            total = total - (z[:, XI] - chart.log_jacobian if chart else z[:, XI])
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def _gradient(self, by_effect: Tensor, chart: Unfolded | None) -> Tensor:
        by_effect = _pulled_back(by_effect, chart)
        if self.jacobian and self.clocked:
            by_effect[:, XI] -= 1
            if chart:
                by_effect[:, :2] += chart.jacobian_gradient()
        return by_effect


def _pulled_back(by_effect: Tensor, chart: Unfolded | None) -> Tensor:
    return chart.pull_back(by_effect) if chart else by_effect


def _rows_pulled_back(rows: Tensor, chart: Unfolded) -> Tensor:
    """For rows (R, P, D, N) at a single draw."""
    return chart.pull_back(rows.transpose(1, 2)).transpose(1, 2)
