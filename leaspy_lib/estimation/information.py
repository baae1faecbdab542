"""The observed information, by Louis' identity: −E[Hessian] − Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
θ along the path of their mode. That changes neither the likelihood nor its Hessian, and leaves two terms of the
size of the answer. Second derivatives are differences of the parts' exact scores, in float64.
"""

from dataclasses import replace

import torch
from torch import Tensor

from leaspy_lib.estimation.modes import whiten
from leaspy_lib.estimation.posterior import Sample, lattice_size, proposal, weigh
from leaspy_lib.estimation.sampler import Proposal, choose, orbit, shifted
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
        population, nearby = space.population(theta), space.population(space.neighbours(theta))
        by_table, by_guide = space.jacobian(nearby.flat())[0], space.jacobian(nearby.guide.flat())[0]
        hessian = table_score = control = theta.new_zeros(())
        for block in pack(cohort, device, torch.float64):
            around = proposal(population, block)
            cross = whitened_cross(population.guide.curvature(around.centre, block, with_table=True), around.root)
            follow = -torch.tensordot(by_guide, cross[0], 1)  # (p, D, N): how standardised effects move with θ

            # A large sample for the means; then a small one, unbiased because it passes through a posterior draw.
            shift = torch.rand(around.centre.shape, generator=generator, dtype=theta.dtype, device=device)
            points = shifted(shift, lattice_size(2.1 * size, 61))
            large = weigh(population, block, around, points)[0]
            small = weigh(population, block, around, orbit(choose(points, large.weights, generator), size, generator))[
                0
            ]
            by_tables, by_effects = (
                sum(each) for each in zip(*(_mean_score(population, s, around) for s in _passes(large)), strict=True)
            )
            mean_score = by_table @ by_tables + (follow * by_effects).sum(1)
            table_score = table_score + by_tables.sum(1)
            control = control + (cross[0] * by_effects).sum((1, 2))
            for sample in _passes(small):
                hessian = hessian + _hessian(population, sample, around, by_table, follow, mean_score)
    hessian = hessian.clone() + _bend_of_the_map(space, theta.clone(), table_score.clone(), control.clone())
    return -(hessian + hessian.T) / 2


def _passes(sample: Sample) -> list[Sample]:
    draws = max(sample.block.draws_per_pass // 2, 4)
    return [
        Sample(sample.block, *each)
        for each in zip(sample.z.split(draws, 2), sample.weights.split(draws, 1), strict=True)
    ]


def _mean_score(population: Population, sample: Sample, around: Proposal) -> tuple[Tensor, Tensor]:
    """Weighted sums for each subject: (P, N) in the tables, and (D, N) in the standardised effects."""
    score, weights = population.score(sample.z, sample.block), sample.weights[:, None]
    by_tables = torch.cat([each.mul_(weights).sum(2) for each in score.by_tables], 1)
    return by_tables[0].nan_to_num(0, 0, 0), whiten(around.root, (score.by_effect * weights).sum(2))[0].nan_to_num(
        0, 0, 0
    )


def _hessian(
    population: Population, sample: Sample, around: Proposal, by_table: Tensor, follow: Tensor, mean_score: Tensor
) -> Tensor:
    """These draws' share of E[Hessian] + Var[score]."""
    block, z, weights = sample
    score = population.score(z, block)
    by_tables = torch.cat(score.by_tables, 1)[0].nan_to_num(0, 0, 0)
    by_effects = torch.einsum("den,dmn->emn", around.root[0], score.by_effect[0]).nan_to_num(0, 0, 0)
    deviations = torch.tensordot(by_table, by_tables, 1) - mean_score[:, None]
    for path, by_effect in zip(follow.unbind(1), by_effects, strict=True):
        deviations.addcmul_(path[:, None], by_effect)
    deviations = deviations.mul_(weights.sqrt()).flatten(1)
    hessian = deviations @ deviations.T

    by_tables, by_effects = (by_tables * weights).sum(1), (by_effects * weights).sum(1)
    for path, direction in zip(follow.unbind(1), around.root.unbind(2), strict=True):
        tables, effects = _mean_score(population, sample._replace(z=z + 10 * NUDGE * direction[:, :, None]), around)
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


def _bend_of_the_map(space: Space, theta: Tensor, table_score: Tensor, control: Tensor) -> Tensor:
    """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, because constraints pull there."""
    with torch.enable_grad():
        nearby = space.neighbours(theta).requires_grad_()
        population = space.population(nearby)
        pull = population.flat() @ table_score - population.guide.flat() @ control
        (gradients,) = torch.autograd.grad(pull.sum(), nearby)
    return space.jacobian(gradients * space.steps)[0]
