"""The observed information, by Louis' identity: −E[Hessian] − Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
θ, along the path that leaves the score least variable. That changes neither the likelihood nor its Hessian, and
leaves two terms of the size of the answer. Second derivatives are differences of the parts' exact scores, in float64.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.estimation.inference.posterior import Sample, even_sample, lattice_size, proposal, weigh
from leaspy_lib.estimation.sampler import Proposal, choose, orbit, paired, pick, shifted
from leaspy_lib.estimation.space import Space
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import outer_sums
from leaspy_lib.parts.joint_density import JointDensity, JointScore

PATH_DRAWS = 64  # at most, for each cluster
NUDGE = 1e-7  # of a table entry, in steps
SHIFT, WIDE_SHIFT = 1e-4, 0.1  # of the effects, in posterior deviations; the latter averages over a hazard's kink


class Paths(NamedTuple):
    """How a block's effects follow θ, once they are standardised by the root of `around`."""

    block: Block  # in float32
    around: Proposal
    chain: Tensor  # (1, D, N) a posterior draw, in the unit cube
    follow: Tensor  # (p, D, N)
    mean_score: Tensor  # (p, N)
    table_score: Tensor  # (P,) summed over subjects

    @property
    def root(self) -> Tensor:
        return self.around.root[0]


def paths_of(density: JointDensity, by_table: Tensor, block: Block, generator: torch.Generator) -> Paths:
    """The tables have the slopes `by_table` (p, P) in θ."""
    around, size = proposal(density, block), lattice_size(PATH_DRAWS * density.effects.law.n_clusters, 3)
    points = shifted(torch.rand(around.centre.shape, generator=generator, device=block.device), size)
    sample, _ = weigh(density, block, around, points)
    follow, scores = _regression(density, sample, around.root[0].float())
    chain = pick(points, choose(sample.weights, generator))
    return Paths(block, around, chain, torch.tensordot(by_table, follow, 1), by_table @ scores, scores.sum(1))


