"""Proposals for posteriors that are far from normal.

A subject who is seen only where the curves are flat has much of the prior for a posterior, cut off by a wall. The mode
lies at the wall, and the curvature there says nothing of the plateau behind it. So a share of such a subject's draws
comes from the prior, and that share and the rest of the proposal are learnt from the weighted draws.
"""

from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.sampler import Proposal
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import XI, Subjects
from leaspy_lib.parts.factor import outer_sums
from leaspy_lib.parts.joint_density import JointDensity

FIRST_SHARE, LEAST_SHARE, MOST_SHARE = 0.2, 0.04, 0.9


class Draws(NamedTuple):
    z: Tensor  # (R, D, M, N)
    log_density: Tensor  # (R, M, N)
    from_prior: Tensor | None = None  # (R, M, N) the prior's part of that density


def draws_at(density: JointDensity, block: Block, around: Proposal, points: Tensor) -> Draws:
    """The first coordinate of a point also chooses between the prior and the rest."""
    if around.share is None:
        return Draws(*around.draws(points))
    if around.needy is None:
        return _mixed(density, block.subjects, around, points)
    z, log_density = around.draws(points)
    theirs = itemgetter((..., around.needy))
    few = Proposal(theirs(around.centre), theirs(around.root), around.heaviness, theirs(around.share))
    own_points = points if points.shape[-1] == 1 else theirs(points)
    z[..., around.needy], log_density[..., around.needy], _ = _mixed(
        density, block.subjects.map(theirs), few, own_points
    )
    return Draws(z, log_density)


def _mixed(density: JointDensity, subjects: Subjects, around: Proposal, points: Tensor) -> Draws:
    assert around.share is not None
    share, effects, first = around.share.to(points.dtype), density.guide.effects, points[:, 0]
    of_prior, points = first < share, points.expand(-1, -1, -1, share.shape[-1]).clone()
    points[:, 0] = (first / share).where(of_prior, (first - share) / (1 - share))
    standard = points.mul(2).sub_(1).clamp_(-1 + 1e-6, 1 - 1e-6).erfinv_().mul_(2**0.5)
    z = effects.from_standard(standard, subjects).where(of_prior[:, None], around.draws(points)[0])
    prior = effects.by_cluster(effects.residuals(z, subjects).standard.square_(), subjects)[:, 0] + share.log()
    prior = prior - z[:, XI] if density.clocked else prior
    total = prior.logaddexp(around.log_density(z) + (-share).log1p())
    return Draws(z, total, (prior - total).exp_())


def defended(around: Proposal) -> Proposal:
    return around._replace(share=torch.full_like(around.centre[:, :1], FIRST_SHARE))


def learnt(around: Proposal, draws: Draws, weights: Tensor, rate: float = 1.0) -> Proposal:
    """Moved towards the sample's mean and covariance, but less so when a few draws carry all the weight."""
    weights, columns = weights[:, None].double().nan_to_num(0), around.root
    trust = rate / (1 + (1 + columns.shape[1] ** 2 / 4) * weights.square().sum(2, keepdim=True))
    offsets = (draws.z - around.centre[:, :, None]).nan_to_num_(0, 0, 0)  # a draw that overflows has no weight
    mean = trust * (offsets * weights).sum(2, keepdim=True)
    offsets = offsets.sub_(mean).mul_(weights.sqrt())
    covariance = outer_sums(columns, columns).lerp(outer_sums(offsets, offsets), trust)
    lower = torch.linalg.cholesky_ex(covariance.flip(1, 2).permute(0, 3, 1, 2)).L
    share = around.share
    if share is not None and draws.from_prior is not None:
        share = share.lerp((weights[:, 0] * draws.from_prior).sum(1, keepdim=True).nan_to_num(0), rate).clamp(
            LEAST_SHARE, MOST_SHARE
        )
    return Proposal(around.centre + mean[:, :, 0], lower.permute(0, 2, 3, 1).flip(1, 2).contiguous(), share=share)
