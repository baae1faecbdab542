"""The marginal likelihood, by importance sampling. The same model and cohort always give the same value."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import (
    Sample,
    lattice_size,
    no_effects,
    proposal,
    require_possible,
    weigh,
)
from leaspy_lib.estimation.sampler import Proposal, shifted
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.joint_density import JointDensity

WORK, MOST_DRAWS = 130_000, 255  # for each cluster and in each of two samples: over all subjects, and for one
MANY_DRAWS, HEAVY_TAILS = 251, 4.0  # many draws can afford the tails that spare them a rare huge weight


class Likelihood(NamedTuple):
    log: float
    variance: float  # of its Monte Carlo error


class Survey(NamedTuple):
    """A block's likelihood, and a sample of its posteriors at `points` under `around`."""

    likelihood: Tensor  # the two fields of `Likelihood`
    around: Proposal
    points: Tensor
    sample: Sample


def survey(density: JointDensity, block: Block, n_subjects: int) -> Survey:
    """For a block of a cohort of `n_subjects`. The samples' disagreement gives the error, and the bias of the log."""
    around, n_clusters = proposal(density, block), density.effects.law.n_clusters
    size = lattice_size(min(WORK / n_subjects, MOST_DRAWS) * n_clusters, 61)
    generator = torch.Generator(block.device).manual_seed(int(block.positions[0]))

    def draw(law: Proposal, count: int) -> tuple[Tensor, Sample, Tensor]:
        points = shifted(torch.rand(law.centre.shape, generator=generator, device=law.centre.device), count)
        return points, *weigh(density, block, law, points)

    law = around._replace(heaviness=HEAVY_TAILS) if size >= MANY_DRAWS else around
    (points, sample, first), second = draw(law, size), draw(law, size)[2].double()
    if law is not around:
        points, sample, _ = draw(around, lattice_size(size / 3, 61))
    require_possible(first + second)
    spread = ((first - second) / 2).tanh().square()
    total = (second.logaddexp(first) - np.log(2) + spread / 2).sum()
    return Survey(torch.stack([total, spread.sum()]), around, points, sample)


@torch.inference_mode()
def marginal_likelihood(
    density: JointDensity, cohort: ScaledCohort, device: torch.device, rough: bool = False
) -> Likelihood:
    """A `rough` one takes the fewest draws, as a large cohort does."""
    if not density.n_effects:
        each = [density.log_density(no_effects(block), block).sum() for block in pack(cohort, device, torch.float64)]
        require_possible(total := torch.stack(each).sum())
        return Likelihood(float(total), 0.0)
    blocks = pack(cohort, device, torch.float32)
    by_block = for_each_block(lambda block: survey(density, block, WORK if rough else len(cohort)).likelihood, blocks)
    return Likelihood(*torch.stack(list(by_block)).sum(0).tolist())
