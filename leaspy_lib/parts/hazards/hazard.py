"""What a hazard gives, and the events' factor of the joint density."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.chain import by_panel
from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.factor import Factor, Terms
from leaspy_lib.parts.parameter import Axis, Design, Parameter, Shown, Values
from leaspy_lib.parts.part import Part

LARGEST_LOG_HAZARD = 30.0
PIECES = 8  # into which a stretch of time is cut, to share its events among the causes


class Exposure(NamedTuple):
    """A subject's time at risk."""

    cumulative: Tensor  # (R, L, 1, M, N) the hazard over it
    log_hazard: Tensor  # (R, L, 1, M, N) at its end
    rows: Tensor  # (R, L, C, M, N) as in `Terms`


class Visits(NamedTuple):
    """A cohort's visits end to end, for simulation."""

    when: When  # (1, 1, V)
    starts: np.ndarray  # (N + 1,)


@dataclass(frozen=True, eq=False)
class Hazard(Part, ABC):
    """Cause-specific hazards. Times are ages less the anchor, and results have L causes in place of outcomes."""

    causes: Axis
    design: Design

    @property
    def uses(self) -> list[str]:
        """Its own parameters, and those of other parts that it depends on."""
        return self.names

    @property
    def follows_measurements(self) -> bool:
        """Whether it changes with each measurement, so that a prediction must imagine the later ones."""
        return False

    def covariate_effects(self) -> list[Parameter]:
        shown = Shown("hazard_ratio", torch.exp)
        return self.design.slopes(
            "hazard", "Factor on hazard, per unit of the covariate", rows=self.causes, shown=shown
        )

    def covariate_risk(self, values: Values, when: When) -> Tensor | float:
        """γ·x."""
        if "hazard_effects" not in values:
            return 0.0
        return (values["hazard_effects"] * when.subjects.covariates).sum(2, keepdim=True)

    @abstractmethod
    def accumulated(self, values: Values, z: Tensor, when: When, edges: Tensor) -> Tensor:
        """The hazard over each piece between consecutive `edges` (Q + 1, ·, N), in which no visit falls."""

    @abstractmethod
    def exposure(self, values: Values, z: Tensor, history: When, span: Tensor, observed: Tensor) -> Exposure:
        """Over `span` (2, 1, N), which is the end and then the start. `observed` (L, 1, 1, N) marks the event."""

    @abstractmethod
    def first_event(self, values: Values, z: Tensor, visits: Visits, delayed: bool, exponential: Tensor) -> Tensor:
        """The time (L, N) at which each cumulative hazard reaches `exponential`, or any time after the visits."""

    def incidence(self, values: Values, z: Tensor, when: When, start: Tensor, end: Tensor) -> Tensor:
        """Survival, then each cause's cumulative incidence, from `start` to `end` (1, ·, N): (R, 1 + L, M, N)."""
        return incidence_over(self.pieces(values, z, when, start, end, PIECES))

    def pieces(self, values: Values, z: Tensor, when: When, start: Tensor, end: Tensor, count: int) -> Tensor:
        """The hazard over `count` pieces from `start` to `end`, which are shortest at the start."""
        shares = constant(tuple((np.arange(count + 1) / count) ** 2), start.dtype, start.device)[:, None, None]
        return self.accumulated(values, z, when, start + (end - start).clamp_min(0) * shares)


def incidence_over(pieces: Tensor) -> Tensor:
    """From the hazards (R, L, Q, M, N) of consecutive pieces, whose events are shared in proportion to them."""
    total = pieces.sum(1, keepdim=True)
    passed = total.cumsum(2)
    events = (total - passed).exp() * -(-total).expm1()
    return torch.cat([(-passed[:, :, -1]).exp(), (events * (pieces / total.clamp_min(1e-15))).sum(2)], 1)


@dataclass(frozen=True, eq=False)
class Events(Factor):
    """S(free_until) / S(entry), times the hazard of an observed cause, or its incidence over the interval that holds
    it."""

    hazard: Hazard

    def terms(self, z: Tensor, block: Block) -> list[Terms]:
        sizes = [panel.subjects.stop - panel.subjects.start for panel in block.panels]
        pieces = {name: by_panel(value.to(z.dtype), sizes) for name, value in self.values.items()}
        return [
            self._terms({name: each[number] for name, each in pieces.items()}, effects, block, number)
            for number, effects in enumerate(by_panel(z, sizes))
        ]

    def observed(self, cause: Tensor, like: Tensor) -> Tensor:
        """(L, 1, 1, N)."""
        causes = torch.arange(1, self.hazard.causes.size + 1, device=like.device)
        return (cause == causes[:, None, None, None]).to(like.dtype)

    def _terms(self, values: Values, z: Tensor, block: Block, number: int) -> Terms:
        panel = block.panels[number]
        span, observed = block.at_risk[..., panel.subjects], self.observed(block.cause[panel.subjects], z)
        history = panel.history if self.hazard.follows_measurements else panel.when
        exposure_over = partial(self.hazard.exposure, values, z, history, observed=observed)
        if block.free_until is None:
            exposure = exposure_over(span)
            found, rows = exposure.log_hazard, lambda: exposure.rows
        else:
            free_until, end = block.free_until[None, :, panel.subjects], span[:1]
            exposure, rows = exposure_over(torch.cat([free_until, span[1:]])), lambda: exposure_over(span).rows
            start = free_until.where(free_until < end, end - 1e-3)  # any interval keeps an exact event's slopes finite
            pieces = self.hazard.pieces(
                values, z, as_of(history, start), start, end, 1 if len(observed) == 1 else PIECES // 2
            )
            found = exposure.log_hazard.where(free_until >= end, (incidence_over(pieces)[:, 1:, None] + 1e-30).log())
        density = (observed * found - exposure.cumulative).sum(1)
        return Terms(density.expand(-1, -1, z.shape[2], -1), lambda: rows().flatten(1, 2)[:, None])


def as_of(history: When, time: Tensor) -> When:
    """At `time` (1, ·, N), with what was known at the last visit until then."""
    visit = ((history.elapsed <= time).sum(0, keepdim=True) - 1).clamp_min(0)[None]
    covariates, latest = (
        None if each is None else each.take_along_dim(visit, 1) for each in (history.covariates, history.latest)
    )
    return history._replace(elapsed=time, covariates=covariates, latest=latest)
