"""A block's Hessian in the tables, by Louis' identity: E[Hessian] + Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
the tables, along the path that leaves the score least variable. That changes neither the likelihood nor its Hessian,
and leaves two terms of the size of the answer. Second derivatives are differences of exact scores, in float64.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.estimation.inference.posterior import Sample, even_sample, lattice_size, proposal, weigh
from leaspy_lib.estimation.sampler import Proposal, choose, orbit, paired, pick, shifted
from leaspy_lib.estimation.threads import summed
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import block_diagonal, outer_sums
from leaspy_lib.parts.joint_density import JointDensity, JointScore

PATH_DRAWS = 64  # at most, for each cluster
SHIFT, WIDE_SHIFT = 1e-4, 0.1  # of the effects, in posterior deviations; the latter averages over a hazard's kink


class Paths(NamedTuple):
    """How a block's effects follow the tables, once they are standardised by the root of `around`."""

    block: Block
    single: Block  # the same in float32
    around: Proposal
    chain: Tensor  # (1, D, N) a posterior draw, in the unit cube
    follow: Tensor  # (P, D, N)
    mean_score: Tensor  # (P, N)

    @classmethod
    def of(cls, density: JointDensity, block: Block, generator: torch.Generator) -> "Paths":
        single, size = block.single(), lattice_size(PATH_DRAWS * density.effects.law.n_clusters, 3)
        around = proposal(density, single)
        points = shifted(torch.rand(around.centre.shape, generator=generator, device=block.device), size)
        sample, _ = weigh(density, single, around, points)
        chain = pick(points, choose(sample.weights, generator))
        return cls(block, single, around, chain, *_regression(density, sample, around.root[0].float()))

    @property
    def root(self) -> Tensor:
        return self.around.root[0]


