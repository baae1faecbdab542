"""One iteration of MCMC-SAEM: simulate the effects, estimate the score, and take a Newton-type M-step."""

from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.modes import climb, prior_centre, whiten
from leaspy_lib.estimation.sampler import Proposal, choose, normalise, orbit
from leaspy_lib.estimation.space import Space
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.population import JointCurvature, Population

GAIN = 0.7
SCATTER_SHARE = 0.0
RIDGE = 0.05
PULL = 0.0
REACH = 1.0


class State(NamedTuple):
    """R runs. Each stands at its last accepted θ, and next tries θ + reach × direction."""

    theta: Tensor  # (R, p)
    direction: Tensor  # (R, p), in steps
    reach: Tensor  # (R,)
    log_likelihood: Tensor  # (R,)
    gradient: Tensor  # (R, p), per step
    curvature: Tensor  # (R, p, p), damped
    centres: list[Tensor]  # (R, D, N) for each block
    chains: list[Tensor]  # (R, D, N) for each block, in the unit cube

    def runs(self, chosen: Tensor) -> "State":
        return State(*(value[chosen] for value in self[:6]), *([each[chosen] for each in value] for value in self[6:]))


def init(space: Space, theta: Tensor, blocks: list[Block], generator: torch.Generator, climbs: int = 3) -> State:
    guide, centres = space.population(theta).guide, []
    for block in blocks:
        centre = prior_centre(guide, block)
        for _ in range(climbs):
            centre = climb(guide, centre, block)[0]
        centres.append(centre)
    chains = [
        torch.rand(c.shape, generator=generator, dtype=b.dtype, device=c.device)
        for c, b in zip(centres, blocks, strict=True)
    ]
    zeros, ones = torch.zeros_like(theta), torch.ones_like(theta[:, 0])
    return State(theta, zeros, ones, -torch.inf * ones, zeros, zeros.diag_embed(), centres, chains)


def step(space: Space, state: State, blocks: list[Block], generator: torch.Generator, draws: int, climbs: int) -> State:
    """Nothing here waits for the device."""
    theta = torch.addcmul(state.theta, state.direction * state.reach[:, None], space.steps)
    population, nearby = space.population(theta), space.population(space.neighbours(theta))
    guide = population.guide
    by_table, by_guide = space.jacobian(nearby.flat()), space.jacobian(nearby.guide.flat())

    n_subjects = sum(len(block.subjects) for block in blocks)
    log_likelihood = gradient = scatter = information = theta.new_zeros(())
    centres, chains = [], []
    for block, centre, chain in zip(blocks, state.centres, state.chains, strict=True):
        for _ in range(climbs):
            centre = climb(guide, centre, block)[0]
        centre, root, curvature = climb(guide, centre, block, with_table=True)
        points = orbit(chain, draws, generator)
        z, log_proposal = Proposal(centre, root).draws(points)
        score = population.score(z, block)
        weights, log_likelihoods = normalise(score.log_density - log_proposal)
        centres.append(centre)
        chains.append(choose(points, weights, generator))

        weights = weights[:, None]
        table_score = torch.cat([each.mul_(weights).sum(2) for each in score.by_tables], 1).double()
        coupling = whitened_cross(curvature, root)
        control = (coupling * whiten(root, (score.by_effect * weights).sum(2))[:, None]).sum(2)
        scores = torch.baddbmm(by_table @ table_score, by_guide, control, alpha=-1).nan_to_num_(0, 0, 0)
        log_likelihood = log_likelihood + log_likelihoods.sum(1, dtype=torch.float64)
        gradient = gradient + scores.sum(2)
        scatter = scatter + scores @ scores.mT
        information = information + _schur_complement(curvature, coupling)

    scatter = scatter - gradient[:, :, None] * gradient[:, None] / n_subjects
    curvature = (by_guide @ information @ by_guide.mT).lerp(scatter, SCATTER_SHARE)
    curvature.diagonal(0, 1, 2).add_(gradient.abs() * PULL + RIDGE)
    direction = GAIN * solve(curvature, gradient[:, None])[:, 0]
    direction = direction / (direction.abs().amax(1, keepdim=True) / REACH).clamp_min(1)
    reached = State(
        theta, direction, (2 * state.reach).clamp_max(1), log_likelihood, gradient, curvature, centres, chains
    )

    tolerance = 2 + n_subjects**0.5
    usable = (log_likelihood + direction.sum(1)).isfinite()
    accepted = usable & ((log_likelihood > state.log_likelihood - tolerance) | (state.reach < 0.05))
    return _either(accepted, reached, state._replace(reach=state.reach * 0.3))


def whitened_cross(curvature: JointCurvature, root: Tensor) -> Tensor:
    """How each table entry couples with a subject's standardised effects, (R, P, D, N)."""
    cross = torch.cat(curvature.cross, 1)
    coupling = cross[:, :, :1] * root[:, None, 0]
    for effect in range(1, root.shape[1]):
        coupling[:, :, effect:].addcmul_(cross[:, :, effect, None], root[:, None, effect, effect:])
    return coupling


def solve(matrix: Tensor, rows: Tensor) -> Tensor:
    """Rows (R, T, p) times the inverse of positive matrices (R, p, p); NaN where one is not positive."""
    lower, failure = torch.linalg.cholesky_ex(matrix)
    half = torch.linalg.solve_triangular(lower, rows.mT, upper=False)
    return torch.linalg.solve_triangular(lower.mT, half, upper=True).mT.masked_fill(
        failure[:, None, None] != 0, torch.nan
    )


def _schur_complement(curvature: JointCurvature, coupling: Tensor) -> Tensor:
    """The curvature in the tables once every subject's effects have followed them."""
    rows = coupling.flatten(2)
    information, start = (rows @ rows.mT).neg_(), 0
    for own in curvature.own:
        size = own.shape[1] * own.shape[2]
        square = information[:, start : start + size, start : start + size]
        square.unflatten(2, own.shape[1:3]).unflatten(1, own.shape[1:3]).diagonal(0, 1, 3).add_(own.permute(0, 2, 3, 1))
        start += size
    return information


def _either(accepted: Tensor, new: State, old: State) -> State:
    def pick(first: Tensor, second: Tensor) -> Tensor:
        return first.where(accepted.view(-1, *[1] * (first.ndim - 1)), second)

    centres = list(map(pick, new.centres, old.centres))
    return State(*map(pick, new[:6], old[:6]), centres, new.chains)
