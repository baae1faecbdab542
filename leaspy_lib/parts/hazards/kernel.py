"""Hand-written derivatives for Leaspy's events."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import XI, When
from leaspy_lib.parts.factor import Curvature, Score, combine, gauss_newton
from leaspy_lib.parts.hazards.hazard import Events
from leaspy_lib.parts.hazards.latent import LatentWeibull
from leaspy_lib.parts.parameter import Values


class _Terms(NamedTuple):
    """Where there are two times, they are the exit and the entry."""

    log_density: Tensor  # (R, M, N)
    shape: Tensor  # (R, L, 1, 1, 1)
    latent: Tensor  # (R, 1, 2, M, N)
    cumulative: Tensor  # (R, L, 2, M, N)
    exposed: Tensor  # (R, L, 1, M, N)
    observed: Tensor  # (L, 1, 1, N)


@dataclass(frozen=True, eq=False)
class WeibullEvents(Events):
    """With exact event times and no treatment, each cause is a separate term: δ ln h(exit) − H(exit) + H(entry)."""

    hazard: LatentWeibull

    def is_tuned(self, block: Block) -> bool:
        return block.free_until is None

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        if z.requires_grad or not self.is_tuned(block):
            return super().log_density(z, block)
        return self._evaluate(z, block).log_density

    def score(self, z: Tensor, block: Block) -> Score:
        if not self.is_tuned(block):
            return super().score(z, block)
        terms = self._evaluate(z, block)
        log_ratio = terms.latent.log() - self.values["nu"].log().to(z.dtype)
        by_shape = terms.observed * (log_ratio[:, :, :1] + 1 / terms.shape) - _span(terms.cumulative * log_ratio)
        by_name = self._by_name(terms.observed - terms.exposed, by_shape, z, block)
        return Score(terms.log_density, self._by_effect(z, block, terms), by_name)

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """The outer product of the log hazard's gradient, weighted by the mean of observed and expected events."""
        if not self.is_tuned(block):
            return super().curvature(z, block, with_table)
        terms = self._evaluate(z, block)
        root = ((terms.observed + terms.exposed.clamp_min(0)) / 2).sqrt()
        latent = terms.latent[:, :, :1] + self.hazard.margin / 10
        by_stage = (terms.shape - 1) / latent
        by_xi = 1 + by_stage * z[:, XI, None, None].exp() * block.at_risk[0]
        by_sources = self.values["zeta"].expand(-1, -1, -1, -1, z.shape[-1])
        by_effect = root * _for_all_effects(torch.cat([by_xi, by_stage, by_sources], 2), z)
        by_table = None
        if with_table:
            by_shape = 1 / terms.shape + (latent / self.values["nu"]).log()
            by_table = self.packing.table(self._by_name(root, by_shape * root, z, block))
        return gauss_newton(self._by_effect(z, block, terms)[:, :, 0], by_effect, by_table)

    def _evaluate(self, z: Tensor, block: Block) -> _Terms:
        cumulative, log_cumulative, latent = self.hazard.cumulative(self.values, z, When(block.subjects, block.at_risk))
        shape, observed, exposed = self.values["rho"].to(z.dtype), self.observed(block.cause, z), _span(cumulative)
        log_hazard = log_cumulative[:, :, :1] + (z[:, XI, None, None] - latent[:, :, :1].log()) + shape.log()
        return _Terms((observed * log_hazard - exposed).sum((1, 2)), shape, latent, cumulative, exposed, observed)

    def _by_effect(self, z: Tensor, block: Block, terms: _Terms) -> Tensor:
        """Through the latent times r = u + e^ξ (t − anchor), in whose logarithm the slope is minus `pressure`."""
        pressure = (terms.cumulative * terms.shape).sum(1)  # (R, 2, M, N)
        pressure[:, :1] -= (terms.observed * (terms.shape - 1)).sum(1)
        by_latent = pressure / terms.latent[:, 0]
        by_xi = terms.observed.sum(0) - z[:, XI, None].exp() * _span(by_latent * block.at_risk)
        by_sources = combine(self.values["zeta"][..., 0, 0].mT.to(z.dtype), (terms.observed - terms.exposed)[:, :, 0])
        return _for_all_effects(torch.cat([by_xi, -_span(by_latent), by_sources], 1), z)

    def _by_name(self, by_risk: Tensor, by_shape: Tensor, z: Tensor, block: Block) -> Values:
        """From the derivatives in the log risk and in ρ."""
        by_scale = by_risk * (-self.values["rho"] / self.values["nu"]).to(z.dtype)
        named = {"nu": by_scale, "rho": by_shape, "zeta": by_risk * z[:, None, self.hazard.source_rows]}
        if "hazard_effects" in self.values:
            named["hazard_effects"] = by_risk * block.subjects.covariates.to(z.dtype)
        return named


def _for_all_effects(leading: Tensor, z: Tensor) -> Tensor:
    others = z.shape[1] - leading.shape[-3]
    return pad(leading, (0, 0, 0, 0, 0, others)) if others else leading


def _span(ends: Tensor) -> Tensor:
    """The value at exit less the value at entry."""
    return ends[..., :1, :, :] - ends[..., 1:, :, :]
