"""The observed information, by Louis' identity: −E[Hessian] − Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
θ along the path of their mode. That changes neither the likelihood nor its Hessian, and leaves two terms of the
size of the answer. Second derivatives are differences of the parts' exact scores, in float64.
"""

from dataclasses import replace

import torch
from torch import Tensor

from leaspy_lib.estimation.modes import covariance_root, whiten
from leaspy_lib.estimation.posterior import Sample, lattice_size, proposal, weigh
from leaspy_lib.estimation.sampler import choose, orbit, pick, shifted
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import whitened_cross
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.part import Part
from leaspy_lib.parts.population import Population

WORK = 26_000  # draws over all subjects, for the second derivatives
NUDGE = 1e-7


def observed_information(space: Space, theta: Tensor, cohort: Cohort, seed: int) -> Tensor:
    """Minus the Hessian of the marginal log-likelihood, per step of θ (1, p)."""
    device, size = theta.device, lattice_size(WORK / len(cohort), 7)
    generator = torch.Generator(device).manual_seed(seed)
    with torch.inference_mode():
        population, by_table = space.population(theta), space.jacobian(space.population(space.neighbours(theta)).flat())[0]
        hessian = score = theta.new_zeros(())
        for block in pack(cohort, device, torch.float64):
            around = proposal(population, block)
            curvature = population.curvature(around.centre, block, with_table=True)
            root, _ = covariance_root(curvature.precision)
            paths = -whitened_cross(curvature, root)[0]  # (P, D, N): how standardised effects follow the tables

            # A large sample for the means; then a small one, unbiased because it passes through a posterior draw.
            shift = torch.rand(around.centre.shape, generator=generator, dtype=theta.dtype, device=device)
            points = shifted(shift, lattice_size(2.1 * size, 61))
            large, _ = weigh(population, block, around, points)
            chain = pick(points, choose(large.weights, generator))
            small, _ = weigh(population, block, around, orbit(chain, size, generator))
            shares = [_mean_score(population, sample, root) for sample in _passes(large)]
            by_tables, by_effects = (torch.stack(each).sum(0) for each in zip(*shares, strict=True))
            scores = by_tables + (paths * by_effects).sum(1)
            score = score + scores.sum(1)
            follow, mean_score = torch.tensordot(by_table, paths, 1), by_table @ scores
            for sample in _passes(small):
                hessian = hessian + _hessian(population, sample, root, by_table, follow, mean_score)
    hessian = hessian.clone() + _bend_of_the_map(space, theta.clone(), score.clone())
    return -(hessian + hessian.T) / 2


def _passes(sample: Sample) -> list[Sample]:
    draws = max(sample.block.draws_per_pass // 2, 4)
    return [
        Sample(sample.block, *each)
        for each in zip(sample.z.split(draws, 2), sample.weights.split(draws, 1), strict=True)
    ]


def _mean_score(population: Population, sample: Sample, root: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted sums for each subject: (P, N) in the tables, and (D, N) in the standardised effects."""
    score, weights = population.score(sample.z, sample.block), sample.weights[:, None]
    by_tables = torch.cat([each.mul_(weights).sum(2) for each in score.by_tables], 1)
    return by_tables[0].nan_to_num(0, 0, 0), whiten(root, (score.by_effect * weights).sum(2))[0].nan_to_num(
        0, 0, 0
    )


def _hessian(
    population: Population, sample: Sample, root: Tensor, by_table: Tensor, follow: Tensor, mean_score: Tensor
) -> Tensor:
    """These draws' share of E[Hessian] + Var[score]."""
    block, z, weights = sample
    score = population.score(z, block)
    by_tables = torch.cat(score.by_tables, 1)[0].nan_to_num(0, 0, 0)
    by_effects = torch.einsum("den,dmn->emn", root[0], score.by_effect[0]).nan_to_num(0, 0, 0)
    deviations = torch.tensordot(by_table, by_tables, 1) - mean_score[:, None]
    for path, by_effect in zip(follow.unbind(1), by_effects, strict=True):
        deviations.addcmul_(path[:, None], by_effect)
    deviations = deviations.mul_(weights.sqrt()).flatten(1)
    hessian = deviations @ deviations.T

    by_tables, by_effects = (by_tables * weights).sum(1), (by_effects * weights).sum(1)
    for path, direction in zip(follow.unbind(1), root.unbind(2), strict=True):
        tables, effects = _mean_score(population, sample._replace(z=z + 10 * NUDGE * direction[:, :, None]), root)
        change = 2 * by_table @ (tables - by_tables) + (follow * (effects - by_effects)).sum(1)
        hessian += change @ path.T / (10 * NUDGE)  # the caller makes it symmetric

    sizes, unfolded = [part.table.numel() for part in population.parts], population.unfold(z, block)
    for part, jacobian, total in zip(
        population.parts, by_table.split(sizes, 1), by_tables.sum(1).split(sizes), strict=True
    ):
        jacobian = jacobian.unflatten(1, part.table.shape[1:])
        own = _own_hessian(part, unfolded, weights, block, total.view(part.table.shape[1:]), jacobian.abs().amax(0))
        hessian += torch.einsum("pgv,gvw->pgw", jacobian, own).flatten(1) @ jacobian.flatten(1).T
    return hessian


def _own_hessian(part: Part, z: Tensor, weights: Tensor, block: Block, total: Tensor, scale: Tensor) -> Tensor:
    """(G, W, W). Rows of a table are independent, so one pass nudges a column in all of them."""
    own = total.new_zeros(*total.shape, total.shape[1])
    for column in (scale.amax(0) > 0).nonzero().flatten().tolist():
        nudge = NUDGE * scale[:, column].where(scale[:, column] > 0, 1)
        table = part.table.clone()
        table[0, :, column] += nudge
        nudged = (
            replace(part, table=table).score(z, block).by_table[0].nan_to_num_(0, 0, 0).flatten(2) @ weights.flatten()
        )
        own[:, column] = (nudged - total) / nudge[:, None]
    return own


def _bend_of_the_map(space: Space, theta: Tensor, table_score: Tensor) -> Tensor:
    """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, because constraints pull there."""
    with torch.enable_grad():
        nearby = space.neighbours(theta).requires_grad_()
        (gradients,) = torch.autograd.grad((space.population(nearby).flat() @ table_score).sum(), nearby)
    return space.jacobian(gradients * space.steps)[0]
