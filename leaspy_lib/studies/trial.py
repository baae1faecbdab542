"""The power of a two-arm trial of a treatment that slows progression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.evaluation.forecast_scores import visit_ranks
from leaspy_lib.evaluation.refits import repeated, require_progression
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.settings import whole_number

ALPHA = 0.05
POPULATION = 20_000  # simulated once; every trial draws its subjects from them
MAX_DRAWS = 1_000_000  # subjects in memory at a time


def trial_power(
    model: ProgressionModel,
    cohort: Data | None = None,
    *,
    outcome: str | None = None,
    slowing: float = 0.3,
    duration: float = 2.0,
    sample_sizes: Sequence[int] = (25, 50, 100, 200, 400, 800),
    enrolled_share: float = 0.5,
    dropout: float = 0.0,
    trials: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """How often a trial finds the treatment, for each number of subjects per arm and two ways of enrolling.

    Subjects enter at the first-visit ages and with the covariates of `cohort`, or else as the model simulates them.
    Treatment multiplies their speed by 1 − `slowing` from then on. The analysis is a two-sided test at 5% of `outcome`
    after `duration`, adjusted for its value at entry, among those who neither drop out nor have an event. Enrolment
    takes `all`, or the `enrolled_share` whose entry visit predicts the most worsening (`enriched`).
    """
    require_progression(model, "A trial")
    outcome = next(iter(model.outcomes)) if outcome is None else outcome
    if outcome not in model.outcomes:
        raise unknown("outcome", outcome, model.outcomes)
    for holds, rule in (
        (0 <= slowing < 1, "slowing must be at least 0 and under 1, such as 0.3 for 30% slower"),
        (0 < duration < np.inf, "duration must be above 0"),
        (0.01 <= enrolled_share <= 1, "enrolled_share must lie between 0.01 and 1"),
        (0 <= dropout < 1, "dropout must be at least 0 and under 1"),
        (len(sample_sizes) > 0, "sample_sizes must not be empty"),
    ):
        if not holds:
            raise InputError(f"In a trial, {rule}.")
    sample_sizes = [whole_number("Each of sample_sizes", size, 2, POPULATION // 2) for size in sample_sizes]
    trials = whole_number("trials", trials, 1, 1_000_000)

    rng = np.random.default_rng(whole_number("seed", seed, 0, 2**62))
    entrants = model.simulate(n_subjects=POPULATION, seed=seed).data if cohort is None else model.prepared(cohort)
    entrants = repeated(_first_visits(entrants), rng.integers(entrants.n_subjects, size=POPULATION))
    ages = (entrants.times[:, None] + [0, duration]).ravel()
    design = replace(entrants, starts=2 * entrants.starts, times=ages, values=entrants.values.repeat(2, 0))
    # One seed gives both arms the same population, so that they differ by the treatment alone.
    arms = (model.simulate(visits=design, seed=seed + 1, treatment=speed).data for speed in (1, 1 - slowing))
    before, after, predicted = np.stack([_measure(model, arm, outcome, ages) for arm in arms], axis=1)
    after[:, rng.random(POPULATION) < dropout] = np.nan

    rows, arm = [], np.array([[0], [1]])
    for enrolment, share in (("all", 1), ("enriched", enrolled_share)):
        eligible = np.argsort(-predicted)[:, : round(share * POPULATION)]
        placebo, treated = pd.DataFrame((after - before)[arm, eligible].T).mean()
        for size in sample_sizes:
            batches = np.diff([*range(0, trials, MAX_DRAWS // (2 * size)), trials])
            draws = (eligible[arm, rng.integers(eligible.shape[1], size=(batch, 2, size))] for batch in batches)
            power = sum(rejects(before[arm, draw], after[arm, draw]).sum() for draw in draws) / trials
            error = np.sqrt(power * (1 - power) / trials)
            rows.append((enrolment, size, round(2 * size / share), power, error, placebo, treated))
    columns = ["enrolment", "per_arm", "screened", "power", "std_error", "placebo_change", "treated_change"]
    return pd.DataFrame(rows, columns=columns)


def rejects(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The analysis of covariance of each trial, from values shaped (trials, 2 arms, subjects); NaN after a dropout."""
    seen = ~np.isnan(after)
    counts = seen.sum(-1)
    with np.errstate(all="ignore"):  # a trial with too few completers gives NaN, and rejects nothing
        means = np.where(seen, [before, after], 0).sum(-1) / counts
        x, y = np.where(seen, [before, after] - means[..., None], 0)
        xx, xy, yy = (np.einsum("tas,tas->t", *pair) for pair in ((x, x), (x, y), (y, y)))
        xx += np.finfo(float).tiny  # everyone may enter with one value
        imbalance, gap = np.diff(means)[..., 0]
        freedom = counts.sum(-1) - 3
        variance = (yy - xy**2 / xx) / freedom * ((1 / counts).sum(-1) + imbalance**2 / xx)
        return np.abs(gap - xy / xx * imbalance) > stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variance)


def _measure(model: ProgressionModel, arm: Data, outcome: str, ages: np.ndarray) -> np.ndarray:
    """Each subject's value at entry and at the end, and the change in the trajectory that the entry visit predicts."""
    values, entry = arm.values[:, list(arm.outcomes).index(outcome)], _first_visits(arm)
    expected = model.estimate(pd.DataFrame({"ID": arm.ids.repeat(2), "TIME": ages}), model.personalize(entry))
    final = np.where(arm.visit_counts == 2, values[arm.starts[1:] - 1], np.nan)
    return np.array([values[arm.starts[:-1]], final, np.abs(np.diff(expected[outcome])[::2])])


def _first_visits(data: Data) -> Data:
    return data.keep_visits(visit_ranks(data) == 0).without_events()
