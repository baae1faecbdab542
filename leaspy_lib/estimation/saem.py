"""The fit: race several starts, iterate the best until it settles, then average until the average is precise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.checkpoint import Checkpoint
from leaspy_lib.estimation.posterior import lattice_size
from leaspy_lib.estimation.race import LONGEST_RACE, Report, Trace, race, rivals
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import MOMENTUM, Pace, State, init, likelihood_slack, solve, step, warmed
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.structure import Structure, Tables

PILOT_SUBJECTS, GROWTH, STEPS_PER_RUNG = 500, 8, 2
CLIMBING = Pace(draws=17)
LONGEST_CLIMB, MOST_ITERATIONS, SHORTEST_WINDOW = 60, 400, 5
NOISE_TOLERANCE, NOISE_PER_PARAMETER = 0.05, 0.002  # in log-likelihood
# Chains reach the far tails slowly. In a large cohort that shows as a drift, a small fraction of a standard error.
WARMING, FEWEST_WARMING_DRAWS = 0.42, 61  # draws of a first Gibbs step, times the root of the number of subjects
LARGE_COHORT = 2500  # beyond it, the drift that is allowed grows with that root


@dataclass(frozen=True)
class Schedule:
    seed: int
    device: torch.device
    n_iter: int | None
    n_burn_in_iter: int | None
    report: Report
    checkpoint: Checkpoint | None


class Window(NamedTuple):
    """The average of the latest iterations, and how much log-likelihood it may be short of the maximum."""

    theta: Tensor  # (1, p)
    drift: float  # what a Newton step on the mean score would still gain
    noise: float  # the expected loss from Monte Carlo error
    length: int
    long_enough: bool = False
    fallen: bool = False  # whether the likelihood has been clearly higher, so that the sampler has lost its way
    leniency: float = 1.0  # a factor on the drift that is allowed

    @property
    def noise_allowed(self) -> float:
        return max(NOISE_TOLERANCE, NOISE_PER_PARAMETER * self.theta.shape[1])

    @property
    def moving(self) -> bool:
        return not self.drift < self.noise + self.leniency * self.noise_allowed / 5

    @property
    def converged(self) -> bool:
        return self.long_enough and not self.fallen and not self.moving and self.noise < self.noise_allowed


class Fit(NamedTuple):
    space: Space
    window: Window
    trace: Trace


def maximise(structure: Structure, cohort: Cohort, schedule: Schedule, start: Tables | None = None) -> Fit:
    space = Space(structure, cohort, schedule.device)
    last = schedule.n_iter or MOST_ITERATIONS + (schedule.n_burn_in_iter or 0)
    with torch.inference_mode():
        blocks = list(pack(cohort, schedule.device, torch.float32))
        resumed = schedule.checkpoint.read(schedule.device) if schedule.checkpoint else None
        state, trace, burn_in = resumed or (
            *_best_start(space, cohort, blocks, schedule, start),
            schedule.n_burn_in_iter,
        )
        while True:
            done = len(trace.theta)
            window = _window(space, state, trace, burn_in, schedule, len(cohort))
            if done >= last or (window.converged and not schedule.n_iter):
                return Fit(space, window, trace)
            if schedule.checkpoint:
                schedule.checkpoint.write_if_due(state, trace, burn_in)
            if burn_in is None and (state.settled or done >= LONGEST_CLIMB):
                burn_in = done
            random = np.random.default_rng([schedule.seed, 1, done])  # so that a checkpoint needs no random state
            state = step(
                space, state, blocks, random, _pace(state, window, None if burn_in is None else done - burn_in)
            )
            latest = (state.theta, state.gradient, state.log_likelihood)
            trace = Trace(*(torch.cat(pair) for pair in zip(trace, latest, strict=True)))
            schedule.report(done + 1, float(state.log_likelihood))


def _best_start(
    space: Space, cohort: Cohort, blocks: list[Block], schedule: Schedule, start: Tables | None
) -> tuple[State, Trace]:
    """Race on a pilot sample of a large cohort, and bring the winner to the whole through ever larger samples."""
    random, pilot, pilot_blocks = np.random.default_rng(schedule.seed), cohort, blocks

    def sample(size: int) -> tuple[Cohort, list[Block]]:
        some = cohort.take(np.sort(random.choice(len(cohort), size, replace=False)))
        return some, list(pack(some, schedule.device, torch.float32))

    size = max(PILOT_SUBJECTS * space.structure.n_clusters, 4 * space.size)
    if len(cohort) > 2 * size and start is None:
        pilot, pilot_blocks = sample(size)
    starts, scale = start or rivals(space, pilot, pilot_blocks, random), len(cohort) / len(pilot)
    longest = min(n for n in (schedule.n_iter, schedule.n_burn_in_iter, 0 if start else LONGEST_RACE) if n is not None)
    state, trace = race(
        space, starts, pilot_blocks, random, longest, lambda n, value: schedule.report(n, value * scale)
    )
    if pilot is not cohort and len(trace.theta) != schedule.n_iter:
        for rung in range(int(np.emath.logn(GROWTH, scale / 2)), 0, -1):
            some = sample(len(cohort) // GROWTH**rung)[1]
            state = init(space, state.proposed(space), some, random)
            for _ in range(STEPS_PER_RUNG):
                state = step(space, state, some, random, CLIMBING)
        state = init(space, state.proposed(space), blocks, random)
        if (draws := lattice_size(WARMING * len(cohort) ** 0.5, 3)) >= FEWEST_WARMING_DRAWS:
            state = warmed(space, state, blocks, random, draws)
    return state, trace._replace(log_likelihood=trace.log_likelihood * scale)


def _pace(state: State, window: Window, averaged: int | None) -> Pace:
    """Few draws on the way up, and more for the average. If that is slow to converge, momentum and then more draws."""
    if averaged is None:
        return CLIMBING
    calm, noisy = bool(state.settled), window.length >= 12 and window.noise * window.length > 10 * window.noise_allowed
    return Pace(127 if noisy else 31, calm, not calm or averaged % 3 == 0, MOMENTUM if calm and averaged > 5 else 0.0)


def _window(
    space: Space, state: State, trace: Trace, burn_in: int | None, schedule: Schedule, n_subjects: int
) -> Window:
    """All iterations after a burn-in that the user chose, else the later two thirds of those since the run settled."""
    since, shortest = 0 if burn_in is None else len(trace.theta) - burn_in, SHORTEST_WINDOW * space.structure.patience
    length = since if schedule.n_burn_in_iter is not None else max(min(since, shortest), 2 * since // 3)
    if length < 2:
        return Window(state.theta, np.inf, np.inf, length)
    thetas, gradients = trace.theta[-length:], trace.gradient[-length:]
    mean = gradients.mean(0, keepdim=True)
    pulls = torch.cat([mean, gradients - mean])
    gains = ((pulls * solve(state.curvature, pulls[None])[0]).sum(1) / 2).nan_to_num(np.inf).tolist()

    # Along a flat ridge the curvature is overstated, and so is how near the top is. The window's halves measure it.
    moved, eased = (
        each[length // 2 :].mean(0) - each[: length // 2].mean(0) for each in (thetas / space.steps, -gradients)
    )
    flatness = float((moved @ eased / (moved @ state.curvature[0] @ moved)).nan_to_num(1).clamp(0.1, 1))
    heights = trace.log_likelihood
    fallen = bool(heights[-length:].mean() < heights[-since:].max() - likelihood_slack(n_subjects))
    noise, leniency = sum(gains[1:]) / length**2, max(n_subjects / LARGE_COHORT, 1) ** 0.5
    return Window(
        thetas.mean(0, keepdim=True), gains[0] / flatness, noise, length, length >= shortest, fallen, leniency
    )
