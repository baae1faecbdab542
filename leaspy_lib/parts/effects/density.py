"""The density and the sampler of the random effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import STAGE, TAU, XI, Subjects
from leaspy_lib.parts.effects.law import EffectsLaw
from leaspy_lib.parts.factor import Factor, Terms
from leaspy_lib.parts.noise.normal import HALF_LOG_2PI


class Normals(NamedTuple):
    """Each cluster's law for a subject with no covariates."""

    centre: Tensor  # (R, C, D, ·, ·)
    scale: Tensor  # (R, C, D, ·, ·) one over the standard deviation
    log_height: Tensor  # (R, C, ·, ·) the log density at the centre


class Residuals(NamedTuple):
    standard: Tensor  # (R, C, D, M, N) independent standard normals, given the cluster
    lead: Tensor  # (R, M, N) anchor − τ = u e^−ξ
    slowness: Tensor  # (R, M, N) e^−ξ


@dataclass(frozen=True, eq=False)
class Effects(Factor):
    """The density of (ξ, τ, …), at the sampling coordinates (ξ, u, …)."""

    law: EffectsLaw
    is_pooled: bool = False
    _latest: list[Any] = field(default_factory=lambda: [(None, None)], init=False)  # a block is asked about repeatedly

    @cached_property
    def pooled(self) -> Self:
        """The normal law with the same means and variances. Proposals built on it reach every cluster."""
        return replace(self, is_pooled=True) if self.is_mixed else self

    @property
    def is_mixed(self) -> bool:
        return self.law.n_clusters > 1 and not self.is_pooled

    @cached_property
    def normals(self) -> Normals:
        values, law = self.values, self.law
        means = [values[name] for name in ("xi_mean", "tau_mean", law.shifted) if name in values]
        centre = _filled(means, law.size, 0.0)
        std = _filled([values["xi_std"], values["tau_std"]], law.size, 1.0) if law.clocked else torch.ones_like(centre)
        if self.is_pooled:
            each, centre = centre, (values["probs"] * centre).sum(1, keepdim=True)
            std = (values["probs"] * ((each - centre).square() + std.square())).sum(1, keepdim=True).sqrt()
        return Normals(centre, std.reciprocal(), -(std.log() + HALF_LOG_2PI).sum(2))

    def means(self, subjects: Subjects) -> Tensor:
        """(R, C, D, ·, N), in float64."""
        means = self.normals.centre.to(torch.float64)
        means = means.expand(*means.shape[:-1], subjects.anchor.shape[-1]).clone()
        for name, rows in self.law.slope_rows.items():
            means[:, :, rows] += (self.values[name] * subjects.covariates).sum(2)[:, None]
        return means

    def log_weights(self, subjects: Subjects) -> Tensor:
        """Of the clusters, (R, C, ·, ·)."""
        log_weights = self.values["probs"][:, :, 0].log()
        if "cluster_effects" not in self.values:
            return log_weights
        return (log_weights + (self.values["cluster_effects"] * subjects.covariates).sum(2)).log_softmax(1)

    def residuals(self, z: Tensor, subjects: Subjects) -> Residuals:
        means, scale = self._anchored(subjects).to(z.dtype), self.normals.scale.to(z.dtype)
        if not self.law.clocked:
            return Residuals((z[:, None] - means) * scale, z, z)
        slowness = z[:, XI].neg().exp_()
        lead, anchored = z[:, STAGE] * slowness, z.clone()
        anchored[:, TAU] = -lead
        centred = anchored[:, None] - means
        if self.law.correlated:
            centred = centred - pad(self._regression(centred), (0, 0, 0, 0, 0, z.shape[1] - 1))
        return Residuals(centred * scale, lead, slowness)

    def by_cluster(self, squares: Tensor, subjects: Subjects) -> Tensor:
        """The joint log density of each label and the effects (R, C, M, N), from the squared residuals."""
        height = self.normals.log_height + self.log_weights(subjects) if self.is_mixed else self.normals.log_height
        return torch.add(height.to(squares.dtype), squares.sum(2), alpha=-0.5)

    def shares(self, z: Tensor, subjects: Subjects) -> Tensor:
        """Each cluster's probability given the effects, (R, C, M, N)."""
        return self.by_cluster(self.residuals(z, subjects).standard.square(), subjects).softmax(1)

    def terms(self, z: Tensor, block: Block) -> list[Terms]:
        standard = self.residuals(z, block.subjects).standard
        joint = self.by_cluster(standard.square(), block.subjects)

        def rows() -> Tensor:
            """As if each subject were known to belong to the clusters in the shares that it has at the first draw."""
            if not self.is_mixed:
                return standard
            each = torch.cat([standard, self.log_weights(block.subjects).expand_as(joint)[:, :, None]], 2)
            return (each * joint[:, :, None, :1].softmax(1).sqrt()).flatten(1, 2)[:, None]

        return [Terms(joint.logsumexp(1, keepdim=True) if self.is_mixed else joint, rows)]

    def draw(self, subjects: Subjects, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Individual parameters (1, D, 1, N), and each subject's cluster."""
        anchor, count = subjects.anchor, subjects.anchor.shape[-1]
        uniform = anchor.new_tensor(random.random(count))
        weights = self.log_weights(subjects)[0, :, 0].softmax(0) if self.is_mixed else torch.ones_like(anchor)
        cluster = (weights.cumsum(0)[:-1] <= uniform).sum(0)
        standard = anchor.new_tensor(random.standard_normal((count, self.law.size)).T)[:, None]
        return (self.means(subjects) + self._centred(standard[None])).take_along_dim(cluster.view(1, 1, 1, 1, -1), 1)[
            :, 0
        ], cluster

    def from_standard(self, standard: Tensor, subjects: Subjects) -> Tensor:
        """For a single cluster, the inverse of `residuals`: z from standard normals (R, D, M, N)."""
        z = self._centred(standard).add_(self._anchored(subjects).to(standard.dtype))[:, 0]
        if self.law.clocked:
            z[:, STAGE] *= -z[:, XI].exp()
        return z

    def _centred(self, standard: Tensor) -> Tensor:
        """(R, C, D, M, N)."""
        centred = standard[:, None] / self.normals.scale.to(standard.dtype)
        if self.law.correlated:
            centred[:, :, XI, None] += self._regression(centred)
        return centred

    def _anchored(self, subjects: Subjects) -> Tensor:
        """`means`, with τ counted from the anchor. Ages are large, so the difference is taken in float64."""
        known, means = self._latest[0]
        if known is not subjects:
            means = self.means(subjects)
            if self.law.clocked:
                means[:, :, TAU] -= subjects.anchor
            self._latest[0] = subjects, means
        return means

    def _regression(self, centred: Tensor) -> Tensor:
        """What τ and the sources add to the mean of ξ."""
        slopes = (
            torch.cat([self.values["xi_on_tau"], self.values["xi_on_sources"]], 1).transpose(1, 2).to(centred.dtype)
        )
        return (slopes * centred[:, :, TAU : self.law.source_rows.stop]).sum(2, keepdim=True)


def _filled(columns: list[Tensor], size: int, value: float) -> Tensor:
    joined = torch.cat(columns, 2)
    return pad(joined, (0, 0, 0, 0, 0, size - joined.shape[2]), value=value)
