"""What is worked out after a fit, all from one survey of each subject's posterior."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.information import louis_terms, observed_information
from leaspy_lib.estimation.likelihood import Likelihood, survey
from leaspy_lib.estimation.posterior import lattice_size, memberships
from leaspy_lib.estimation.sampler import seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, Cohort, pack

PAIRS = 550  # of draws for each cluster, over the root of the number of subjects: that keeps the error level


class Appraisal(NamedTuple):
    likelihood: Likelihood
    information: Tensor  # (p, p), per step of θ
    entropy: float  # of the subjects' clusters, summed


@torch.inference_mode()
def appraise(space: Space, theta: Tensor, cohort: Cohort, seed: int, effort: int = 1) -> Appraisal:
    """`effort` multiplies the draws for the information."""
    population, by_table = space.population(theta), space.by_table(theta)[0]
    pairs = lattice_size(effort * PAIRS * space.structure.n_clusters / len(cohort) ** 0.5, 3)

    def sums(exact: Block, generator: torch.Generator) -> tuple[Tensor, ...]:
        found = survey(population, exact.single(), len(cohort))
        entropy = torch.special.entr(memberships(population, found.sample)).sum()
        return found.likelihood, entropy, *louis_terms(population, by_table, found, exact, pairs, generator)

    blocks, random = list(pack(cohort, theta.device, torch.float64)), np.random.default_rng([seed, 1 + effort])
    by_block = for_each_block(sums, blocks, [seeded(random, theta.device) for _ in blocks])
    likelihood, entropy, *terms = reduce(lambda total, more: tuple(map(torch.add, total, more)), by_block)
    return Appraisal(Likelihood(*likelihood.tolist()), observed_information(space, theta, *terms), float(entropy))
