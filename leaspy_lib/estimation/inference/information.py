"""The observed information, by Louis' identity: −E[Hessian] − Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
θ, along the path that leaves the score least variable. That changes neither the likelihood nor its Hessian, and
leaves two terms of the size of the answer. Second derivatives are differences of the parts' exact scores, in float64.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.inference.likelihood import Survey
from leaspy_lib.estimation.inference.posterior import Sample, weigh
from leaspy_lib.estimation.sampler import choose, orbit, paired, pick
from leaspy_lib.estimation.space import Space
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import outer_sums
from leaspy_lib.parts.joint_density import JointDensity, JointScore

NUDGE = 1e-7  # of a table entry, in steps
SHIFT, WIDE_SHIFT = 1e-4, 0.1  # of the effects, in posterior deviations; the latter averages over a hazard's kink


class Paths(NamedTuple):
    """How standardised effects follow θ, and the mean score along the way."""

    root: Tensor  # (D, D, N), what standardises the effects
    follow: Tensor  # (p, D, N)
    mean_score: Tensor  # (p, N)


def louis_terms(
    density: JointDensity,
    by_table: Tensor,
    survey: Survey,
    exact: Block,
    replicates: list[int],
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """A block's Hessians (replicates, p, p) as if the tables were linear in θ, with slopes `by_table`; and its score in
    them (P,).

    The survey's sample gives the paths. Small ones of so many pairs follow, unbiased since they pass through a
    posterior draw.
    """
    root = survey.around.root[0]
    follow, scores = _regression(density, survey.sample, root.float())
    paths = Paths(root, torch.tensordot(by_table, follow, 1), by_table @ scores)
    hessians = by_table.new_zeros(len(replicates), len(by_table), len(by_table))
    for hessian, pairs in zip(hessians, replicates, strict=True):
        chain = pick(survey.points, choose(survey.sample.weights, generator))
        small, _ = weigh(density, survey.sample.block, survey.around, paired(orbit(chain, pairs, generator)))
        for _, z, weights in _passes(small):
            sample = Sample(exact, z.double(), weights.double())
            hessian += _hessian(density, sample, density.score(sample.z, exact, by_draw=True), paths, by_table)
            hessian += table_hessian(density, sample, by_table)
    return hessians, scores.sum(1)


def observed_information(space: Space, theta: Tensor, hessian: Tensor, score: Tensor) -> Tensor:
    """Minus the Hessian of the marginal log-likelihood per step of θ (1, p), from the sums of `louis_terms`."""
    hessian = hessian + _bend_of_the_map(space, theta, score)
    return -(hessian + hessian.mT) / 2


def _passes(sample: Sample) -> list[Sample]:
    """In pieces that keep pairs together. Draws without weight, whose scores may overflow, move onto the heaviest."""
    z = sample.z.where(sample.weights > 0, pick(sample.z, sample.weights.argmax(1))[:, :, None])
    draws = 2 * max(sample.block.draws_per_pass // 3, 2)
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


def table_hessian(density: JointDensity, sample: Sample, by_table: Tensor) -> Tensor:
    """Their share of E[Hessian] within the tables. Rows are independent, so one pass nudges a column in all of them."""
    z, hessian = density.unfold(sample.z, sample.block), by_table.new_zeros(())
    jacobians = by_table.split([factor.table.numel() for factor in density.factors], 1)
    for factor, flat in zip(density.factors, jacobians, strict=True):
        jacobian, base = flat.unflatten(1, factor.packing.shape), factor.total_score(z, sample.block, sample.weights)[0]
        scale, own = jacobian.abs().amax(0), base.new_zeros(*base.shape, base.shape[1])
        for column in (scale.amax(0) > 0).nonzero().flatten().tolist():
            nudge, table = NUDGE * scale[:, column].where(scale[:, column] > 0, 1), factor.table
            table[0, :, column, 0, 0] += nudge
            own[:, column] = (factor.with_table(table).total_score(z, sample.block, sample.weights)[0] - base) / nudge[
                :, None
            ]
        hessian = hessian + torch.einsum("pgv,gvw->pgw", jacobian, own).flatten(1) @ flat.T
    return hessian


def _bend_of_the_map(space: Space, theta: Tensor, table_score: Tensor) -> Tensor:
    """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, because constraints pull there."""
    with torch.inference_mode(False), torch.enable_grad():
        nearby = space.neighbours(theta.clone()).requires_grad_()
        (gradients,) = torch.autograd.grad((space.tables(space.values(nearby)) @ table_score.clone()).sum(), nearby)
    return space.jacobian(gradients * space.steps)[0]
