"""The marginal likelihood, by importance sampling. The same model and cohort always give the same value."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import (
    Sample,
    lattice_size,
    memberships,
    no_effects,
    proposal,
    require_possible,
    weigh,
)
from leaspy_lib.estimation.sampler import shifted
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.joint_density import JointDensity

WORK, MOST_DRAWS = 130_000, 255  # for each cluster and in each of two samples: over all subjects, and for one
MANY_DRAWS, HEAVY_TAILS = 251, 4.0  # many draws can afford the tails that spare them a rare huge weight


class Likelihood(NamedTuple):
    log: float
    variance: float = 0.0  # of its Monte Carlo error
    entropy: float = 0.0  # of the subjects' clusters, summed


@torch.inference_mode()
def marginal_likelihood(
    density: JointDensity, cohort: ScaledCohort, device: torch.device, rough: bool = False
) -> Likelihood:
    """A `rough` one takes the fewest draws, as a large cohort does."""
    if not density.n_effects:
        each = [density.log_density(no_effects(block), block).sum() for block in pack(cohort, device, torch.float64)]
        require_possible(total := torch.stack(each).sum())
        return Likelihood(float(total))
    size = lattice_size(min(1 if rough else WORK / len(cohort), MOST_DRAWS) * density.effects.law.n_clusters, 61)
    by_block = for_each_block(partial(_of_block, density, size), pack(cohort, device, torch.float32))
    return Likelihood(*torch.stack(list(by_block)).sum(0).tolist())


def pooled(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """A log-likelihood and its variance from two estimates. Their disagreement also gives the bias of the log."""
    variance = ((first - second) / 2).tanh().square()
    return first.logaddexp(second) - np.log(2) + variance / 2, variance


def _of_block(density: JointDensity, size: int, block: Block) -> Tensor:
    """The fields of `Likelihood`."""
    around = proposal(density, block)._replace(heaviness=HEAVY_TAILS if size >= MANY_DRAWS else 1.0)
    generator = torch.Generator(block.device).manual_seed(int(block.positions[0]))

    def draw() -> tuple[Sample, Tensor]:
        shift = torch.rand(around.centre.shape, generator=generator, device=block.device)
        return weigh(density, block, around, shifted(shift, size))

    first, (sample, second) = draw()[1], draw()
    require_possible(first + second)
    entropy = torch.special.entr(memberships(density, sample))
    return torch.stack([each.sum() for each in (*pooled(first.double(), second.double()), entropy)])
