"""Competing Weibull events on the latent age."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.effects import SOURCES, TAU, XI
from leaspy_lib.parts.part import Curvature, Part, Score, combine, curvature_of_rows

LOG_NU, LOG_RHO = 0, 1  # columns of the table
LARGEST_LOG_HAZARD = 30.0
EXHAUSTED = 14.0  # a cumulative hazard that leaves fewer than one in a million
QUADRATURE_NODES = 22


class Unfolded(NamedTuple):
    """Effects recovered from sampling coordinates. All but `z` are shaped (R, M, N)."""

    z: Tensor
    log_jacobian: Tensor
    stretch: Tensor  # ∂u / ∂(folded u)
    shear: Tensor  # ∂u / ∂ξ
    by_stage: Tensor  # derivatives of the log Jacobian
    by_xi: Tensor


@dataclass(frozen=True)
class Weibull(Part):
    """H_l(t) = (r(t) / ν_l)^ρ_l exp(ζ_l·s + γ_l·x) for the latent time r(t) = e^ξ (t − τ) > 0, and 0 before.

    A row of the table is (ln ν_l, ln ρ_l, ζ_l, γ_l). A subject contributes S(exit) / S(entry), times h_l(exit) for
    an observed cause l.
    """

    margin: float  # latent time over which `unfold` bends

    def log_risk(self, sources: Tensor, covariates: Tensor) -> Tensor:
        """ζ·s + γ·x − ρ ln ν, shaped (R, L, M, N): ln H(t) is this plus ρ ln r(t)."""
        n_sources = sources.shape[1]
        fixed = self.table[..., 2 + n_sources :] @ covariates - (self.table[..., LOG_NU] * self.shape)[..., None]
        return combine(self.table[..., 2 : 2 + n_sources].to(sources.dtype), sources) + fixed[:, :, None].to(
            sources.dtype
        )

    @property
    def shape(self) -> Tensor:
        """ρ, (R, L)."""
        return self.table[..., LOG_RHO].exp()

    def incidence(self, log_risk: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Survival, then each cause's cumulative incidence, from one latent time to another: (V, 1 + L, M).

        For the first run, with `log_risk` (V, L, M) and latent times (V, 1, M). Survival is exact; quadrature only
        shares the rest among the causes, over the stretch where anyone is left.
        """
        shape = self.shape[0, :, None]
        start = start.clamp_min(0)
        end = end.maximum(start)
        before = (log_risk + shape * start.log()).exp()
        survival = (before - (log_risk + shape * end.log()).exp()).nan_to_num(-torch.inf).sum(1, keepdim=True).exp()
        if len(shape) == 1:
            return torch.cat([survival, 1 - survival], 1)
        end = end.minimum((((before + EXHAUSTED).log() - log_risk) / shape).exp().amin(1, keepdim=True))
        power = shape.min()  # in x = r^power every hazard is bounded, and cubing the nodes smooths the start
        low, high = start**power, end**power
        shares = torch.zeros_like(log_risk)
        for root, weight in zip(*leggauss(QUADRATURE_NODES), strict=True):
            node = (root + 1) / 2
            x = low.lerp(high, node**3).clamp_min(1e-300)
            cumulative = torch.addcmul(log_risk, shape / power, x.log()).exp_()
            alive = (before - cumulative).sum(1, keepdim=True).clamp_max(0).exp_()
            shares.addcmul_(cumulative, alive / x, value=weight * node**2)
        shares = (shares * shape).nan_to_num(0, 0) + 1e-300
        return torch.cat([survival, (1 - survival) * (shares / shares.sum(1, keepdim=True))], 1)

    def first_event(self, log_risk: Tensor, start: Tensor, exponential: Tensor) -> tuple[Tensor, Tensor]:
        """The latent time and cause (from 1) of the first event after `start`, from unit exponentials (N, L)."""
        shape = self.shape[0]
        log_target = (log_risk + shape * start.clamp_min(0).log()[:, None]).logaddexp(exponential.log())
        latent, cause = ((log_target - log_risk) / shape).exp().min(1)
        return latent, cause + 1

    def unfold(self, folded: Tensor, block: Block) -> Unfolded:
        """Map free coordinates onto the effects that allow the subject's event.

        An observed event needs r(exit) > 0. Writing r(exit) as a softplus removes that wall, at which the density
        need not vanish and Newton steps, control variates and Louis' identity would all fail.
        """
        had_event = block.cause > 0
        travel = folded[:, XI].exp() * block.at_risk[0].where(had_event, 0)
        depth = (folded[:, TAU] + travel) / self.margin
        log_jacobian = logsigmoid(depth) * had_event
        bend = -log_jacobian.expm1()
        z = folded.clone()
        z[:, TAU].sub_(log_jacobian, alpha=self.margin)
        return Unfolded(z, log_jacobian, 1 - bend, -bend * travel, bend / self.margin, bend * travel / self.margin)

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        return self._terms(z, block).log_density

    def score(self, z: Tensor, block: Block) -> Score:
        terms = self._terms(z, block)
        surplus = terms.observed - terms.exposure
        log_ratio = terms.latent.log()[:, None] - self.table[..., LOG_NU, None, None, None].to(z.dtype)
        by_shape = terms.observed * log_ratio[:, :, 0] - _span(terms.cumulative * log_ratio)
        by_table = self._by_table(z, block, -terms.shape * surplus, terms.observed + terms.shape * by_shape, surplus)
        return Score(terms.log_density, self._by_effect(z, block, terms), by_table)

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """The outer product of the log hazard's gradient, weighted by the mean of observed and expected events."""
        terms = self._terms(z, block)
        root = ((terms.observed + terms.exposure.clamp_min(0)) / 2).sqrt()
        latent = terms.latent[:, :1] + self.margin / 10
        by_stage = (terms.shape - 1) / latent
        by_xi = 1 + by_stage * z[:, :1].exp() * block.at_risk[0]
        by_sources = self.table[..., 2 : z.shape[1], None].expand(-1, -1, -1, z.shape[-1])
        by_effect = root * torch.cat([by_xi, by_stage, by_sources], 2)
        by_table = None
        if with_table:
            by_shape = 1 + terms.shape * (latent.log() - self.table[..., LOG_NU, None, None])
            by_table = self._by_table(z, block, -terms.shape * root, by_shape * root, root)[:, :, :, 0]
        return curvature_of_rows(self._by_effect(z, block, terms)[:, :, 0], by_effect, by_table)

    def _terms(self, z: Tensor, block: Block) -> "_Terms":
        shape = self.shape[..., None, None].to(z.dtype)
        latent = torch.addcmul(z[:, TAU, None], z[:, :1].exp(), block.at_risk)
        started, latent = latent > 0, latent.clamp_min(1e-6 * self.margin)
        log_latent = latent.log()
        log_cumulative = torch.addcmul(
            self.log_risk(z[:, SOURCES], block.covariates)[:, :, None], shape[..., None], log_latent[:, None]
        )
        cumulative = log_cumulative.clamp(-60, LARGEST_LOG_HAZARD).exp() * started[:, None]
        causes = torch.arange(1, self.table.shape[1] + 1, device=z.device)
        observed = (block.cause == causes[:, None, None]).to(z.dtype)
        log_hazard = log_cumulative[:, :, 0] + (z[:, :1] - log_latent[:, :1]) + shape.log()
        exposure = _span(cumulative)
        return _Terms((observed * log_hazard - exposure).sum(1), shape, latent, cumulative, exposure, observed)

    def _by_effect(self, z: Tensor, block: Block, terms: "_Terms") -> Tensor:
        events = terms.observed.sum(0)
        pressure = (terms.cumulative * terms.shape[..., None]).sum(1)  # (R, 2, M, N)
        pressure[:, 0] -= (terms.observed * (terms.shape - 1)).sum(1)
        by_latent = pressure / terms.latent
        by_xi = events - z[:, XI].exp() * _span(by_latent * block.at_risk)
        shifts = self.table[..., 2 : z.shape[1]].mT.to(z.dtype)
        by_sources = combine(shifts, terms.observed - terms.exposure)
        return torch.cat([by_xi[:, None], -_span(by_latent)[:, None], by_sources], 1)

    def _by_table(self, z: Tensor, block: Block, by_scale: Tensor, by_shape: Tensor, by_risk: Tensor) -> Tensor:
        covariates = block.covariates[:, None].to(z.dtype).expand(len(z), -1, *z.shape[2:])
        features = pad(torch.cat([z[:, SOURCES], covariates], 1), (0, 0, 0, 0, 2, 0))
        by_table = by_risk[:, :, None] * features[:, None]
        by_table[:, :, LOG_NU], by_table[:, :, LOG_RHO] = by_scale, by_shape
        return by_table


class _Terms(NamedTuple):
    log_density: Tensor  # (R, M, N)
    shape: Tensor  # (R, L, 1, 1)
    latent: Tensor  # (R, 2, M, N) at exit and entry
    cumulative: Tensor  # (R, L, 2, M, N)
    exposure: Tensor  # (R, L, M, N)
    observed: Tensor  # (L, 1, N)


def _span(ends: Tensor) -> Tensor:
    """The value at exit less the value at entry."""
    return ends[..., 0, :, :] - ends[..., 1, :, :]
