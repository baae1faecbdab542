"""Laws of the random effects (ξ, τ, s): one normal law, or a mixture of them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.noise import HALF_LOG_2PI
from leaspy_lib.parts.part import Curvature, Part, Score, block_diagonal, curvature_of_rows

XI, TAU, SOURCES = 0, 1, slice(2, None)  # rows of z and of the table; z has the stage u in the place of τ
MEAN, LOG_STD, SLOPES = 0, 1, slice(2, None)  # columns of the table


@dataclass(frozen=True)
class Normal(Part):
    """Independent normal effects, whose means are linear in the covariates. A row is (mean, ln std, slopes)."""

    @property
    def tables(self) -> Tensor:
        """(R, C, D, W): one table for each cluster."""
        return self.table[:, None]

    @property
    def log_weights(self) -> Tensor:
        return self.table.new_zeros(len(self.table), 1)

    @property
    def pooled(self) -> "Normal":
        return self

    def means(self, covariates: Tensor) -> Tensor:
        """(R, D, N)."""
        means = self.table[..., :1]
        return (
            means + self.table[..., SLOPES] @ covariates
            if len(covariates)
            else means.expand(-1, -1, covariates.shape[1])
        )

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        return self._log_density(self._residuals(z, block)[0].square_())

    def score(self, z: Tensor, block: Block) -> Score:
        residual, scale, lead, slowness = self._residuals(z, block)
        squares, by_mean = residual.square(), residual * scale
        by_slopes = by_mean[:, :, None] * block.covariates[:, None].to(z.dtype)
        by_table = torch.cat([by_mean[:, :, None], squares[:, :, None] - 1, by_slopes], 2)
        return Score(self._log_density(squares), _by_effect(by_mean, lead, slowness), by_table)

    def curvature(self, z: Tensor, block: Block, with_table: bool, share: Tensor | None = None) -> Curvature:
        """A subject counts for its `share` (R, 1, 1, N), if that is given."""
        residual, scale, lead, slowness = self._residuals(z, block)
        if share is not None:
            residual, scale = residual * share.sqrt(), scale * share.sqrt()
        gradient = _by_effect(residual * scale, lead, slowness)[:, :, 0]
        by_effect = scale.expand_as(residual)[:, :, 0].mT.diag_embed().permute(0, 2, 3, 1).contiguous()
        by_effect[:, TAU, :2] = scale[:, TAU] * torch.cat([lead, -slowness], 1)
        by_table = (
            -torch.cat([scale.expand_as(residual), residual, scale * block.covariates], 2) if with_table else None
        )
        return curvature_of_rows(gradient, by_effect, by_table)

    def _residuals(self, z: Tensor, block: Block) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The standardised effects, 1 / std, anchor − τ, and e^−ξ."""
        means = self.means(block.covariates).clone()
        means[:, TAU] -= block.anchor  # in float64: ages are large, their differences are not
        means = means.to(z.dtype)[:, :, None]
        scale = (-self.table[..., LOG_STD, None, None]).exp().to(z.dtype)
        slowness = (-z[:, XI]).exp()
        lead = z[:, TAU] * slowness
        centred = z - means
        centred[:, TAU] = -lead - means[:, TAU]
        return centred.mul_(scale), scale, lead, slowness

    def _log_density(self, squares: Tensor) -> Tensor:
        constant = (-HALF_LOG_2PI - self.table[..., LOG_STD, None, None]).sum(1)
        return torch.add(constant.to(squares.dtype), squares.sum(1), alpha=-0.5)


def _by_effect(by_mean: Tensor, lead: Tensor, slowness: Tensor) -> Tensor:
    """The gradient in z, through τ = anchor − u e^−ξ."""
    gradient = -by_mean
    gradient[:, XI].addcmul_(gradient[:, TAU], lead)
    gradient[:, TAU] = by_mean[:, TAU] * slowness
    return gradient


@dataclass(frozen=True)
class Mixture(Part):
    """One cluster label for each subject, shared by all effects.

    The table's single row holds, for each cluster, a `Normal` table and then the cluster's log weight.
    """

    n_clusters: int
    n_effects: int

    @classmethod
    def of(cls, tables: Tensor, log_weights: Tensor) -> "Mixture":
        return cls(torch.cat([tables.flatten(2), log_weights[..., None]], 2).flatten(1)[:, None], *tables.shape[1:3])

    @property
    def tables(self) -> Tensor:
        return self._clusters[..., :-1].unflatten(2, (self.n_effects, -1))

    @property
    def log_weights(self) -> Tensor:
        return self._clusters[..., -1]

    @cached_property
    def pooled(self) -> Normal:
        """The normal law with the same means and variances. Proposals built on it reach every cluster."""
        weights = self.log_weights.exp()[..., None]
        table = (weights[..., None] * self.tables).sum(1)
        spread = (self.tables[..., MEAN] - table[:, None, :, MEAN]).square() + (2 * self.tables[..., LOG_STD]).exp()
        table[..., LOG_STD] = (weights * spread).sum(1).log() / 2
        return Normal(table)

    def by_cluster(self, z: Tensor, block: Block) -> Tensor:
        """The joint log density of each label and the effects, (R, C, M, N)."""
        return self._weighted(self._normals.log_density(z.repeat_interleave(self.n_clusters, 0), block))

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        return self.by_cluster(z, block).logsumexp(1)

    def score(self, z: Tensor, block: Block) -> Score:
        each = self._normals.score(z.repeat_interleave(self.n_clusters, 0), block)
        joint = self._weighted(each.log_density)
        share = joint.softmax(1)[:, :, None]
        by_effect = (share * each.by_effect.unflatten(0, joint.shape[:2])).sum(1)
        by_tables = share * each.by_table.flatten(1, 2).unflatten(0, joint.shape[:2])
        return Score(joint.logsumexp(1), by_effect, torch.cat([by_tables, share], 2).flatten(1, 2)[:, None])

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """As if each subject were known to belong to the clusters in the shares that it has at `z`."""
        share = self.by_cluster(z, block).softmax(1)
        each = self._normals.curvature(
            z.repeat_interleave(self.n_clusters, 0), block, True, share.flatten(0, 1)[:, None]
        )
        by_effect, precision, cross, own = (value.unflatten(0, share.shape[:2]) for value in each)  # type: ignore[union-attr]
        own = pad(block_diagonal(own), (0, 1, 0, 1))
        own[..., -1, -1] = share.sum((2, 3))
        cross = pad(cross.flatten(2, 3), (0, 0, 0, 0, 0, 1)).flatten(1, 2)
        return Curvature(by_effect.sum(1), precision.sum(1), cross[:, None], block_diagonal(own)[:, None])

    @property
    def _clusters(self) -> Tensor:
        return self.table[:, 0].unflatten(1, (self.n_clusters, -1))

    @cached_property
    def _normals(self) -> Normal:
        return Normal(self.tables.flatten(0, 1))

    def _weighted(self, log_densities: Tensor) -> Tensor:
        log_weights = self.log_weights[..., None, None].to(log_densities.dtype)
        return log_densities.unflatten(0, (-1, self.n_clusters)) + log_weights


def effects_law(tables: Tensor, log_weights: Tensor) -> Normal | Mixture:
    return Normal(tables[:, 0]) if tables.shape[1] == 1 else Mixture.of(tables, log_weights)
