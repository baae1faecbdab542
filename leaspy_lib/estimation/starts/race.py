"""Choosing where to go on from: rival starts are iterated together, and the best one wins."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import weigh
from leaspy_lib.estimation.modes import climb
from leaspy_lib.estimation.sampler import Proposal, seeded, shifted
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import MOMENTUM, State, Trace, init, step
from leaspy_lib.estimation.sweep import Pace
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.parameter import SOURCE, Values

SHORTEST_RACE, LONGEST_RACE, JUDGING_DRAWS = 5, 30, 61
SAME_HILL = 4.0  # standard errors of one parameter, with the others held
Report = Callable[[int, float], None]  # hears of each iteration's number and log-likelihood


def race(
    space: Space, starts: Values, blocks: list[Block], random: np.random.Generator, longest: int, report: Report
) -> tuple[State, Trace]:
    """Drop the starts that cannot catch up or add nothing until the rest have settled, and return the best of those."""
    state = init(space, space.theta(starts), blocks, random)
    rows = state.theta.new_zeros(len(state.theta), 0, 2 * space.size + 1)
    draws, shortest = 7 if space.structure.n_effects <= 5 else 17, SHORTEST_RACE * space.structure.patience
    noise = 2 + sum(len(block.positions) for block in blocks) ** 0.5 / 2
    for done in range(1, longest + 1):
        late = done > SHORTEST_RACE
        pace = Pace(draws, calm=done not in (2, 3), momentum=MOMENTUM * (late and done <= shortest), keeps=True)
        state = step(space, state, blocks, random, pace)
        rows = torch.cat([rows, torch.cat([state.theta, state.gradient, state.log_likelihood[:, None]], 1)[:, None]], 1)
        best = float(state.log_likelihood.max())
        report(done, best)
        if done >= 3 and len(rows) > 1:
            hopeless = state.log_likelihood + 20 * state.expected_gain.clamp_min(0) + noise < best
            if (out := hopeless | _follow_the_leader(space, state)).any():
                state, rows = state.map(itemgetter(~out)), rows[~out]
        if state.settled.all() and (done >= shortest or len(rows) == 1):
            break
    if len(rows) > 1:
        winner = _judge(space, state, blocks, random).nan_to_num(-torch.inf).argmax(0, keepdim=True)
        state, rows = state.map(itemgetter(winner)), rows[winner]
    return state, Trace(rows[0, :, : space.size], rows[0, :, space.size : -1], rows[0, :, -1])


def _follow_the_leader(space: Space, state: State) -> Tensor:
    """The other runs that are on the leader's hill, however their sources are turned.

    Hills differ in the noise of some outcome. Clusters have no order yet, and outcomes with levels have no noise.
    """
    structure, leader = space.structure, state.log_likelihood.argmax()
    if structure.effects.n_clusters > 1 or any(chain.law.top for chain in structure.chains):
        return torch.zeros_like(state.reach, dtype=torch.bool)
    unturned = [
        name for name, each in structure.parameters.items() if SOURCE not in (each.rows.kind, each.columns.kind)
    ]
    places = torch.cat([space.places[name].flatten() for name in unturned])
    gaps = (state.theta - state.theta[leader]).abs() / space.steps * state.curvature[leader].diag().sqrt()
    return (gaps[:, places[places >= 0]].amax(1) < SAME_HILL).index_fill(0, leader, False)


def _judge(space: Space, state: State, blocks: list[Block], random: np.random.Generator) -> Tensor:
    """Each run's log-likelihood, more precisely than an iteration gives it."""
    density, total = space.density(state.theta), torch.zeros_like(state.reach)
    for block, (centre, *_) in zip(blocks, state.walkers, strict=True):
        around = Proposal(*climb(density.guide, centre, block)[:2])
        shift = torch.rand(1, *centre.shape[1:], generator=seeded(random, centre.device), device=centre.device)
        total += weigh(density, block, around, shifted(shift, JUDGING_DRAWS))[1].sum(1, dtype=torch.float64)
    return total
