"""The marginal likelihood, by importance sampling. The same model and cohort always give the same value."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.posterior import Sample, lattice_size, proposal, require_possible, weigh
from leaspy_lib.estimation.sampler import Proposal, shifted
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.population import Population

WORK = 80_000  # draws over all subjects, for each cluster and in each of two samples


class Likelihood(NamedTuple):
    log: float
    variance: float  # of its Monte Carlo error


class Survey(NamedTuple):
    """A block's likelihood, with the first of the two samples that gave it."""

    likelihood: Tensor  # the two fields of `Likelihood`
    around: Proposal
    points: Tensor
    sample: Sample


def survey(population: Population, block: Block, n_subjects: int) -> Survey:
    """For a block of a cohort of `n_subjects`. The samples' disagreement gives the error, and the bias of the log."""
    around, size = proposal(population, block), lattice_size(WORK * population.effects.tables.shape[1] / n_subjects, 61)
    generator = torch.Generator(block.anchor.device).manual_seed(int(block.subjects[0]))
    shifts = torch.rand(2, *around.centre.shape, generator=generator, device=block.anchor.device)
    points = shifted(shifts[0], size)
    sample, first = weigh(population, block, around, points)
    first, second = first.double(), weigh(population, block, around, shifted(shifts[1], size))[1].double()
    require_possible(first + second)
    spread = ((first - second) / 2).tanh().square()
    total = (first.logaddexp(second) - np.log(2) + spread / 2).sum()
    return Survey(torch.stack([total, spread.sum()]), around, points, sample)


@torch.inference_mode()
def marginal_likelihood(population: Population, cohort: Cohort, device: torch.device) -> Likelihood:
    blocks = pack(cohort, device, torch.float32)
    by_block = for_each_block(lambda block: survey(population, block, len(cohort)).likelihood, blocks)
    return Likelihood(*torch.stack(list(by_block)).sum(0).tolist())
