"""Leaspy's hazard: a Weibull law on the latent age."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor
from torch.nn.functional import logsigmoid

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import STAGE, XI, When, latent_time, time_of
from leaspy_lib.parts.constraints import POSITIVE, REAL, limited
from leaspy_lib.parts.curves.treatment import Treatment
from leaspy_lib.parts.hazards.hazard import LARGEST_LOG_HAZARD, Exposure, Hazard, Visits
from leaspy_lib.parts.noise.law import first_draw
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Glance
from leaspy_lib.parts.splines import weighted_sum

# With very few events the likelihood can rise for ever towards a hazard that is a wall, which no sampler can follow.
SHAPES, SHIFTS = limited(math.log(25), POSITIVE), limited(5, REAL)
START_SHAPE = 2.0
MARGIN = 0.15  # the latent time over which `unfold` bends, in units of the time scale
EXHAUSTED = 14.0  # a cumulative hazard that leaves fewer than one in a million
QUADRATURE_NODES = 22


@dataclass(frozen=True)
class Unfolded:
    """Effects recovered from sampling coordinates. All but `z` are shaped (R, M, N)."""

    z: Tensor
    log_jacobian: Tensor  # ln ∂u / ∂(folded u)
    travel: Tensor  # r(exit) − u
    margin: float

    @cached_property
    def slopes(self) -> tuple[Tensor, Tensor]:
        """∂u / ∂ξ, and 1 − ∂u / ∂(folded u)."""
        bend = self.log_jacobian.expm1().neg_()
        return -bend * self.travel, bend

    def pull_back(self, by_effect: Tensor) -> Tensor:
        """Derivatives (R, D, M, N) in z, as derivatives in the folded coordinates. Works in place."""
        shear, bend = self.slopes
        by_effect[:, XI].addcmul_(by_effect[:, STAGE], shear)
        by_effect[:, STAGE].addcmul_(by_effect[:, STAGE].clone(), bend, value=-1)
        return by_effect

    def jacobian_gradient(self) -> Tensor:
        """Of `log_jacobian` in ξ and the folded u, (R, 2, M, N)."""
        shear, bend = self.slopes
        return torch.stack([-shear, bend], 1) / self.margin


@dataclass(frozen=True, eq=False)
class LatentWeibull(Hazard):
    """H_l(t) = (r(t) / ν_l)^ρ_l exp(ζ_l·s + γ_l·x) for the latent time r(t) > 0, and 0 before."""

    sources: Axis
    source_rows: slice
    time_scale: float
    treatment: Treatment | None

    @property
    def margin(self) -> float:
        return MARGIN * self.time_scale

    @property
    def uses(self) -> list[str]:
        return self.names + ["treated_speed"] * (self.treatment is not None)

    def parameters(self) -> list[Parameter]:
        causes, shift = self.causes, "Log hazard ratio of a source for an event"
        return [
            Parameter("nu", "Weibull scale of the event, in disease time", POSITIVE, rows=causes),
            Parameter("rho", "Weibull shape of the event", SHAPES, START_SHAPE, rows=causes),
            Parameter("zeta", shift, SHIFTS, rows=causes, columns=self.sources, absent="inside", transposed=True),
            *self.covariate_effects(),
        ]

    def guess(self, values: Values, glance: Glance) -> Values:
        """Slide the reference age back until it precedes nearly all events, and match the number of events."""
        cohort, onsets = glance.cohort, glance.onsets
        latent = (cohort.exit - onsets)[cohort.cause > 0]
        slide = max(0.3 * self.time_scale - np.quantile(latent, 0.05), 0) if len(latent) else 0.0
        at_exit, at_entry = (
            (np.stack([cohort.exit, cohort.at_risk_from]) - onsets + slide).clip(min=0) ** START_SHAPE
        ).sum(1)
        counts = np.bincount(cohort.cause, minlength=self.causes.size + 1)[1:, None] + 0.5
        scale = ((at_exit - at_entry + self.time_scale**START_SHAPE) / counts) ** (1 / START_SHAPE)
        return {
            "offset": values["offset"] - slide * values["rate"],
            "tau_mean": values["tau_mean"] - slide,
            "nu": torch.from_numpy(scale).expand_as(values["nu"]),
        }

    def recentred(self, values: Values, xi: Tensor, sources: Tensor) -> Values:
        return {"nu": values["nu"] * (-xi - values["zeta"] @ sources.mT / values["rho"]).exp()}

    def log_risk(self, values: Values, z: Tensor, when: When) -> Tensor:
        """ζ·s + γ·x − ρ ln ν: ln H(t) is this plus ρ ln r(t)."""
        fixed = (self.covariate_risk(values, when) - values["rho"] * values["nu"].log()).to(z.dtype)
        return weighted_sum(values["zeta"].to(z.dtype), z[:, None, self.source_rows, None], fixed)

    def cumulative(self, values: Values, z: Tensor, when: When) -> tuple[Tensor, Tensor, Tensor]:
        """H, ln H, and the latent time, which is kept above 0 for the last two."""
        latent = latent_time(z, self._timed(values, when))
        started, latent = latent > 0, latent.clamp_min(1e-6 * self.margin)
        log_cumulative = torch.addcmul(self.log_risk(values, z, when), values["rho"].to(z.dtype), latent.log())
        return log_cumulative.clamp(-60, LARGEST_LOG_HAZARD).exp() * started, log_cumulative, latent

    def accumulated(self, values: Values, z: Tensor, when: When, edges: Tensor) -> Tensor:
        return self.cumulative(values, z, when.at(edges))[0].diff(dim=2)

    def exposure(self, values: Values, z: Tensor, history: When, span: Tensor, observed: Tensor) -> Exposure:
        """h = dH/dt = H ρ / r × dr/dt. Its row is a smoothed ln h, weighted by the mean of observed and expected
        events."""
        cumulative, log_cumulative, latent = self.cumulative(values, z, history.at(span))
        exposed, log_cumulative, latent = -cumulative.diff(dim=2), log_cumulative[:, :, :1], latent[:, :, :1]
        log_speed, at_exit = z[:, XI, None, None], self._timed(values, history.at(span[:1]))
        if at_exit.pace is not None:
            log_speed = log_speed + at_exit.pace.clamp_min(1e-30).log() * (at_exit.treated_for > 0)
        shape = values["rho"].to(z.dtype)
        log_hazard = log_cumulative + (log_speed - latent.log()) + shape.log()
        smoothed = log_hazard + (shape - 1) * (self.margin / 10 / latent).log1p()
        return Exposure(exposed, log_hazard, smoothed * first_draw((observed + exposed.clamp_min(0)) / 2).sqrt())

    def incidence(self, values: Values, z: Tensor, when: When, start: Tensor, end: Tensor) -> Tensor:
        """Survival is exact; quadrature only shares the rest among the causes, for as long as anyone is left."""
        shape, log_risk, when = values["rho"], self.log_risk(values, z, when), self._timed(values, when)
        start = latent_time(z, when.at(start)).clamp_min(0)
        end = latent_time(z, when.at(end)).maximum(start)
        before = (log_risk + shape * start.log()).exp()
        survival = (before - (log_risk + shape * end.log()).exp()).nan_to_num(-torch.inf).sum(1, keepdim=True).exp()
        if self.causes.size == 1:
            return torch.cat([survival, 1 - survival], 1)[:, :, 0]
        end = end.minimum((((before + EXHAUSTED).log() - log_risk) / shape).exp().amin(1, keepdim=True))
        power = shape.min()  # in x = r^power every hazard is bounded, and cubing the nodes smooths the start
        low, high = start**power, end**power
        shares = torch.zeros_like(before)
        for root, weight in zip(*leggauss(QUADRATURE_NODES), strict=True):
            node = (root + 1) / 2
            x = low.lerp(high, node**3).clamp_min(1e-300)
            cumulative = torch.addcmul(log_risk, shape / power, x.log()).exp_()
            alive = (before - cumulative).sum(1, keepdim=True).clamp_max(0).exp_()
            shares.addcmul_(cumulative, alive / x, value=weight * node**2)
        shares = (shares * shape).nan_to_num(0, 0) + 1e-300
        return torch.cat([survival, (1 - survival) * (shares / shares.sum(1, keepdim=True))], 1)[:, :, 0]

    def first_event(self, values: Values, z: Tensor, visits: Visits, delayed: bool, exponential: Tensor) -> Tensor:
        when = self._timed(values, visits.when.take(torch.from_numpy(visits.starts[:-1]).to(z.device)))
        shape, log_risk = values["rho"], self.log_risk(values, z, when)
        start = latent_time(z, when).clamp_min(0) * delayed
        log_target = (log_risk + shape * start.log()).logaddexp(exponential.log()[:, None, None])
        return time_of(((log_target - log_risk) / shape).exp(), z, when)[0, :, 0, 0]

    def unfold(self, folded: Tensor, block: Block) -> Unfolded:
        """Map free coordinates onto the effects that allow the subject's event.

        An observed event needs r(exit) > 0. Writing r(exit) as a softplus removes that wall, at which the density
        need not vanish and Newton steps, control variates and Louis' identity would all fail.
        """
        had_event = block.cause > 0
        travel = folded[:, XI].exp() * block.at_risk[0].where(had_event, 0)
        depth = (folded[:, STAGE] + travel) / self.margin
        log_jacobian = logsigmoid(depth) * had_event
        z = folded.clone()
        z[:, STAGE].sub_(log_jacobian, alpha=self.margin)
        return Unfolded(z, log_jacobian, travel, self.margin)

    def _timed(self, values: Values, when: When) -> When:
        """At the outcomes' common pace, or at the geometric mean of theirs."""
        if self.treatment is None:
            return when
        return self.treatment.timed({"treated_speed": values["treated_speed"].log().mean(1, keepdim=True).exp()}, when)
