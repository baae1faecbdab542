"""The fit: race several starts, iterate the best until it settles, then average until the average is precise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.checkpoint import Checkpoint
from leaspy_lib.estimation.cluster_starts import cluster_guesses
from leaspy_lib.estimation.modes import climb
from leaspy_lib.estimation.posterior import weigh
from leaspy_lib.estimation.sampler import Proposal, shifted
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.starts import first_guesses
from leaspy_lib.estimation.step import Pace, State, init, solve, step
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.structure import Structure, Tables

PILOT_SUBJECTS = 500
JUDGING_DRAWS = 61
LONGEST_RACE, MOST_ITERATIONS, SHORTEST_WINDOW = 30, 400, 5
NOISE_TOLERANCE, NOISE_PER_PARAMETER = 0.05, 0.002  # in log-likelihood
MOMENTUM = 0.4


@dataclass(frozen=True)
class Schedule:
    seed: int
    device: torch.device
    n_iter: int | None = None
    n_burn_in_iter: int | None = None
    report: Callable[[int, float], None] = field(default=lambda iteration, log_likelihood: None)
    checkpoint: Checkpoint | None = None


class Trace(NamedTuple):
    """One row for each iteration."""

    theta: Tensor  # (T, p)
    gradient: Tensor  # (T, p)
    log_likelihood: Tensor  # (T,)


class Window(NamedTuple):
    """The average of the latest iterations, and how much log-likelihood it may be short of the maximum."""

    theta: Tensor  # (1, p)
    drift: float  # what a Newton step on the mean score would still gain
    noise: float  # the expected loss from Monte Carlo error
    length: int

    @property
    def moving(self) -> bool:
        return not self.drift < self.noise + self.noise_allowed / 5

    @property
    def noise_allowed(self) -> float:
        return max(NOISE_TOLERANCE, NOISE_PER_PARAMETER * self.theta.shape[1])

    @property
    def converged(self) -> bool:
        return self.length >= SHORTEST_WINDOW and not self.moving and self.noise < self.noise_allowed


class Fit(NamedTuple):
    space: Space
    window: Window
    trace: Trace


def maximise(structure: Structure, cohort: Cohort, schedule: Schedule, start: Tables | None = None) -> Fit:
    space, generator = (
        Space(structure, cohort, schedule.device),
        torch.Generator(schedule.device).manual_seed(schedule.seed),
    )
    with torch.inference_mode():
        blocks = list(pack(cohort, schedule.device, torch.float32))
        resumed = schedule.checkpoint.read(generator) if schedule.checkpoint else None
        if resumed:
            state, trace, settled_at = State(*resumed[0]), Trace(*resumed[1]), resumed[2]
        else:
            state, trace = _best_start(space, cohort, blocks, schedule, generator, start)
            settled_at = schedule.n_burn_in_iter
        while True:
            done = len(trace.theta)
            window = _window(space, state, trace, settled_at, schedule)
            if done >= (schedule.n_iter or MOST_ITERATIONS + (schedule.n_burn_in_iter or 0)) or (
                window.converged and not schedule.n_iter
            ):
                return Fit(space, window, trace)
            if schedule.checkpoint:
                schedule.checkpoint.write_if_due(generator, state, trace, settled_at)
            if settled_at is None and _settled(space, state):
                settled_at = done
            state = step(space, state, blocks, generator, _pace(space, state, window, settled_at, done))
            latest = (state.theta, state.gradient, state.log_likelihood)
            trace = Trace(*(torch.cat(pair) for pair in zip(trace, latest, strict=True)))
            schedule.report(done + 1, float(state.log_likelihood))


def _pace(space: Space, state: State, window: Window, settled_at: int | None, done: int) -> Pace:
    """Few draws on the way up, and more for the average. If that is slow to converge, momentum and then more draws."""
    if settled_at is None:
        return Pace(17 if done < 2 * LONGEST_RACE else 31)
    since, calm = done - settled_at, bool(_settled(space, state))
    noisy = window.length >= 12 and window.noise * window.length > 10 * window.noise_allowed
    return Pace(127 if noisy else 31, calm, not calm or since % 3 == 0, MOMENTUM if calm and since > 8 else 0.0)


def _window(space: Space, state: State, trace: Trace, settled_at: int | None, schedule: Schedule) -> Window:
    """All iterations after a burn-in that the user chose, else the later two thirds of those since the run settled."""
    done = len(trace.theta)
    since = done - (done // 2 if settled_at is None else settled_at)
    length = since if schedule.n_burn_in_iter is not None else max(min(since, SHORTEST_WINDOW), 2 * since // 3)
    if length < 1:
        return Window(state.theta, np.inf, np.inf, 0)
    gradients = trace.gradient[-length:]
    mean = gradients.mean(0, keepdim=True)
    pulls = torch.cat([mean, gradients - mean])
    gains = ((pulls * solve(state.curvature, pulls[None])[0]).sum(1) / 2).nan_to_num(np.inf).tolist()
    return Window(trace.theta[-length:].mean(0, keepdim=True), gains[0], sum(gains[1:]) / length**2, length)


def _expected_gain(state: State) -> Tensor:
    return (state.gradient * state.direction).sum(1)


def _settled(space: Space, state: State) -> Tensor:
    """Whether what a step could gain is down to the size of its noise."""
    return state.log_likelihood.isfinite() & (state.reach == 1) & (_expected_gain(state) < 0.5 + 0.06 * space.size)


def _best_start(
    space: Space,
    cohort: Cohort,
    blocks: list[Block],
    schedule: Schedule,
    generator: torch.Generator,
    start: Tables | None,
) -> tuple[State, Trace]:
    """Race on a pilot sample of a large cohort, and bring the winner to the whole."""
    random, structure = np.random.default_rng(schedule.seed), space.structure
    pilot, pilot_blocks, size = cohort, blocks, max(PILOT_SUBJECTS * structure.n_clusters, 4 * space.size)
    if len(cohort) > 2 * size:
        pilot = cohort.take(np.sort(random.choice(len(cohort), size, replace=False)))
        pilot_blocks = list(pack(pilot, schedule.device, torch.float32))
    if start is None:
        start = first_guesses(structure.single_cluster, pilot, random)
        if structure.n_clusters > 1:
            start = _split_into_clusters(start, structure, pilot, pilot_blocks, generator, random)
    longest = min(LONGEST_RACE, *(n for n in (schedule.n_iter, schedule.n_burn_in_iter, LONGEST_RACE) if n is not None))
    scale = len(cohort) / len(pilot)
    state, trace = _race(
        space, start, pilot_blocks, generator, longest, lambda n, value: schedule.report(n, value * scale)
    )
    if pilot is not cohort:
        state = init(space, state.theta, blocks, generator)
    return state, trace._replace(log_likelihood=trace.log_likelihood * scale)


def _split_into_clusters(
    start: Tables,
    structure: Structure,
    cohort: Cohort,
    blocks: list[Block],
    generator: torch.Generator,
    random: np.random.Generator,
) -> Tables:
    space = Space(structure.single_cluster, cohort, generator.device)
    state, _ = _race(space, start, blocks, generator, LONGEST_RACE, lambda n, value: None)
    plain = space.population(state.theta)
    effects = torch.cat(
        [
            plain.individual(centre[:, :, None], block)[0, :, 0]
            for block, centre in zip(blocks, state.centres, strict=True)
        ],
        1,
    )
    means = torch.cat([plain.effects.pooled.means(block.covariates)[0] for block in blocks], 1)
    return cluster_guesses(Tables.of(plain.map(Tensor.cpu)), effects.cpu(), means.cpu(), structure.n_clusters, random)


def _race(
    space: Space,
    starts: Tables,
    blocks: list[Block],
    generator: torch.Generator,
    longest: int,
    report: Callable[[int, float], None],
) -> tuple[State, Trace]:
    """Iterate all starts together, dropping those that cannot catch up, until the rest have settled."""
    state = init(space, space.theta(starts), blocks, generator)
    rows = torch.cat([state.theta, state.gradient, state.log_likelihood[:, None]], 1)[:, None][:, :0]
    noise = 2 + sum(len(block.subjects) for block in blocks) ** 0.5 / 2
    for done in range(1, longest + 1):
        state = step(space, state, blocks, generator, Pace(7 if space.structure.n_effects <= 5 else 17))
        rows = torch.cat([rows, torch.cat([state.theta, state.gradient, state.log_likelihood[:, None]], 1)[:, None]], 1)
        best = float(state.log_likelihood.max())
        report(done, best)
        hopeless = state.log_likelihood + 20 * _expected_gain(state) + noise < best
        if done >= 3 and hopeless.any():
            state, rows = state.map(itemgetter(~hopeless)), rows[~hopeless]
        if _settled(space, state).all():
            break
    if len(rows) > 1:
        winner = _judge(space, state, blocks, generator).nan_to_num(-torch.inf).argmax(0, keepdim=True)
        state, rows = state.map(itemgetter(winner)), rows[winner]
    return state, Trace(rows[0, :, : space.size], rows[0, :, space.size : -1], rows[0, :, -1])


def _judge(space: Space, state: State, blocks: list[Block], generator: torch.Generator) -> Tensor:
    """Each run's log-likelihood, more precisely than an iteration gives it."""
    population, total = space.population(state.theta), torch.zeros_like(state.reach)
    for block, centre in zip(blocks, state.centres, strict=True):
        around = Proposal(*climb(population.guide, centre, block)[:2])
        shift = torch.rand(1, *centre.shape[1:], generator=generator, device=centre.device)
        total += weigh(population, block, around, shifted(shift, JUDGING_DRAWS))[1].sum(1, dtype=torch.float64)
    return total
