"""The Kalman recursion that integrates deviations out, in time linear in the visits.

The state holds the A kinds of deviation, and a visit sees d = hᵀ state. With normal noise the result is exact, and the
covariances are the same for all draws. After a censored or Student value the state is not quite normal, and goes on as
the normal law with its mean and covariance. That law forgets the limit, which a later exact value could then contradict
for free: so exact values are taken first, going forwards, and censored ones on the way back.
"""

from dataclasses import dataclass, replace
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
    news: Innovation  # 0 if the value is missing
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

    def visit(self, belief: Belief, load: Tensor, residual: Tensor, exact: Tensor) -> Visit:
        """Of a value less its signal, if it is `exact`."""
        mean, spread, gain = self.expected(belief, load)
        news = self._innovation(residual - mean, spread, None, exact)
        return Visit(residual - mean, spread, gain, news, _informed(belief, gain, news))

    def exact_visits(self, residuals: Tensor, exact: Tensor, when: When) -> list[Visit]:
        """Each exact value given the earlier ones. Their densities, and the `log_tails`, multiply to the likelihood."""
        belief, visits = self.prior, []
        steps = zip(self._steps(when), residuals.split(1, 2), exact.split(1, 1), strict=True)
        for (wait, load), residual, exact in steps:
            visits.append(self.visit(belief if wait is None else self.carried(belief, wait), load, residual, exact))
            belief = visits[-1].after
        return visits

    def log_tails(self, residuals: Tensor, cells: Cells, when: When) -> Tensor:
        """Of the censored values given the exact ones, (R, K, M, n). Only the series that have any are gone through."""
        assert cells.censored_series and cells.beyond is not None
        (outcome, subject), (runs, n_outcomes, _, draws, size) = cells.censored_series, residuals.shape

        def theirs(each: Tensor) -> Tensor:
            """As the subjects of a single outcome."""
            return (
                each.expand(-1, -1, -1, -1, size)[:, outcome, :, :, subject].permute(1, 2, 3, 0)[:, None].contiguous()
            )

        names, when = [*self.deviations.names, *self.law.names], when.take(subject)
        few = replace(self, values={name: theirs(self.values[name]) for name in names})
        exact, beyond = (theirs(each[None])[0] for each in (cells.exact, cells.beyond))
        taken = few._with_censored(few.exact_visits(theirs(residuals), exact, when), beyond, when)
        tails = sum(visit.news.log_density * side.abs() for visit, side in zip(taken, beyond.split(1, 1), strict=True))
        placed = residuals.new_zeros(n_outcomes, size, runs, draws)
        return placed.index_put((outcome, subject), tails[:, 0, 0].permute(2, 0, 1)).permute(2, 0, 3, 1)  # type: ignore[index]

    def forward(self, residuals: Tensor, cells: Cells, when: When) -> list[Visit]:
        """Each visit given all earlier ones. A censored value stands in as the normal value that says as much."""
        belief, visits, taken = self.prior, [], self.exact_visits(residuals, cells.exact, when)
        if cells.beyond is None:
            return taken
        taken = self._with_censored(taken, cells.beyond, when)
        for (wait, load), residual, first in zip(self._steps(when), residuals.split(1, 2), taken, strict=True):
            belief = belief if wait is None else self.carried(belief, wait)
            mean, spread, gain = self.expected(belief, load)
            gap, (log_density, pull, precision) = residual - mean, first.news
            dilution = (1 + precision * (spread - first.spread)).clamp_min(1e-6)
            news = Innovation(log_density, (pull + precision * (gap - first.gap)) / dilution, precision / dilution)
            belief = _informed(belief, gain, news)
            visits.append(Visit(gap, spread, gain, news, belief))
        return visits

    def backward(self, visits: list[Visit], when: When) -> list[Belief]:
        """What each visit and those after it say of the state at its time; and last, nothing."""
        later = [here := self._nothing]
        for visit, (wait, load) in zip(visits[::-1], self._steps(when)[::-1], strict=True):
            later.append(_joined(here, visit, load, _times(here.covariance, visit.gain)))
            here = later[-1] if wait is None else self.carried(later[-1], wait, self._nothing.covariance)
        return later[::-1]

    def smoothed(
        self, earlier: Belief, since: Tensor, later: Belief, until: Tensor, load: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and variance of d at a time `since` the visit of `earlier`, and `until` before that of `later`."""
        mean, spread, gain = self.expected(self.carried(earlier, since), load)
        slope, curvature = self.carried(later, until, later.covariance.new_zeros(()))
        return mean + _dot(gain, slope), (spread - _dot(gain, _times(curvature, gain))).clamp_min(0)

    def _with_censored(self, visits: list[Visit], beyond: Tensor, when: When) -> list[Visit]:
        """A backward pass that takes each censored value given all exact ones, and the later censored ones.

        With u = h − curvature gain:  slope ← slope + u pull,  and  curvature ← curvature + precision u uᵀ.
        """
        here, taken = self._nothing, []
        for visit, side, (wait, load) in [*zip(visits, beyond.split(1, 1), self._steps(when), strict=True)][::-1]:
            bent, censored = _times(here.covariance, visit.gain), side.abs()
            gap = torch.addcmul(visit.gap, censored, _dot(visit.gain, here.mean), value=-1)
            spread = torch.addcmul(visit.spread, censored, _dot(visit.gain, bent), value=-1).clamp_min(0)
            log_tail, pull, precision = self._innovation(gap, spread, side, censored)
            u, precision = load - bent, precision.clamp_min(0)
            slope, curvature = _joined(here, visit, load, bent)
            here = Belief(torch.addcmul(slope, u, pull), curvature + _outer(u, u * precision))
            here = here if wait is None else self.carried(here, wait, self._nothing.covariance)
            news = Innovation(*map(torch.add, visit.news, (log_tail, pull, precision)))
            taken.append(visit._replace(gap=gap, spread=spread, news=news))
        return taken[::-1]

    def _innovation(self, gap: Tensor, spread: Tensor, beyond: Tensor | None, counts: Tensor) -> Innovation:
        return Innovation(
            *(each * counts for each in self.law.innovation(gap, spread, beyond, **self.law.own(self.values)))
        )

    def _steps(self, when: When) -> list[tuple[Tensor | None, Tensor]]:
        """For each visit, the wait since the one before, and h."""
        return list(zip([None, *when.elapsed.diff(dim=0).unbind()], self.loads(when).unbind(1), strict=True))

    @cached_property
    def _nothing(self) -> Belief:
        return Belief(*map(torch.zeros_like, self.prior))

    @cached_property
    def _fading(self) -> Tensor:
        serial = tuple(-float(kind == SERIAL) for kind in self.deviations.kinds)
        return along_columns(serial, self.values["serial_range"]) / self.values["serial_range"]


def _informed(belief: Belief, gain: Tensor, news: Innovation) -> Belief:
    covariance = torch.addcmul(belief.covariance, gain[:, :, :, None], (gain * news.precision)[:, :, None], value=-1)
    return Belief(torch.addcmul(belief.mean, gain, news.pull), covariance)


def _joined(later: Belief, visit: Visit, load: Tensor, bent: Tensor) -> Belief:
    """What a visit and the `later` ones say together, where `bent` is their curvature times its gain.

    With L = I − precision h gainᵀ:  slope ← h pull + L slope,  and  curvature ← precision h hᵀ + L curvature Lᵀ.
    """
    (slope, curvature), (_, pull, precision) = later, visit.news
    slope, bent = slope + load * (pull - precision * _dot(visit.gain, slope)), bent * precision
    along = load * (precision * (1 + _dot(visit.gain, bent)))
    loads = load.expand_as(along)
    return Belief(slope, curvature + _outer(loads, along - bent) - _outer(bent, loads))


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[:, :, None]).sum(3)


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left[:, :, :, None] * right[:, :, None]


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)
