"""One iteration of MCMC-SAEM: simulate the effects, estimate the score, and take a Newton-type M-step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import WIDENINGS, corrected
from leaspy_lib.estimation.modes import climb, prior_centre
from leaspy_lib.estimation.newton import newton_move, solve
from leaspy_lib.estimation.sampler import Proposal, seeded
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.sweep import Pace, Sums, Walkers, sweep
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block

GAIN = 0.7  # Gauss–Newton gives variances half their curvature and means all of it: 2/3 suits both
BLEND, BORROWED, TRUSTED_FROM = (0.9, 0.4), 0.03, 200  # the last in subjects for each parameter
CAUTION = 0.07  # the share of the missing information that is added, to damp what the data barely determine
RIDGE, MOST_BLENDED = 0.05, 400
# While much is still to gain, a parameter that matters little is held back, lest it stray to a limit and stay there.
DAMPING, NOISE_GAIN, STEADYING = 0.3, 0.02, 0.5
TO_BOUND = 0.6  # the share of the way that one step may go: a spread that lands on 0 upsets the curvature
PREPARING_CLIMBS, SAFELY_WIDE = 4, 1.3
MANY_NEEDY, SEARCHING = 0.04, (2.5, 1.5)  # where so many posteriors are far from normal, these widenings find more
MOMENTUM = 0.4  # for a run that is slow to converge
OVERSHOOT, WORTH_LEARNING, FADING = 1.3, 0.2, 0.95


class State(NamedTuple):
    """R runs. Each stands at its last accepted θ, and next tries θ + reach × direction."""

    theta: Tensor  # (R, p)
    direction: Tensor  # (R, p), in steps
    reach: Tensor  # (R,)
    log_likelihood: Tensor  # (R,)
    gradient: Tensor  # (R, p), per step
    curvature: Tensor  # (R, p, p)
    restraints: Tensor  # (R, A, p) the idle directions
    stiffening: Tensor  # (R, p, p), the part of it that overshooting has taught
    lingering: Tensor  # (R,) as in `Sums`
    walkers: list[Walkers]  # for each block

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
        shared = (change(*each) for each in zip(*(state[:-1] for state in (self, *others)), strict=True))
        by_block = zip(self.walkers, *(other.walkers for other in others), strict=True)
        return State._make([*shared, [Walkers._make(map(change, *each)) for each in by_block]])


class Trace(NamedTuple):
    """One row for each iteration."""

    theta: Tensor  # (T, p)
    gradient: Tensor  # (T, p)
    log_likelihood: Tensor  # (T,)


def init(space: Space, theta: Tensor, blocks: list[Block], random: np.random.Generator) -> State:
    values = space.values(theta)
    guide, generator = space.structure.density(values).guide, seeded(random, theta.device)

    def centre_of(block: Block) -> Tensor:
        return climb(guide, climb(guide, prior_centre(guide, block), block)[0], block)[0]

    centres = list(for_each_block(centre_of, blocks))
    chains = [
        torch.rand(each.shape, generator=generator, dtype=blocks[0].dtype, device=theta.device) for each in centres
    ]
    zeros, ones = torch.zeros_like(theta), torch.ones_like(theta[:, 0])
    walkers = list(map(Walkers.at, centres, chains))
    return State(
        theta,
        zeros,
        ones,
        -torch.inf * ones,
        zeros,
        zeros.diag_embed(),
        space.restraints(values),
        zeros.diag_embed(),
        0 * ones,
        walkers,
    )


def prepared(space: Space, state: State, blocks: list[Block]) -> State:
    """With proposals that are corrected by sampling, once: θ will hardly move for any one subject of a large cohort.

    Under normal approximations chains reach the far tails slowly, and a large cohort's estimates would show that.
    """
    density = space.density(state.theta)

    def prepare(block: Block, walkers: Walkers) -> Walkers:
        mode = walkers.mode
        for _ in range(PREPARING_CLIMBS):
            mode, root, _ = climb(density.guide, mode, block)
        around = corrected(density, block, Proposal(mode, root), WIDENINGS[:1])
        if around.needy is not None and len(around.needy) > MANY_NEEDY * len(block.positions):
            around = corrected(density, block, Proposal(mode, root), SEARCHING)
        return Walkers.at(mode, walkers.chain).under(around.widened(SAFELY_WIDE))

    return state._replace(walkers=list(for_each_block(prepare, blocks, state.walkers)))


def step(space: Space, state: State, blocks: list[Block], random: np.random.Generator, pace: Pace) -> State:
    """Nothing here waits for the device."""
    theta, n_subjects = state.proposed(space), sum(len(block.positions) for block in blocks)
    values, by_table = space.linearised(theta)
    generators = [seeded(random, theta.device) for _ in blocks]
    walkers, totals, change = [], None, ((state.direction * state.reach[:, None])[:, None] @ by_table)[:, 0]
    for moved, sums in for_each_block(
        partial(sweep, space.structure.density(values), pace, change), blocks, state.walkers, generators
    ):
        walkers.append(moved)
        totals = sums if totals is None else Sums._make(map(torch.add, totals, sums))
    assert totals is not None

    gradient = (by_table @ totals.score[..., None])[..., 0]
    stiffening = _stiffening(state, gradient)
    if not pace.refresh:
        curvature, restraints = state.curvature + (stiffening - state.stiffening), state.restraints
    else:
        curvature = _curvature(totals.information, by_table, gradient, n_subjects) + stiffening
        restraints = space.restraints(values) if state.restraints.shape[1] else state.restraints
    far = (state.expected_gain - NOISE_GAIN * space.size).clamp_min(0)[:, None] * space.structure.is_rich
    damping = DAMPING * far + STEADYING * pace.adapts + space.missed_curvature(gradient, curvature)
    damped = restrained(curvature, restraints) / GAIN + damping.diag_embed()
    carried = pace.momentum * state.reach[:, None] * state.direction
    direction = newton_move(space, theta, damped, gradient, carried, TO_BOUND)[0]
    direction = direction / direction.abs().amax(1, keepdim=True).clamp_min(1)
    reach, height = (2 * state.reach).clamp_max(1), totals.log_likelihood
    reached = State(
        theta, direction, reach, height, gradient, curvature, restraints, stiffening, totals.lingering.double(), walkers
    )

    usable = (height + direction.sum(1)).isfinite()
    accepted = usable & ((height > state.log_likelihood - likelihood_slack(n_subjects)) | (state.reach < 0.05))
    kept = [
        old._replace(chain=new.chain) if [each.shape for each in old] == [each.shape for each in new] else new
        for old, new in zip(state.walkers, walkers, strict=True)
    ]
    retreated = state._replace(reach=state.reach * 0.3, walkers=kept)
    return reached.map(
        lambda new, old: new if new is old else new.where(accepted.view(-1, *[1] * (new.ndim - 1)), old), retreated
    )


def _curvature(information: Tensor, by_table: Tensor, gradient: Tensor, n_subjects: int) -> Tensor:
    """In θ. With hundreds of parameters and fewer subjects, their scores say little and are dear to use."""
    if gradient.shape[1] > max(n_subjects, MOST_BLENDED):
        return by_table @ information[0] @ by_table.mT + torch.full_like(gradient, RIDGE).diag_embed()
    gauss_newton, scatter, missing = by_table @ information @ by_table.mT
    scatter.baddbmm_(gradient[:, :, None], gradient[:, None], alpha=-1 / n_subjects)
    return _blend(gauss_newton, scatter, n_subjects) + CAUTION * missing


def _blend(gauss_newton: Tensor, scatter: Tensor, n_subjects: int) -> Tensor:
    """Two estimates of the information, as (a G⁻¹ + b B⁻¹)⁻¹ = G (a B + b G)⁻¹ B, which follows the softer one.

    Gauss–Newton's G is too stiff where posteriors are not normal, and the scores' scatter B where noise has heavy
    tails. B needs many more subjects than parameters, so it borrows from G, and has an even say only in a large cohort.
    """
    gauss_newton.diagonal(0, 1, 2).add_(RIDGE)
    scatter = scatter + (BORROWED + scatter.shape[1] / n_subjects / 2) * gauss_newton
    scatter.diagonal(0, 1, 2).add_(RIDGE)
    even = (BLEND[0] - BLEND[1]) / 2 * n_subjects / (n_subjects + TRUSTED_FROM * scatter.shape[1])
    blend = solve((BLEND[0] - even) * scatter + (BLEND[1] + even) * gauss_newton, gauss_newton) @ scatter
    return (blend + blend.mT) / 2


def restrained(curvature: Tensor, restraints: Tensor) -> Tensor:
    """Idle directions have no curvature, so steps would run off along them; and turned loadings average too small."""
    if not restraints.shape[1]:
        return curvature
    return curvature.baddbmm(restraints.mT * curvature.diagonal(0, 1, 2).amax(1)[:, None, None], restraints, alpha=1000)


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
