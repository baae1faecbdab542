"""Each subject's posterior mode and the normal approximation around it, for all subjects at once."""

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import XI
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.joint_density import JointCurvature, JointDensity

STEP_LENGTHS = (0.0, 1.0, 2.5, 0.4, 0.1)
LARGEST_XI_STEP = 1.5


def prior_centre(density: JointDensity, block: Block) -> Tensor:
    """The mean effects, in sampling coordinates (R, D, N)."""
    return density.effects_of(density.effects.pooled.means(block.subjects)[:, 0], block.subjects)[:, :, 0]


def covariance_root(precision: Tensor) -> tuple[Tensor, Tensor]:
    """A triangular (R, D, D, N) whose product with its transpose inverts `precision`, and where it exists (R, N).

    Cholesky's elimination turns [LLᵀ | I] into [Lᵀ | L⁻¹]. Run on all subjects at once, it outpaces a batched solver.
    """
    size = precision.shape[1]
    identity = torch.eye(size, dtype=precision.dtype, device=precision.device)[..., None].expand_as(precision)
    rows = torch.cat([precision, identity], 2)
    for done, row in enumerate(rows.split(1, 1), 1):
        row *= row[:, :, done - 1, None].abs().rsqrt_()
        if done < size:
            rows[:, done:].addcmul_(row[:, 0, done:size, None], row, value=-1)
    return rows[:, :, size:].transpose(1, 2), (rows.diagonal(0, 1, 2) > 0).all(-1)


def newton_step(root: Tensor, gradient: Tensor) -> Tensor:
    return (root * (root * gradient[:, :, None]).sum(1, keepdim=True)).sum(2)


def line_search(
    density: JointDensity, centre: Tensor, step: Tensor, block: Block, lengths: tuple[float, ...] = STEP_LENGTHS
) -> tuple[Tensor, Tensor]:
    """The best of a few points along each subject's step, and the log density there."""
    step = step.nan_to_num(0, 0, 0)
    if density.clocked:
        step = step / (step[:, XI, None].abs() / LARGEST_XI_STEP).clamp_min(1)
    scale = constant(lengths, torch.float64, centre.device)
    candidates = torch.addcmul(centre[:, :, None], step[:, :, None], scale[:, None])
    height, best = density.log_density(candidates.to(block.dtype), block).max(1, keepdim=True)
    return torch.addcmul(centre, step, scale[best]), height[:, 0]


def climb(
    guide: JointDensity, centre: Tensor, block: Block, with_table: bool = False, moves: bool = True
) -> tuple[Tensor, Tensor, JointCurvature]:
    """One safeguarded Gauss–Newton step: the new centre, and the covariance root and curvature at the old one."""
    curvature = guide.curvature(centre, block, with_table)
    root, _ = covariance_root(curvature.precision)
    if moves:
        centre = line_search(guide, centre, newton_step(root, curvature.by_effect), block)[0]
    return centre, root, curvature
