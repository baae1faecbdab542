"""A cohort's observed information, per step of θ, as replicates whose disagreement shows its error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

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
NUDGE = 1e-6  # in steps


class Information:
    """At θ (1, p)."""

    @torch.inference_mode()
    def __init__(self, space: Space, theta: Tensor, cohort: ScaledCohort, seed: int) -> None:
        self.space, self.theta, self.cohort = space, theta, cohort
        values, (self._by_table,) = space.linearised(theta)
        self._density, self._random = space.structure.density(values), np.random.default_rng([seed, 2])
        self._kept: dict[int, tuple[Block, louis.Paths]] = {}  # by place, since threads finish in any order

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
        moves, pairs = NUDGE * directions.to(self.theta.device), [lattice_size(work / len(self.cohort), 5)] * 2
        nearby = self.space.density(self.theta + pad(moves, (0, 0, 1, 0)) * self.space.steps)

        def terms(block: Block, paths: louis.Paths, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            return louis.rows(self._density, self._by_table, paths, block, pairs, generator, nearby, moves)

        changes, bend = self._summed(terms, *zip(*map(self._kept.get, range(len(self._kept))), strict=True))
        return -(changes + moves @ bend).cpu() / NUDGE

    def _of(self, cohort: ScaledCohort, pairs: list[int], keep: bool = False) -> Tensor:
        density, by_table = self._density, self._by_table
        blocks = list(pack(cohort, self.theta.device, torch.float64))

        def terms(block: Block, place: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            if not density.n_effects:
                return louis.exact_terms(density, by_table, block)
            paths = louis.paths_of(density, by_table, block.single(), generator)
            if keep:
                self._kept[place] = block, paths
            return louis.terms(density, by_table, paths, block, pairs, generator)

        hessians = torch.add(*self._summed(terms, blocks, range(len(blocks))))
        return -(hessians + hessians.mT) / 2

    def _summed(
        self, terms: Callable[..., tuple[Tensor, Tensor]], blocks: Sequence[Block], others: Iterable[Any]
    ) -> tuple[Tensor, Tensor]:
        """The sum of the blocks' first terms, and the bend that goes with their score."""
        generators = [seeded(self._random, self.theta.device) for _ in blocks]
        total, score = summed(for_each_block(terms, blocks, others, generators))
        return total, louis.bend_of_the_map(self.space, self.theta, score)
