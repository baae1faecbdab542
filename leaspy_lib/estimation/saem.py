"""The fit: race several starts, iterate the best until it settles, then average until the average is precise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation import exact
from leaspy_lib.estimation.checkpoint import Checkpoint
from leaspy_lib.estimation.pacing import CLIMBING, adaptive_pace, plain_pace
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.starts.race import LONGEST_RACE, Report, race
from leaspy_lib.estimation.starts.rivals import ROUGH_RACE, rivals
from leaspy_lib.estimation.step import State, Trace, init, prepared, step
from leaspy_lib.estimation.window import Window, latest_window
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.structure import Structure

PILOT_SUBJECTS, GROWTH, STEPS_PER_RUNG = 500, 8, 2
LONGEST_CLIMB, MOST_ITERATIONS, ROUGH_WINDOW, ROUGH_ITERATIONS, ROUGH_GAIN = 60, 400, 2, 25, 0.1
FAILED_SHARE = 0.002  # of the subjects
LOOK_EVERY = 20


@dataclass(frozen=True)
class Schedule:
    seed: int
    device: torch.device
    n_iter: int | None
    n_burn_in_iter: int | None
    report: Report
    checkpoint: Checkpoint | None
    is_lost: Callable[[Space, Tensor], bool]  # whether θ has run off to where the model means nothing
    rough: bool = False  # whether to stop within a few units of the highest log-likelihood, as suits a comparison


class Fit(NamedTuple):
    space: Space
    window: Window
    trace: Trace


def maximise(structure: Structure, cohort: ScaledCohort, schedule: Schedule, start: Values | None = None) -> Fit:
    space = Space(structure, schedule.device)
    if not structure.n_effects:
        return _maximise_exactly(space, cohort, schedule, start)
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
            window = latest_window(space, state, trace, burn_in, schedule.n_burn_in_iter is not None, len(cohort))
            if done >= last or ((window.converged or window.is_hopeless(last - done)) and not schedule.n_iter):
                return Fit(space, window, trace)
            if not schedule.n_iter and done and done % LOOK_EVERY == 0 and schedule.is_lost(space, window.theta):
                return Fit(space, window, trace)
            if schedule.rough and (window.length >= ROUGH_WINDOW or done >= ROUGH_ITERATIONS):
                return Fit(space, window, trace)
            if schedule.checkpoint:
                schedule.checkpoint.write_if_due(state, trace, burn_in)
            if burn_in is None and (state.settled or done >= LONGEST_CLIMB):
                burn_in = done
            random = np.random.default_rng([schedule.seed, 1, done])  # so that a checkpoint needs no random state
            adapts = _adapts(space, state, burn_in is not None and done > burn_in, len(cohort))
            averaged = None if burn_in is None else done - burn_in
            pace = (
                adaptive_pace(state, window, done, averaged)
                if adapts
                else plain_pace(state, window, averaged, len(cohort))
            )
            state = step(space, state, blocks, random, pace)
            latest = (state.theta, state.gradient, state.log_likelihood)
            trace = Trace(*(torch.cat(pair) for pair in zip(trace, latest, strict=True)))
            schedule.report(done + 1, float(state.log_likelihood))


@torch.inference_mode()
def _maximise_exactly(space: Space, cohort: ScaledCohort, schedule: Schedule, start: Values | None) -> Fit:
    blocks = list(pack(cohort, schedule.device, torch.float64))
    random = np.random.default_rng(schedule.seed)
    if start is None and _is_large(space, len(cohort) // GROWTH):
        pilot = _maximise_exactly(
            space, _sample(cohort, len(cohort) // GROWTH, random), replace(schedule, n_iter=None, rough=True), None
        )
        theta = pilot.window.theta
    else:
        theta = space.theta(start or rivals(space, cohort, blocks, random))
    tolerance = ROUGH_GAIN if schedule.rough else exact.TOLERANCE
    trace, gain = exact.climb(space, theta, blocks, schedule.n_iter, schedule.report, tolerance=tolerance)
    return Fit(space, Window(trace.theta[-1:], gain, 0.0, 1, long_enough=True), trace)


def _best_start(
    space: Space, cohort: ScaledCohort, blocks: list[Block], schedule: Schedule, start: Values | None
) -> tuple[State, Trace]:
    """Race on a pilot sample of a large cohort, and bring the winner to the whole through ever larger samples."""
    random, pilot, pilot_blocks = np.random.default_rng(schedule.seed), cohort, blocks

    def sample(size: int) -> tuple[ScaledCohort, list[Block]]:
        some = _sample(cohort, size, random)
        return some, list(pack(some, schedule.device, torch.float32))

    if _is_large(space, len(cohort)) and start is None:
        pilot, pilot_blocks = sample(_pilot_size(space))
    starts, scale = start or rivals(space, pilot, pilot_blocks, random), len(cohort) / len(pilot)
    alone = space.structure.is_rich and max(map(len, starts.values())) == 1 and pilot is cohort
    longest = min(
        n
        for n in (
            schedule.n_iter,
            schedule.n_burn_in_iter,
            0 if start or alone else ROUGH_RACE if schedule.rough else LONGEST_RACE,
        )
        if n is not None
    )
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
    if _is_large(space, len(cohort)) and not space.structure.is_rich and len(trace.theta) != schedule.n_iter:
        state = prepared(space, state, blocks)
    return state, trace._replace(log_likelihood=trace.log_likelihood * scale)


def _adapts(space: Space, state: State, averaging: bool, n_subjects: int) -> bool:
    """Proposals adapt in a rich model, and in a small cohort once they have failed more than a few subjects."""
    failed = state.walkers[0].have_learnt or (averaging and float(state.lingering) > FAILED_SHARE * n_subjects)
    return space.structure.is_rich or (failed and not _is_large(space, n_subjects))


def _sample(cohort: ScaledCohort, size: int, random: np.random.Generator) -> ScaledCohort:
    return cohort.take(np.sort(random.choice(len(cohort), size, replace=False)))


def _pilot_size(space: Space) -> int:
    return max(PILOT_SUBJECTS * space.structure.effects.n_clusters, 4 * space.size)


def _is_large(space: Space, n_subjects: int) -> bool:
    return n_subjects > 2 * _pilot_size(space)
