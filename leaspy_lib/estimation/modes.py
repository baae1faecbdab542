"""Each subject's posterior mode and the normal approximation around it, for all subjects at once."""

from functools import cache

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.effects import TAU, XI
from leaspy_lib.parts.population import JointCurvature, Population

STEP_LENGTHS = (0.0, 1.0, 2.5, 0.4, 0.1)
LARGEST_XI_STEP = 1.5


def prior_centre(population: Population, block: Block) -> Tensor:
    """The mean effects, in sampling coordinates (R, D, N)."""
    return with_stage(population.effects.pooled.means(block.covariates), block)


def with_stage(individual: Tensor, block: Block) -> Tensor:
    """From (ξ, τ, s) to (ξ, u, s)."""
    z = individual.clone()
    z[:, TAU] = z[:, XI].exp() * (block.anchor - z[:, TAU])
    return z


def covariance_root(precision: Tensor) -> tuple[Tensor, Tensor]:
    """A triangular (R, D, D, N) whose product with its transpose inverts `precision`, and where it exists (R, N)."""
    lower, failure = torch.linalg.cholesky_ex(precision.permute(0, 3, 1, 2))
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False).permute(0, 3, 2, 1).contiguous(), failure == 0


def newton_step(root: Tensor, gradient: Tensor) -> Tensor:
    return (root * (root * gradient[:, :, None]).sum(1, keepdim=True)).sum(2)


def line_search(
    population: Population, centre: Tensor, step: Tensor, block: Block, lengths: tuple[float, ...] = STEP_LENGTHS
) -> tuple[Tensor, Tensor]:
    """The best of a few points along each subject's step, and the log density there."""
    step = step.nan_to_num(0, 0, 0)
    step = step / (step[:, XI, None].abs() / LARGEST_XI_STEP).clamp_min(1)
    scale = _constant(lengths, centre.device)
    candidates = torch.addcmul(centre[:, :, None], step[:, :, None], scale[:, None])
    height, best = population.log_density(candidates.to(block.dtype), block).max(1, keepdim=True)
    return torch.addcmul(centre, step, scale[best]), height[:, 0]


def climb(
    guide: Population, centre: Tensor, block: Block, with_table: bool = False
) -> tuple[Tensor, Tensor, JointCurvature]:
    """One safeguarded Gauss–Newton step: the new centre, and the covariance root and curvature at the old one."""
    curvature = guide.curvature(centre, block, with_table)
    root, _ = covariance_root(curvature.precision)
    return line_search(guide, centre, newton_step(root, curvature.by_effect), block)[0], root, curvature


@cache
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device=device)
