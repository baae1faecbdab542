"""What is worked out after a fit, all from one survey of each subject's posterior."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.information import Information
from leaspy_lib.estimation.likelihood import Likelihood, survey
from leaspy_lib.estimation.posterior import lattice_size, memberships
from leaspy_lib.estimation.sampler import seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.parts.blocks import Cohort, pack

PAIRS = 550  # of draws for each cluster, over the root of the number of subjects: that keeps the error level


class Appraisal(NamedTuple):
    likelihood: Likelihood
    information: Tensor  # (p, p), per step of θ
    entropy: float  # of the subjects' clusters, summed


@torch.inference_mode()
def appraise(space: Space, theta: Tensor, cohort: Cohort, seed: int) -> Appraisal:
    population, likelihoods, entropy = space.population(theta), [], 0.0
    pairs = lattice_size(PAIRS * space.structure.n_clusters / len(cohort) ** 0.5, 3)
    information = Information(space, theta, pairs, seeded(np.random.default_rng([seed, 2]), theta.device))
    for exact in pack(cohort, theta.device, torch.float64):
        found = survey(population, exact.single(), len(cohort))
        likelihoods.append(found.likelihood)
        information.add(found, exact)
        entropy += float(torch.special.entr(memberships(population, found.sample)).sum())
    return Appraisal(Likelihood.of(likelihoods), information.total(), entropy)
