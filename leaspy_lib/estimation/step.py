"""One iteration of MCMC-SAEM: simulate the effects, estimate the score, and take a Newton-type M-step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import weigh
from leaspy_lib.estimation.modes import climb, covariance_root, newton_step, prior_centre
from leaspy_lib.estimation.sampler import Proposal, choose, normalise, orbit, pick, seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import block_diagonal
from leaspy_lib.parts.joint_density import Derivatives, JointDensity

GAIN = 0.7  # Gauss–Newton gives variances half their curvature and means all of it: 2/3 suits both
CAUTION = 0.2  # the share of the missing information that is added, to damp what the data barely determine
RIDGE = 0.05
MOMENTUM = 0.4  # for a run that is slow to converge
OVERSHOOT, WORTH_LEARNING, FADING = 1.3, 0.2, 0.95


class State(NamedTuple):
    """R runs. Each stands at its last accepted θ, and next tries θ + reach × direction."""

    theta: Tensor  # (R, p)
    direction: Tensor  # (R, p), in steps
    reach: Tensor  # (R,)
    log_likelihood: Tensor  # (R,)
    gradient: Tensor  # (R, p), per step
    curvature: Tensor  # (R, p, p), damped
    stiffening: Tensor  # (R, p, p), the part of it that overshooting has taught
    centres: list[Tensor]  # (R, D, N) for each block
    chains: list[Tensor]  # (R, D, N) for each block, in the unit cube

    @property
    def expected_gain(self) -> Tensor:
        return (self.gradient * self.direction).sum(1)

    @property
    def settled(self) -> Tensor:
        """Whether what a step could gain is down to the size of its noise."""
        small = self.expected_gain < 0.5 + 0.06 * self.theta.shape[1]
        return small & self.log_likelihood.isfinite() & (self.reach == 1)

    def proposed(self, space: Space) -> Tensor:
        return torch.addcmul(self.theta, self.direction * self.reach[:, None], space.steps)

    def map(self, change: Callable[..., Tensor], *others: "State") -> "State":
        """With `change` applied to each tensor, and to its counterparts in `others`."""
        fields = zip(self, *others, strict=True)
        return State._make(list(map(change, *each)) if isinstance(each[0], list) else change(*each) for each in fields)


class Trace(NamedTuple):
    """One row for each iteration."""

    theta: Tensor  # (T, p)
    gradient: Tensor  # (T, p)
    log_likelihood: Tensor  # (T,)


class Pace(NamedTuple):
    """How much work an iteration does."""

    draws: int
    calm: bool = False  # whether the modes move so little that one step keeps up with them
    refresh: bool = True  # whether to move the modes, and work the curvature out anew
    momentum: float = 0.0


def init(space: Space, theta: Tensor, blocks: list[Block], random: np.random.Generator) -> State:
    guide, generator = space.density(theta).guide, seeded(random, theta.device)

    def centre_of(block: Block) -> Tensor:
        return climb(guide, climb(guide, prior_centre(guide, block), block)[0], block)[0]

    centres = list(for_each_block(centre_of, blocks))
    chains = [
        torch.rand(each.shape, generator=generator, dtype=blocks[0].dtype, device=theta.device) for each in centres
    ]
    zeros, ones = torch.zeros_like(theta), torch.ones_like(theta[:, 0])
    return State(theta, zeros, ones, -torch.inf * ones, zeros, zeros.diag_embed(), zeros.diag_embed(), centres, chains)


def warmed(space: Space, state: State, blocks: list[Block], random: np.random.Generator, draws: int) -> State:
    """With every chain moved by one Gibbs step over many draws, which costs no derivatives."""
    density = space.density(state.theta)

    def move(block: Block, centre: Tensor, chain: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        centre, root, _ = climb(density.guide, climb(density.guide, centre, block)[0], block)
        points = orbit(chain, draws, generator)
        sample, _ = weigh(density, block, Proposal(centre, root), points)
        return centre, pick(points, choose(sample.weights, generator))

    generators = [seeded(random, state.theta.device) for _ in blocks]
    centres, chains = zip(*for_each_block(move, blocks, state.centres, state.chains, generators), strict=True)
    return state._replace(centres=list(centres), chains=list(chains))


def step(space: Space, state: State, blocks: list[Block], random: np.random.Generator, pace: Pace) -> State:
    """Nothing here waits for the device."""
    theta = state.proposed(space)
    values, by_table = space.linearised(theta)
    density = space.structure.density(values)
    generators = [seeded(random, theta.device) for _ in blocks]
    sweeps = for_each_block(partial(_sweep, density, pace), blocks, state.centres, state.chains, generators)
    centres, chains, totals = [], [], list[Tensor]()
    for centre, chain, *sums in sweeps:
        centres.append(centre)
        chains.append(chain)
        totals = list(map(torch.add, totals, sums)) or sums
    log_likelihood, score, *information = totals

    gradient = (by_table @ score[..., None])[..., 0]
    stiffening = _stiffening(state, gradient)
    if information:
        curvature = torch.baddbmm(stiffening, by_table @ information[0], by_table.mT)
        # Idle directions have no curvature, so steps would run off along them; and turned loadings average too small.
        diagonal = curvature.diagonal(0, 1, 2).add_(RIDGE)
        if space.size > space.structure.n_parameters:
            restraints = space.restraints(values)
            curvature.baddbmm_(restraints.mT * diagonal.amax(1)[:, None, None], restraints, alpha=1000)
    else:
        curvature = state.curvature + (stiffening - state.stiffening)
    direction = GAIN * solve(curvature, gradient[:, None])[:, 0]
    direction.addcmul_(state.direction, state.reach[:, None], value=pace.momentum)
    direction = direction / direction.abs().amax(1, keepdim=True).clamp_min(1)
    reach = (2 * state.reach).clamp_max(1)
    reached = State(theta, direction, reach, log_likelihood, gradient, curvature, stiffening, centres, chains)

    usable = (log_likelihood + direction.sum(1)).isfinite()
    slack = likelihood_slack(sum(len(block.positions) for block in blocks))
    accepted = usable & ((log_likelihood > state.log_likelihood - slack) | (state.reach < 0.05))
    retreated = state._replace(reach=state.reach * 0.3, chains=chains)
    return reached.map(lambda new, old: new.where(accepted.view(-1, *[1] * (new.ndim - 1)), old), retreated)


def likelihood_slack(n_subjects: int) -> float:
    """How far an iteration's log-likelihood can fall through noise, and through a bias that depends on the draws."""
    return 2 + n_subjects**0.5 + n_subjects / 25