def terms(
    density: JointDensity,
    by_table: Tensor,
    paths: Paths,
    exact: Block,
    replicates: list[int],
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """A block's Hessians (replicates, p, p) as if the tables were linear in θ, and its score in them (P,).

    Each takes so many pairs of draws. However few, they are unbiased, since they pass through a posterior draw.
    """
    hessians = by_table.new_zeros(len(replicates), len(by_table), len(by_table))
    for hessian, samples in zip(hessians, _samples(density, paths, exact, replicates, generator), strict=True):
        for sample in samples:
            hessian += _hessian(density, sample, density.score(sample.z, exact, by_draw=True), paths, by_table)
            hessian += _table_hessian(density, sample, by_table)
    return hessians, paths.table_score


def rows(
    density: JointDensity,
    by_table: Tensor,
    paths: Paths,
    exact: Block,
    replicates: list[int],
    generator: torch.Generator,
    nearby: JointDensity,
    moves: Tensor,
) -> tuple[Tensor, Tensor]:
    """As `terms`, but only the Hessians times a few small `moves` (k, p), which costs far less.

    That is the change in the mean score, as the draws follow θ and are weighed anew. The runs of `nearby` stand at θ,
    and then after each move.
    """
    moves = pad(moves, (0, 0, 1, 0))
    shifts = (paths.root * torch.tensordot(moves, paths.follow, 1)[:, None]).sum(2, keepdim=True)
    gradients, table_score = moves.new_zeros(len(replicates), *moves.shape), torch.zeros_like(paths.table_score)
    for gradient, samples in zip(
        gradients, _samples(density, paths, exact, replicates, generator, len(moves)), strict=True
    ):
        for _, z, weights in samples:
            score = nearby.score(z + shifts, exact)
            rise = (score.log_density - score.log_density[:1]).nan_to_num(0, 0, 0) - (moves @ paths.mean_score)[:, None]
            moved = weights * (1 + rise)
            by_effect, in_tables = (each.nan_to_num_(0, 0, 0) for each in score.weighted(moved))
            standardised = (paths.root * by_effect[:, :, None]).sum(1)
            gradient += in_tables.sum(2) @ by_table.T + standardised.flatten(1) @ paths.follow.flatten(1).T
            gradient -= moved.sum(1) @ paths.mean_score.T
            table_score += in_tables[0].sum(1) / len(replicates)
    return gradients[:, 1:] - gradients[:, :1], table_score


def exact_terms(density: JointDensity, by_table: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """With nothing to sample, the Hessian of the complete data is the answer."""
    sample = even_sample(density, block)
    score = density.score(sample.z, block).weighted(sample.weights).by_table[0].sum(1)
    return _table_hessian(density, sample, by_table)[None], score


def _samples(
    density: JointDensity, paths: Paths, exact: Block, replicates: list[int], generator: torch.Generator, runs: int = 1
) -> Iterator[list[Sample]]:
    """Each replicate's passes, in float64."""
    chain = paths.chain
    for pairs in replicates:
        points = paired(orbit(chain, pairs, generator))
        sample, _ = weigh(density, paths.block, paths.around, points)
        chain = pick(points, choose(sample.weights, generator))
        yield [Sample(exact, z.double(), weights.double()) for _, z, weights in _passes(sample, runs)]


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


def _hessian(density: JointDensity, sample: Sample, score: JointScore, paths: Paths, by_table: Tensor) -> Tensor:
    """These draws' share of Var[score], and of E[Hessian] where the effects take part; not yet symmetric."""
    block, z, weights = sample
    deviations = torch.tensordot(by_table, score.by_draw().by_table[0], 1).sub_(paths.mean_score[:, None])
    for path, by_effect in zip(paths.follow.unbind(1), _standardised(score.by_effect, paths.root), strict=True):
        deviations.addcmul_(path[:, None], by_effect)
    deviations = deviations.mul_(weights.sqrt()).flatten(1)
    hessian = deviations @ deviations.T

    # The draws of a pair shift in opposite directions, so that on average the differences are central.
    shifts = (WIDE_SHIFT if density.has_kink else SHIFT) * (
        1 - 2 * torch.arange(z.shape[2], device=z.device, dtype=z.dtype).remainder(2)
    )[:, None]
    factors = weights / shifts

    def sums(of: JointScore) -> tuple[Tensor, Tensor]:
        by_effect, by_tables = of.weighted(factors)
        return by_tables[0], _standardised(by_effect[:, :, None], paths.root)[:, 0]

    unmoved = sums(score)
    for path, direction in zip(paths.follow.unbind(1), paths.root.unbind(1), strict=True):
        moved = sums(density.score(z + shifts * direction[:, None], block))
        tables, effects = (new.sub_(old).nan_to_num_(0, 0, 0) for new, old in zip(moved, unmoved, strict=True))
        hessian += 2 * by_table @ (tables @ path.T) + (paths.follow * effects).sum(1) @ path.T
    return hessian


def _table_hessian(density: JointDensity, sample: Sample, by_table: Tensor) -> Tensor:
    """Their share of E[Hessian] within the tables. Rows are independent, so one run nudges a column in all of them."""
    block, z, hessian = sample.block, density.unfold(sample.z, sample.block), by_table.new_zeros(())
    jacobians = by_table.split([factor.table.numel() for factor in density.factors], 1)
    for factor, flat in zip(density.factors, jacobians, strict=True):
        jacobian = flat.unflatten(1, factor.packing.shape)
        scale = jacobian.abs().amax(0)  # (G, W)
        columns, nudges = scale.amax(0) > 0, NUDGE * scale.where(scale > 0, 1)
        moves = pad(columns.diag()[columns][:, None] * nudges, (0, 0, 0, 0, 1, 0))[..., None, None]
        runs = (factor.table + moves).split(max(block.draws_per_pass // z.shape[2], 1))
        scores = torch.cat([factor.with_table(each).total_score(z, block, sample.weights) for each in runs])
        own = (scores[1:] - scores[0]).transpose(0, 1) / nudges[:, columns, None]
        hessian = hessian + torch.einsum("pgv,gvw->pgw", jacobian[..., columns], own).flatten(1) @ flat.T
    return hessian


def bend_of_the_map(space: Space, theta: Tensor, table_score: Tensor) -> Tensor:
    """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, because constraints pull there."""
    with torch.inference_mode(False), torch.enable_grad():
        nearby = space.neighbours(theta.clone()).requires_grad_()
        (gradients,) = torch.autograd.grad((space.tables(space.values(nearby)) @ table_score.clone()).sum(), nearby)
    return space.jacobian(gradients * space.steps)[0]
