"""A cohort's observed information, per step of θ, as replicates whose disagreement shows its error."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.estimation.inference import louis
from leaspy_lib.estimation.inference.portions import FIRST_HAND, HANDS, portions
from leaspy_lib.estimation.inference.posterior import lattice_size
from leaspy_lib.estimation.sampler import seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.threads import for_each_block, summed
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort

PAIRS = 250  # of draws for each cluster and replicate, over the root of the number of subjects
LARGE_COHORT = 2 * HANDS * FIRST_HAND
NUDGE, ROW_NUDGE = 1e-7, 1e-6  # in steps


class Information:
    """At θ (1, p)."""

    @torch.inference_mode()
    def __init__(self, space: Space, theta: Tensor, cohort: ScaledCohort, seed: int) -> None:
        self.space, self.theta, self.cohort = space, theta, cohort
        values, (self._by_table,) = space.linearised(theta)
        self._density, self._random = space.structure.density(values), np.random.default_rng([seed, 2])
        self._kept: list[louis.Paths] = []

    @property
    def can_refine(self) -> bool:
        """Whether `rows` may follow. A large cohort has draws enough, and an exact likelihood needs none."""
        return bool(self._kept)

    @torch.inference_mode()
    def estimates(self) -> Iterator[Tensor]:
        """Ever better replicates (n, p, p). Those of a large cohort come from ever more of its subjects."""
        size, n_clusters = len(self.cohort), self._density.effects.law.n_clusters
        if size <= LARGE_COHORT or not self._density.n_effects:
            yield self._of(self.cohort, [lattice_size(PAIRS * n_clusters / size**0.5, 3)] * 2, keep=True)
            return
        unusual, rounds = portions(self.cohort, self._random)
        pairs, sums, seen = [lattice_size(5 * n_clusters, 5)], self.theta.new_zeros(()), 0
        certain = self._of(self.cohort.take(unusual), pairs) if len(unusual) else sums
        for hands in rounds:
            sums = sums + torch.cat([self._of(self.cohort.take(hand), pairs) for hand in hands])
            seen += sum(map(len, hands))
            yield certain + sums * (HANDS * (size - len(unusual)) / seen)

    @torch.inference_mode()
    def rows(self, directions: Tensor, work: int) -> Tensor:
        """Replicates (2, k, p) of vᵀ I for the unit vectors v (k, p). Each has about `work` pairs of draws in all."""
        moves, pairs = ROW_NUDGE * directions.to(self.theta.device), [lattice_size(work / len(self.cohort), 5)] * 2
        nearby = self.space.density(self.theta + pad(moves, (0, 0, 1, 0)) * self.space.steps)

        def of_block(block: Block, paths: louis.Paths, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            return louis.rows(self._density, paths, nearby, moves @ self._by_table, pairs, generator)

        blocks = [paths.block for paths in self._kept]
        changes, score = summed(for_each_block(of_block, blocks, self._kept, self._generators(blocks)))
        return -(changes @ self._by_table.T + moves @ self._bend(score)).cpu() / ROW_NUDGE

    def _of(self, cohort: ScaledCohort, pairs: list[int], keep: bool = False) -> Tensor:
        density, by_table = self._density, self._by_table
        blocks, nudges = list(pack(cohort, self.theta.device, torch.float64)), NUDGE * by_table.abs().amax(0)

        def of_block(block: Block, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            if not density.n_effects:
                return louis.exact_hessian(density, block, nudges)
            paths = louis.Paths.of(density, block, generator)
            self._kept.extend([paths] * keep)
            return louis.hessians(density, paths, nudges, pairs, generator)

        in_tables, score = summed(for_each_block(of_block, blocks, self._generators(blocks)))
        self._kept.sort(key=lambda paths: paths.block.positions[0])  # threads finish in any order
        hessians = by_table @ in_tables.nan_to_num_(0, 0, 0) @ by_table.T + self._bend(score)
        return -(hessians + hessians.mT) / 2

    def _bend(self, score: Tensor) -> Tensor:
        """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, where constraints pull."""
        space = self.space
        with torch.inference_mode(False), torch.enable_grad():
            nearby = space.neighbours(self.theta.clone()).requires_grad_()
            (gradients,) = torch.autograd.grad((space.tables(space.values(nearby)) @ score.clone()).sum(), nearby)
        return space.jacobian(gradients * space.steps)[0]

    def _generators(self, blocks: list[Block]) -> list[torch.Generator]:
        return [seeded(self._random, self.theta.device) for _ in blocks]
