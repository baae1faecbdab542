"""The observed information, by Louis' identity: −E[Hessian] − Var[score] of the complete data.

Both terms are huge and nearly cancel where visits pin a subject down. So each subject's effects are made to follow
θ, along the path that leaves the score least variable. That changes neither the likelihood nor its Hessian, and
leaves two terms of the size of the answer. Second derivatives are differences of the parts' exact scores.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.posterior import Sample, lattice_size, proposal, weigh
from leaspy_lib.estimation.sampler import Proposal, choose, orbit, pick, shifted
from leaspy_lib.estimation.space import Space
from leaspy_lib.parts.blocks import Cohort, pack
from leaspy_lib.parts.part import Part
from leaspy_lib.parts.population import Population

WORK = 26_000  # draws over all subjects, for the second derivatives
NUDGE = 1e-7  # of a table entry, in steps
SHIFT = 0.1  # of the effects, in posterior deviations: wide enough to average over the kink where a hazard starts


class Paths(NamedTuple):
    """How standardised effects follow θ, and the mean score along the way."""

    root: Tensor  # (D, D, N), what standardises the effects
    follow: Tensor  # (p, D, N)
    mean_score: Tensor  # (p, N)


def observed_information(space: Space, theta: Tensor, cohort: Cohort, seed: int) -> Tensor:
    """Minus the Hessian of the marginal log-likelihood, per step of θ (1, p)."""
    device, size = theta.device, lattice_size(WORK / len(cohort), 7)
    generator = torch.Generator(device).manual_seed(seed)
    with torch.inference_mode():
        population = space.population(theta)
        by_table = space.jacobian(space.population(space.neighbours(theta)).flat())[0]
        hessian = score = theta.new_zeros(())
        for exact in pack(cohort, device, torch.float64):
            block = exact.single()
            # A large sample for the paths; then a small one, unbiased because it passes through a posterior draw.
            around = proposal(population, block)
            shift = torch.rand(around.centre.shape, generator=generator, device=device)
            points = shifted(shift, lattice_size(2.1 * size, 61))
            large, _ = weigh(population, block, around, points)
            chain = pick(points, choose(large.weights, generator))
            small, _ = weigh(population, block, around, orbit(chain, size, generator))

            follow, scores = _regression(population, large, around)
            paths = Paths(around.root[0].float(), torch.tensordot(by_table, follow, 1), by_table @ scores)
            score = score + scores.sum(1)
            for sample in _passes(small):
                hessian = hessian + _hessian(population, sample, paths, by_table)
                hessian = hessian + _table_hessian(
                    population, Sample(exact, sample.z.double(), sample.weights.double()), by_table
                )
    hessian = hessian + _bend_of_the_map(space, theta, score)
    return -(hessian + hessian.T) / 2


def _passes(sample: Sample) -> list[Sample]:
    draws = max(sample.block.draws_per_pass // 2, 4)
    pieces = zip(sample.z.split(draws, 2), sample.weights.split(draws, 1), strict=True)
    return [Sample(sample.block, z, weights) for z, weights in pieces]


def _scores(population: Population, sample: Sample, root: Tensor) -> tuple[Tensor, Tensor]:
    """Each draw's score in the tables (P, M, N), and in the standardised effects (D, M, N)."""
    score = population.score(sample.z, sample.block)
    by_effects = (root[:, :, None] * score.by_effect[0, :, None]).sum(0)
    return torch.cat(score.by_tables, 1)[0].nan_to_num_(0, 0, 0), by_effects.nan_to_num_(0, 0, 0)


def _regression(population: Population, sample: Sample, around: Proposal) -> tuple[Tensor, Tensor]:
    """Minus the slopes (P, D, N), and the intercepts (P, N), of the score in the tables on the score in the effects."""
    gram = products = sample.z.new_zeros(())
    for each in _passes(sample):
        by_tables, by_effects = _scores(population, each, around.root[0].float())
        regressors = torch.cat([by_effects, torch.ones_like(each.weights)]).permute(2, 1, 0)
        weighted = (regressors * each.weights[0].T[..., None].double()).contiguous()
        gram, products = (
            gram + regressors.mT.double() @ weighted,
            products + by_tables.permute(2, 0, 1).double() @ weighted,
        )
    gram.diagonal(0, 1, 2)[:, :-1] += 1e-6
    coefficients = (products @ torch.linalg.inv_ex(gram).inverse).nan_to_num_(0, 0, 0).permute(1, 2, 0)
    return -coefficients[:, :-1], coefficients[:, -1]


def _hessian(population: Population, sample: Sample, paths: Paths, by_table: Tensor) -> Tensor:
    """These draws' share of Var[score], and of E[Hessian] where the effects take part; not yet symmetric."""
    _, z, weights = sample
    by_tables, by_effects = _scores(population, sample, paths.root)
    deviations = torch.tensordot(by_table.float(), by_tables, 1) - paths.mean_score[:, None].float()
    for path, by_effect in zip(paths.follow.float().unbind(1), by_effects, strict=True):
        deviations.addcmul_(path[:, None], by_effect)
    deviations = deviations.mul_(weights.sqrt()).flatten(1)
    hessian = (deviations @ deviations.T).double()

    # Shifts alternate in sign, so that on average the differences are central.
    draws, subjects = (torch.arange(size, device=z.device) for size in z.shape[2:])
    shifts = SHIFT * (1 - 2 * (draws[:, None] + subjects).remainder(2).float())
    for path, direction in zip(paths.follow.unbind(1), paths.root.unbind(1), strict=True):
        moved = _scores(population, sample._replace(z=z + shifts * direction[:, None]), paths.root)
        tables, effects = (
            new.sub_(old).mul_(weights / shifts).sum(1).double()
            for new, old in zip(moved, (by_tables, by_effects), strict=True)
        )
        hessian += (2 * by_table @ tables + (paths.follow * effects).sum(1)) @ path.T
    return hessian


def _table_hessian(population: Population, sample: Sample, by_table: Tensor) -> Tensor:
    """Their share of E[Hessian] within the tables. Rows are independent, so one pass nudges a column in all of them."""
    z, hessian = population.unfold(sample.z, sample.block), by_table.new_zeros(())

    def total(part: Part) -> Tensor:
        return part.score(z, sample.block).by_table[0].nan_to_num_(0, 0, 0).flatten(2) @ sample.weights.flatten()

    sizes = [part.table.numel() for part in population.parts]
    for part, flat in zip(population.parts, by_table.split(sizes, 1), strict=True):
        jacobian, base = flat.unflatten(1, part.table.shape[1:]), total(part)
        scale, own = jacobian.abs().amax(0), base.new_zeros(*base.shape, base.shape[1])
        for column in (scale.amax(0) > 0).nonzero().flatten().tolist():
            nudge, table = NUDGE * scale[:, column].where(scale[:, column] > 0, 1), part.table.clone()
            table[0, :, column] += nudge
            own[:, column] = (total(replace(part, table=table)) - base) / nudge[:, None]
        hessian = hessian + torch.einsum("pgv,gvw->pgw", jacobian, own).flatten(1) @ flat.T
    return hessian


def _bend_of_the_map(space: Space, theta: Tensor, table_score: Tensor) -> Tensor:
    """The Hessian's term from the curvature of θ ↦ tables. It stays at the maximum, because constraints pull there."""
    with torch.inference_mode(False), torch.enable_grad():
        nearby = space.neighbours(theta.clone()).requires_grad_()
        (gradients,) = torch.autograd.grad((space.population(nearby).flat() @ table_score.clone()).sum(), nearby)
    return space.jacobian(gradients * space.steps)[0]