def hessians(
    density: JointDensity, paths: Paths, nudges: Tensor, replicates: list[int], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Replicates (n, P, P), not yet symmetric, and the score (P,). Only entries with `nudges` (P,) above 0 count.

    Each takes so many pairs of draws. However few, they are unbiased, since they pass through a posterior draw.
    """
    each = []
    for samples in _samples(density, paths, replicates, generator):
        variance, across, within_effects, *own = summed(
            [*_with_effects(density, sample, paths), *_within_tables(density, sample, nudges)] for sample in samples
        )
        along_paths = 2 * across + outer_sums(paths.follow, within_effects.transpose(0, 1))
        each.append(variance + along_paths.flatten(1) @ paths.follow.flatten(1).T + _joined(own))
    return torch.stack(each), paths.mean_score.sum(1)


def exact_hessian(density: JointDensity, block: Block, nudges: Tensor) -> tuple[Tensor, Tensor]:
    """With nothing to sample, the Hessian of the complete data is the answer."""
    sample = even_sample(density, block)
    score = density.score(sample.z, block).weighted(sample.weights).by_table[0].sum(1)
    return _joined(_within_tables(density, sample, nudges))[None], score


def rows(
    density: JointDensity,
    paths: Paths,
    nearby: JointDensity,
    moves: Tensor,
    replicates: list[int],
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """As `hessians`, but times a few small `moves` (k, P) of the tables, which costs far less: (n, k, P).

    That is the change in the mean score, as the draws follow a move and are weighed anew. The runs of `nearby` stand
    where `density` does, and then after each move.
    """
    moves = pad(moves, (0, 0, 1, 0))
    shifts = (paths.root * torch.tensordot(moves, paths.follow, 1)[:, None]).sum(2, keepdim=True)

    def scores(sample: Sample) -> tuple[Tensor, Tensor]:
        """Along the paths and less their mean, for each run; and in the tables alone."""
        score = nearby.score(sample.z + shifts, sample.block)
        rise = (score.log_density - score.log_density[:1]).nan_to_num(0, 0, 0) - (moves @ paths.mean_score)[:, None]
        weights = sample.weights * (1 + rise)
        by_effect, by_table = (each.nan_to_num_(0, 0, 0) for each in score.weighted(weights))
        following = (paths.root * by_effect[:, :, None]).sum(1).flatten(1) @ paths.follow.flatten(1).T
        return by_table.sum(2) + following - weights.sum(1) @ paths.mean_score.T, by_table[0].sum(1)

    each = [summed(map(scores, samples)) for samples in _samples(density, paths, replicates, generator, len(moves))]
    along_paths, in_tables = map(torch.stack, zip(*each, strict=True))
    return along_paths[:, 1:] - along_paths[:, :1], in_tables.mean(0)


def _samples(
    density: JointDensity, paths: Paths, replicates: list[int], generator: torch.Generator, runs: int = 1
) -> Iterator[list[Sample]]:
    """Each replicate's passes, in float64."""
    chain = paths.chain
    for pairs in replicates:
        points = paired(orbit(chain, pairs, generator))
        sample, _ = weigh(density, paths.single, paths.around, points)
        chain = pick(points, choose(sample.weights, generator))
        yield [Sample(paths.block, z.double(), weights.double()) for _, z, weights in _passes(sample, runs)]


def _passes(sample: Sample, runs: int = 1) -> list[Sample]:
    """In pieces that keep pairs together. Draws without weight, whose scores may overflow, move onto the heaviest."""
    z = sample.z.where(sample.weights > 0, pick(sample.z, sample.weights.argmax(1))[:, :, None])
    draws = 2 * max(sample.block.draws_per_pass // (2 + runs), 2)
    pieces = zip(z.split(draws, 2), sample.weights.split(draws, 1), strict=True)
    return [Sample(sample.block, *piece) for piece in pieces]


def _standardised(by_effect: Tensor, root: Tensor) -> Tensor:
    """A score (1, D, M, N) in the effects, as one (D, M, N) in the standardised effects."""
    return (root[:, :, None] * by_effect[0, :, None]).sum(0)


def _regression(density: JointDensity, sample: Sample, root: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the slopes (P, D, N), and the intercepts (P, N), of the score in the tables on the score in the effects."""
    gram = products = sample.z.new_zeros(())
    for block, z, weights in _passes(sample):
        by_effect, by_table = density.score(z, block, by_draw=True).by_draw()
        regressors = torch.cat([_standardised(by_effect, root), torch.ones_like(weights)])
        weighted = regressors * weights
        gram = gram + outer_sums(regressors, weighted)
        products = products + outer_sums(by_table[0], weighted)
    gram = gram.permute(2, 0, 1).double()
    gram.diagonal(0, 1, 2)[:, :-1] += 1e-4
    inverse = torch.linalg.inv_ex(gram).inverse.permute(1, 2, 0).contiguous()
    coefficients = outer_sums(products.double(), inverse).nan_to_num_(0, 0, 0)
    return -coefficients[:, :-1], coefficients[:, -1]


def _with_effects(density: JointDensity, sample: Sample, paths: Paths) -> tuple[Tensor, Tensor, Tensor]:
    """These draws' share of Var[score] (P, P), and of E[Hessian] where the standardised effects take part.

    That is across tables and effects (P, D, N), and within the effects (D, D, N).
    """
    block, z, weights = sample
    score = density.score(z, block, by_draw=True)
    deviations = score.by_draw().by_table[0].sub_(paths.mean_score[:, None])
    for path, by_effect in zip(paths.follow.unbind(1), _standardised(score.by_effect, paths.root), strict=True):
        deviations.addcmul_(path[:, None], by_effect)
    deviations = deviations.mul_(weights.sqrt()).flatten(1)

    # The draws of a pair shift in opposite directions, so that on average the differences are central.
    signs = 1 - 2 * torch.arange(z.shape[2], device=z.device, dtype=z.dtype).remainder(2)[:, None]
    shifts = signs * (WIDE_SHIFT if density.has_kink else SHIFT)

    def sums(of: JointScore) -> tuple[Tensor, Tensor]:
        by_effect, by_table = of.weighted(weights / shifts)
        return by_table[0], _standardised(by_effect[:, :, None], paths.root)[:, 0]

    moved = [sums(density.score(z + shifts * direction[:, None], block)) for direction in paths.root.unbind(1)]
    across, within = (
        torch.stack(new, 1).sub_(old[:, None]).nan_to_num_(0, 0, 0)
        for new, old in zip(zip(*moved, strict=True), sums(score), strict=True)
    )
    return deviations @ deviations.T, across, within


def _within_tables(density: JointDensity, sample: Sample, nudges: Tensor) -> list[Tensor]:
    """Their share of E[Hessian] in each factor's rows (G, W, W). Rows are independent, so a run nudges one in each."""
    block, z, each = sample.block, density.unfold(sample.z, sample.block), []
    for factor, flat in zip(density.factors, nudges.split([one.table.numel() for one in density.factors]), strict=True):
        sizes = flat.view(factor.packing.shape)
        columns, sizes = sizes.amax(0) > 0, sizes.where(sizes > 0, flat.max())
        moves = pad(columns.diag()[columns][:, None] * sizes, (0, 0, 0, 0, 1, 0))[..., None, None]
        runs = (factor.table + moves).split(max(block.draws_per_pass // z.shape[2], 1))
        scores = torch.cat([factor.with_table(table).total_score(z, block, sample.weights) for table in runs])
        each.append(scores.new_zeros(*sizes.shape, len(columns)))
        each[-1][:, columns] = (scores[1:] - scores[0]).transpose(0, 1) / sizes[:, columns, None]
    return each


def _joined(rows: list[Tensor]) -> Tensor:
    return torch.block_diag(*map(block_diagonal, rows))
