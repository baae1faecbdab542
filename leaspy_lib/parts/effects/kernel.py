"""Hand-written derivatives for Leaspy's law of the effects: independent normals, in one or more clusters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import STAGE, TAU, XI
from leaspy_lib.parts.effects.density import Effects, Residuals
from leaspy_lib.parts.effects.law import EffectsLaw
from leaspy_lib.parts.factor import Curvature, Score
from leaspy_lib.parts.parameter import Values


def suits(law: EffectsLaw) -> bool:
    return law.clocked and not law.correlated and "cluster_effects" not in law.names


@dataclass(frozen=True, eq=False)
class IndependentEffects(Effects):
    """Each residual is e = (effect − mean) / std, and a cluster counts for its share of the subject."""

    def is_tuned(self, block: Block) -> bool:
        return True

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        joint = self.by_cluster(self.residuals(z, block.subjects).standard.square(), block.subjects)
        return joint.logsumexp(1) if self.is_mixed else joint[:, 0]

    def score(self, z: Tensor, block: Block) -> Score:
        residuals, scale = self.residuals(z, block.subjects), self.normals.scale.to(z.dtype)
        squares = residuals.standard.square()
        joint = self.by_cluster(squares, block.subjects)
        log_density, share = joint[:, 0], None
        if self.is_mixed:
            log_density, share = joint.logsumexp(1), joint.softmax(1)[:, :, None]
            scale = scale * share
        by_mean, by_std = residuals.standard * scale, (squares[:, :, :2] - 1) * scale[:, :, :2]
        return Score(
            log_density, _in_effects(_over_clusters(by_mean), residuals), self._by_name(by_mean, by_std, share, block)
        )

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """Gauss–Newton's, with one row for each residual, and one for each cluster's log weight."""
        residuals, scale = self.residuals(z, block.subjects), self.normals.scale
        e, size, share = residuals.standard, z.shape[1], None
        weight = scale.square()
        if self.is_mixed:
            share = self.by_cluster(e.square(), block.subjects).softmax(1)[:, :, None]
            weight = weight * share

        # How z moves (ξ, τ, s), for τ = anchor − u e^−ξ: (R, D, D, N).
        moves = torch.eye(size, dtype=z.dtype, device=z.device)[..., None].repeat(len(z), 1, 1, z.shape[-1])
        moves[:, TAU, XI], moves[:, TAU, STAGE] = residuals.lead[:, 0], -residuals.slowness[:, 0]
        mean_effect = -weight * moves[:, None]  # the curvature between each mean and z
        both = _in_effects(_over_clusters(torch.cat([e * weight / scale, mean_effect], 3)), residuals)
        gradient, precision = both[:, :, 0], both[:, :, 1:]
        if not with_table:
            return Curvature(gradient, precision)

        no_weight = None if share is None else torch.zeros_like(mean_effect[:, :, :1])
        cross = self.packing.table(self._by_name(mean_effect, (mean_effect * e)[:, :, :2], no_weight, block))

        def own() -> Tensor:
            clusters = e.shape[1]
            rows = torch.eye(clusters * (size + 1), dtype=z.dtype, device=z.device).view(clusters, size + 1, -1, 1)
            by_mean = weight.sqrt().expand_as(e) * rows[:, :size]
            by_weight = None if share is None else share.sqrt() * rows[:, size:]
            slopes = self.packing.table(self._by_name(by_mean, (by_mean * e)[:, :, :2], by_weight, block)).flatten(3)
            return slopes @ slopes.mT

        return Curvature(gradient, precision, cross, own)

    def _by_name(self, by_mean: Tensor, by_std: Tensor, by_log_weight: Tensor | None, block: Block) -> Values:
        """From derivatives (R, C, D, ·, N) in each cluster's means and spreads, to those in the parameters."""
        sources = self.law.source_rows
        named = {
            f"{effect}_{moment}": each[:, :, row, None]
            for effect, row in (("xi", XI), ("tau", TAU))
            for moment, each in (("mean", by_mean), ("std", by_std))
        }
        if by_log_weight is not None:
            named |= {
                "sources_mean": by_mean[:, :, sources],
                "probs": by_log_weight / self.values["probs"].to(by_mean.dtype),
            }
        for name, rows in self.law.slope_rows.items():
            named[name] = _over_clusters(by_mean[:, :, rows])[:, :, None] * block.subjects.covariates.to(by_mean.dtype)
        return named


def _over_clusters(each: Tensor) -> Tensor:
    return each.sum(1) if each.shape[1] > 1 else each[:, 0]


def _in_effects(by_mean: Tensor, residuals: Residuals) -> Tensor:
    """From derivatives (R, D, ·, N) in the means to those in z, through τ = anchor − u e^−ξ."""
    by_effect = -by_mean
    by_effect[:, XI].addcmul_(by_effect[:, TAU], residuals.lead)
    by_effect[:, STAGE] = by_mean[:, TAU] * residuals.slowness
    return by_effect