def _stiffening(state: State, gradient: Tensor) -> Tensor:
    """If the last step overshot, the curvature along it was too low: add what was missing, and let it fade."""
    taken = state.direction * state.reach[:, None]
    resistance = (state.curvature @ taken[..., None])[..., 0]
    expected = (resistance * taken).sum(1).clamp_min(1e-12)
    excess = ((state.gradient - gradient) * taken).sum(1) / expected - 1
    weight = (excess.clamp_max(3) / expected).where((excess > OVERSHOOT) & (expected > WORTH_LEARNING), 0)
    return torch.baddbmm(state.stiffening, (weight[:, None] * resistance)[..., None], resistance[:, None], beta=FADING)


def _sweep(
    density: JointDensity, pace: Pace, block: Block, centre: Tensor, chain: Tensor, generator: torch.Generator
) -> tuple[Tensor, ...]:
    """The block's new centres and chains, and its log-likelihood, score and (if due) information in the tables."""
    guide = density.guide
    if not pace.calm:
        centre = climb(guide, centre, block)[0]
    centre, root, curvature = climb(guide, centre, block, with_table=guide is density, moves=pace.refresh)
    points = orbit(chain, pace.draws, generator)
    z, log_proposal = Proposal(centre, root).draws(points)
    if guide is not density:
        curvature = density.curvature(centre, block, with_table=True)
        root, _ = covariance_root(curvature.precision)

    score = density.score(z, block)
    weights, log_likelihoods = normalise(score.log_density - log_proposal)
    chosen = choose(weights, generator)
    log_likelihood = log_likelihoods.sum(1, dtype=torch.float64)
    means, cross = score.weighted(weights), torch.cat(curvature.cross, 1)
    table_score = _with_effects_following(means, cross, root).sum(2)
    if not pace.refresh:
        return centre, pick(points, chosen), log_likelihood, table_score
    wobble = _with_effects_following(Derivatives(*map(torch.sub, score.at(chosen), means)), cross, root)
    information = _schur_complement(cross, [own() for own in curvature.own], root).baddbmm_(
        wobble, wobble.mT, alpha=CAUTION
    )
    return centre, pick(points, chosen), log_likelihood, table_score, information


def _with_effects_following(score: Derivatives, cross: Tensor, root: Tensor) -> Tensor:
    """The score in the tables (R, P, N), less its regression on the score in the effects.

    That one has mean zero, so this changes no expectation. It removes nearly all the Monte Carlo noise.
    """
    by_table = score.by_table.to(torch.float64, copy=True)
    for column, move in zip(cross.unbind(2), newton_step(root, score.by_effect)[:, :, None].unbind(1), strict=True):
        by_table.addcmul_(column, move, value=-1)
    return by_table.nan_to_num_(0, 0, 0)


def solve(matrix: Tensor, rows: Tensor) -> Tensor:
    """Rows (R, T, p) times the inverse of positive matrices (R, p, p); NaN where one is not positive."""
    lower, failure = torch.linalg.cholesky_ex(matrix)
    half = torch.linalg.solve_triangular(lower, rows.mT, upper=False)
    return torch.linalg.solve_triangular(lower.mT, half, upper=True).mT.masked_fill(
        failure[:, None, None] != 0, torch.nan
    )


def _schur_complement(cross: Tensor, owns: list[Tensor], root: Tensor) -> Tensor:
    """The curvature in the tables once every subject's effects have followed them."""
    coupling = cross[:, :, :1] * root[:, None, 0]
    for effect in range(1, root.shape[1]):
        coupling[:, :, effect:].addcmul_(cross[:, :, effect, None], root[:, None, effect, effect:])
    rows = coupling.flatten(2)
    information, start = (rows @ rows.mT).neg_(), 0
    for own in map(block_diagonal, owns):
        stop = start + own.shape[1]
        information[:, start:stop, start:stop] += own
        start = stop
    return information
