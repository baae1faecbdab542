"""The Kalman recursion that integrates deviations out, in time linear in the visits.

The state holds the A kinds of deviation, and a visit sees d = hᵀ state. With normal noise the result is exact, and the
covariances are the same for all draws. After a censored or Student value the state is not quite normal, and goes on as
the normal law with its mean and covariance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constants import along_columns
from leaspy_lib.parts.noise.additive import Additive
from leaspy_lib.parts.noise.deviations import SERIAL, SLOPE, Deviations
from leaspy_lib.parts.noise.normal import Innovation
from leaspy_lib.parts.parameter import Values


class Belief(NamedTuple):
    """A normal law of the state. In a backward pass, the slope and minus the curvature of the later visits' density."""

    mean: Tensor  # (R, K, A, M, n)
    covariance: Tensor  # (R, K, A, A, M, n)


class Visit(NamedTuple):
    """One step of the filter. But for `gain`, each is shaped like one visit's cells."""

    gap: Tensor  # the value less its expectation given the earlier visits
    spread: Tensor  # the variance of d given those
    gain: Tensor  # (R, K, A, M, n) the covariance of the state with d
    news: Innovation  # with no pull or precision if the value is missing
    after: Belief


@dataclass(frozen=True, eq=False)
class Filter:
    deviations: Deviations
    law: Additive
    values: Values

    @cached_property
    def prior(self) -> Belief:
        rows, kinds = self.deviations.root(self.values).values(), self.deviations.kinds
        nothing = torch.zeros_like(self.values["noise_std"])
        root = torch.cat([row.get(unit, nothing) for row in rows for unit in kinds], 2).unflatten(2, (len(kinds), -1))
        return Belief(torch.zeros_like(root[:, :, 0, :, :1, :1]), (root[:, :, :, None] * root[:, :, None]).sum(4))

    def loads(self, when: When) -> Tensor:
        """h, (A, J, ·, ·)."""
        lever = self.deviations.lever(when)
        return torch.stack([lever if kind == SLOPE else torch.ones_like(lever) for kind in self.deviations.kinds])

    def carried(self, belief: Belief, wait: Tensor, towards: Tensor | None = None) -> Belief:
        """After a time `wait` the serial part has faded by φ = exp(−wait / range), `towards` the prior's covariance."""
        if SERIAL not in self.deviations.kinds:
            return belief
        kept = (self._fading * wait).exp()
        resting = self.prior.covariance if towards is None else towards
        return Belief(belief.mean * kept, torch.addcmul(resting, belief.covariance - resting, _outer(kept, kept)))

    @staticmethod
    def expected(belief: Belief, load: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance of d, and its covariance with the state."""
        gain = (belief.covariance * load).sum(3)
        return _dot(belief.mean, load), _dot(gain, load).clamp_min(0), gain

    def visit(self, belief: Belief, load: Tensor, residual: Tensor, observed: Tensor, beyond: Tensor | None) -> Visit:
        mean, spread, gain = self.expected(belief, load)
        gap = residual - mean
        log_density, pull, precision = self.law.innovation(gap, spread, beyond, **self.law.own(self.values))
        news = Innovation(log_density, pull * observed, precision * observed)
        covariance = torch.addcmul(
            belief.covariance, gain[:, :, :, None], (gain * news.precision)[:, :, None], value=-1
        )
        return Visit(gap, spread, gain, news, Belief(torch.addcmul(belief.mean, gain, news.pull), covariance))

    def forward(self, residuals: Tensor, cells: Cells, when: When) -> Iterator[Visit]:
        """Each visit in turn, from the values less their signals."""
        belief, waits = self.prior, [None, *when.elapsed.diff(dim=0).unbind()]
        sides = [None] * len(waits) if cells.beyond is None else cells.beyond.split(1, 1)
        visits = zip(
            waits, self.loads(when).unbind(1), residuals.split(1, 2), cells.observed.split(1, 1), sides, strict=True
        )
        for wait, *seen in visits:
            visit = self.visit(belief if wait is None else self.carried(belief, wait), *seen)  # type: ignore[arg-type]
            belief = visit.after
            yield visit

    def backward(self, visits: list[Visit], when: When) -> list[Belief]:
        """What each visit and those after it say of the state at its time; and last, nothing.

        With L = I − precision h gainᵀ:  slope ← h pull + L slope,  and  curvature ← precision h hᵀ + L curvature Lᵀ.
        """
        nothing = Belief(*map(torch.zeros_like, self.prior))
        later, waits = [nothing], [0, *when.elapsed.diff(dim=0).flip(0).unbind()]
        for visit, load, wait in zip(visits[::-1], self.loads(when).unbind(1)[::-1], waits, strict=True):
            slope, curvature = self.carried(later[-1], wait, nothing.covariance)  # type: ignore[arg-type]
            _, pull, precision = visit.news
            slope = slope + load * (pull - precision * _dot(visit.gain, slope))
            bent = (curvature * visit.gain[:, :, None]).sum(3) * precision
            along = load * (precision * (1 + _dot(visit.gain, bent)))
            loads = load.expand_as(along)
            later.append(Belief(slope, curvature + _outer(loads, along - bent) - _outer(bent, loads)))
        return later[::-1]

    def smoothed(
        self, earlier: Belief, since: Tensor, later: Belief, until: Tensor, load: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and variance of d at a time `since` the visit of `earlier`, and `until` before that of `later`."""
        mean, spread, gain = self.expected(self.carried(earlier, since), load)
        slope, curvature = self.carried(later, until, later.covariance.new_zeros(()))
        return mean + _dot(gain, slope), (spread - _dot(gain, (curvature * gain[:, :, None]).sum(3))).clamp_min(0)

    @cached_property
    def _fading(self) -> Tensor:
        serial = tuple(-float(kind == SERIAL) for kind in self.deviations.kinds)
        return along_columns(serial, self.values["serial_range"]) / self.values["serial_range"]


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left[:, :, :, None] * right[:, :, None]


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)
