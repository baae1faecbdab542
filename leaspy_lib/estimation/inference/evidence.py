"""What is worked out after a fit, all from one survey of each subject's posterior."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.information import louis_terms, observed_information, table_hessian
from leaspy_lib.estimation.inference.likelihood import Likelihood, survey
from leaspy_lib.estimation.inference.posterior import even_sample, lattice_size, memberships
from leaspy_lib.estimation.sampler import seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.joint_density import JointDensity

PAIRS = 550  # of draws for each cluster, over the root of the number of subjects: that keeps the error level
FEWEST_TO_SPLIT = 10


class Evidence(NamedTuple):
    likelihood: Likelihood
    informations: Tensor  # (replicates, p, p), per step of θ; their disagreement shows their Monte Carlo error
    entropy: float  # of the subjects' clusters, summed


@torch.inference_mode()
def gather_evidence(space: Space, theta: Tensor, cohort: ScaledCohort, seed: int, effort: int = 1) -> Evidence:
    """`effort` multiplies the draws for the information. A large cohort starts with one replicate."""
    values, (by_table,) = space.linearised(theta)
    density = space.structure.density(values)
    wanted = effort * PAIRS * density.effects.law.n_clusters / len(cohort) ** 0.5
    replicates = (
        [lattice_size(wanted / 2, 3)] * 2 if wanted >= FEWEST_TO_SPLIT or effort > 1 else [lattice_size(wanted, 3)]
    )

    def sums(exact: Block, generator: torch.Generator) -> tuple[Tensor, ...]:
        if not density.n_effects:
            return _exact_sums(density, by_table, exact)
        found = survey(density, exact.single(), len(cohort))
        entropy = torch.special.entr(memberships(density, found.sample)).sum()
        return found.likelihood, entropy, *louis_terms(density, by_table, found, exact, replicates, generator)

    blocks, random = list(pack(cohort, theta.device, torch.float64)), np.random.default_rng([seed, 1 + effort])
    by_block = for_each_block(sums, blocks, [seeded(random, theta.device) for _ in blocks])
    likelihood, entropy, *terms = reduce(lambda total, more: tuple(map(torch.add, total, more)), by_block)
    return Evidence(Likelihood(*likelihood.tolist()), observed_information(space, theta, *terms), float(entropy))


def _exact_sums(density: JointDensity, by_table: Tensor, block: Block) -> tuple[Tensor, ...]:
    """With nothing to sample, the Hessian of the complete data is the answer."""
    sample = even_sample(density, block)
    score = density.score(sample.z, block)
    likelihood = score.log_density.sum() * by_table.new_tensor([1, 0])
    in_tables = score.weighted(sample.weights).by_table[0].sum(1)
    return likelihood, likelihood[1], table_hessian(density, sample, by_table)[None], in_tables
