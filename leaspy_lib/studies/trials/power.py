"""The power of a two-arm trial of a treatment that slows progression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.evaluation.refits import repeated, require_progression
from leaspy_lib.models import Model, ProgressionModel, TrendModel
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.models.settings import whole_number
from leaspy_lib.studies.trials import blind
from leaspy_lib.studies.trials.arms import Trial, as_numbers
from leaspy_lib.studies.trials.schedule import checked_visits
from leaspy_lib.studies.trials.scores import Scores

ALPHA, DURATION = 0.05, 2.0
POPULATION = 20_000  # simulated once; every trial draws its subjects from them
PILOT = 2000  # subjects, to which the other model is fitted
MAX_DRAWS = 1_000_000  # subjects in memory at a time
ARMS = np.array([[0], [1]])


class Endpoint(NamedTuple):
    """What an analysis compares, and what it adjusts for, each (2 arms, subjects). NaN marks a dropout."""

    before: np.ndarray
    after: np.ndarray

    def among(self, subjects: np.ndarray) -> "Endpoint":
        return Endpoint(self.before[:, subjects], self.after[:, subjects])

    def power(self, per_arm: int, trials: int, random: np.random.Generator) -> float:
        batches = np.diff([*range(0, trials, MAX_DRAWS // (2 * per_arm)), trials])
        draws = (random.integers(self.after.shape[1], size=(batch, 2, per_arm)) for batch in batches)
        return float(sum(rejects(self.before[ARMS, draw], self.after[ARMS, draw]).sum() for draw in draws) / trials)

    def needed(self, power: float) -> float:
        """Subjects per arm, by the normal law with Guenther's correction for the t-test."""
        seen = ~np.isnan(self.after)
        if seen.sum(1).min() < 2:
            return np.inf
        arm = np.broadcast_to(ARMS, seen.shape)[seen]
        design = np.column_stack([arm, np.ones_like(arm), self.before[seen]])
        coefficients = np.linalg.lstsq(design, self.after[seen])[0]
        gap, variance = coefficients[0], (self.after[seen] - design @ coefficients).var()
        if gap**2 <= 1e-12 * variance:
            return np.inf
        z = ndtri(1 - ALPHA / 2)
        return float(np.ceil((1 / seen.mean(1)).mean() * (2 * (z + ndtri(power)) ** 2 * variance / gap**2 + z**2 / 4)))


def trial_power(
    model: ProgressionModel,
    cohort: Data | None = None,
    *,
    outcome: str | None = None,
    slowing: float = 0.3,
    duration: float | None = None,
    visits: Sequence[float] | None = None,
    sample_sizes: Sequence[int] = (25, 50, 100, 200, 400, 800),
    power: float = 0.8,
    enrolled_share: float = 0.5,
    dropout: float = 0.0,
    analysed: Model | None = None,
    trials: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """How often a trial finds the treatment, for each number of subjects per arm, three analyses and two enrolments.

    Subjects enter at the first-visit ages and with the covariates of `cohort`, or else as the model simulates them.
    Treatment multiplies their speed by 1 − `slowing` from then on. They are seen at the times `visits` after entry, and
    at `duration`, which is by default the last of those, or 2. Every test is two-sided, at 5%:

    power: ANCOVA of `outcome` at the end, among those who neither drop out nor have an event.
    power_slowing: the test of `treatment_effect`, with the model that the trials are simulated from.
    power_misspecified: that test with the model `analysed`, fitted blind; by default a trend unlike the true model.

    `needed`, `needed_slowing` and `needed_misspecified` are the subjects per arm that reach `power`. Enrolment takes
    `all`, or the `enrolled_share` whose entry visit predicts the most worsening (`enriched`).
    """
    require_progression(model, "A trial")
    outcome = next(iter(model.outcomes)) if outcome is None else outcome
    if outcome not in model.outcomes:
        raise unknown("outcome", outcome, model.outcomes)
    times = np.array([DURATION]) if visits is None else checked_visits(visits)
    duration = float(times[-1]) if duration is None else duration
    for holds, rule in (
        (0 <= slowing < 1, "slowing must be at least 0 and under 1, such as 0.3 for 30% slower"),
        (0 < duration < np.inf, "duration must be above 0"),
        (visits is None or times[-1] <= duration, "no visits can follow the duration"),
        (0.5 <= power < 1, "power must be at least 0.5 and under 1"),
        (0.01 <= enrolled_share <= 1, "enrolled_share must lie between 0.01 and 1"),
        (0 <= dropout < 1, "dropout must be at least 0 and under 1"),
        (len(sample_sizes) > 0, "sample_sizes must not be empty"),
    ):
        if not holds:
            raise InputError(f"In a trial, {rule}.")
    sample_sizes = [whole_number("Each of sample_sizes", size, 2, POPULATION // 2) for size in sample_sizes]
    trials, seed = whole_number("trials", trials, 1, 1_000_000), whole_number("seed", seed, 0, 2**62)
    times = np.union1d([] if visits is None else times, [duration])
    other = _unlike(model, times) if analysed is None else blind.blinded(analysed)

    random = np.random.default_rng(seed)
    population = _population(model, cohort, times, slowing, dropout, seed, random)
    pilot = population.blind.take(np.r_[: PILOT // 2, 2 * POPULATION - PILOT // 2 : 2 * POPULATION])
    other = blind.fitted(other, pilot if analysed else blind.uncensored(pilot), times, seed=seed, progress_bar=False)
    last_visit = _last_visit(population, outcome, len(times))
    endpoints = {"": last_visit, "_slowing": _scored(model, population), "_misspecified": _scored(other, population)}

    rows, worsening = [], _predicted_change(model, population.blind.take(np.arange(POPULATION)), outcome, duration)
    for enrolment, share in (("all", 1), ("enriched", enrolled_share)):
        eligible = np.argsort(-worsening)[: round(share * POPULATION)]
        enrolled = {name: each.among(eligible) for name, each in endpoints.items()}
        placebo, treated = pd.DataFrame((last_visit.after - last_visit.before)[:, eligible].T).mean()
        needed = {f"needed{name}": each.needed(power) for name, each in enrolled.items()}
        for size in sample_sizes:
            powers = {f"power{name}": each.power(size, trials, random) for name, each in enrolled.items()}
            row = {"enrolment": enrolment, "per_arm": size, "screened": round(2 * size / share)}
            row |= {
                "power": (share_found := powers["power"]),
                "std_error": np.sqrt(share_found * (1 - share_found) / trials),
            }
            rows.append(row | {"placebo_change": placebo, "treated_change": treated} | powers | needed)
    return pd.DataFrame(rows)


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


def _unlike(model: ProgressionModel, times: np.ndarray) -> ProgressionModel:
    """A spline in place of a curve; and in place of a trend, a line with personal levels alone."""
    return TrendModel(trend="spline") if model.curve and len(times) > 1 else TrendModel(deviations=["level"])


def _population(
    model: ProgressionModel,
    cohort: Data | None,
    times: np.ndarray,
    slowing: float,
    dropout: float,
    seed: int,
    random: np.random.Generator,
) -> Trial:
    """The same subjects under placebo and then under treatment, so that the arms differ by the treatment alone."""
    entrants = model.simulate(n_subjects=POPULATION, seed=seed).data if cohort is None else model.prepared(cohort)
    entrants = repeated(_first_visits(entrants), random.integers(entrants.n_subjects, size=POPULATION))
    rows, changing = np.arange(POPULATION).repeat(1 + len(times)), entrants.visit_covariates
    design = replace(
        entrants,
        starts=(1 + len(times)) * entrants.starts,
        times=(entrants.times[:, None] + np.r_[0, times]).ravel(),
        values=entrants.values[rows],
        beyond=None,
        visit_covariates=None if changing is None else changing.iloc[rows].reset_index(drop=True),
        treatment_starts=None,
    )
    attended = np.where(random.random(POPULATION) < dropout, random.integers(len(times), size=POPULATION), len(times))
    simulated = (model.simulate(visits=design, seed=seed + 1, treatment=speed).data for speed in (1, 1 - slowing))
    both = _joined(*(arm.keep_visits(visit_ranks(arm) <= attended[arm.subject_of_visit]) for arm in simulated))
    arms = np.arange(2).repeat(POPULATION)
    covariates = as_numbers(pd.DataFrame(index=both.ids) if both.covariates is None else both.covariates)
    return Trial(
        replace(both, treatment_starts=both.first_times), ["placebo", "treated"], arms, 0 * arms, covariates, []
    )


def _joined(first: Data, second: Data) -> Data:
    tables = {
        name: None
        if (table := getattr(first, name)) is None
        else pd.concat([table, getattr(second, name)], ignore_index=True)
        for name in ("events", "covariates", "visit_covariates")
    }
    return replace(
        first,
        ids=pd.RangeIndex(first.n_subjects + second.n_subjects, name="ID"),
        starts=np.r_[first.starts, first.n_visits + second.starts[1:]],
        times=np.r_[first.times, second.times],
        values=np.vstack([first.values, second.values]),
        **tables,  # type: ignore[arg-type]
    )


def _last_visit(population: Trial, outcome: str, n_later: int) -> Endpoint:
    data = population.blind
    values = data.values[:, list(data.outcomes).index(outcome)]
    final = np.where(data.visit_counts > n_later, values[data.starts[1:] - 1], np.nan)
    return Endpoint(values[data.starts[:-1]].reshape(2, -1), final.reshape(2, -1))


def _scored(model: ProgressionModel, population: Trial) -> Endpoint:
    """The score in the pace, and its regression on all that is known at entry."""
    scores, known = Scores.of(model, population.blind).at(1)[:, 0], population.known_at_start
    centred = known - known.mean(0)
    return Endpoint((centred @ np.linalg.lstsq(centred, scores, 1e-9)[0]).reshape(2, -1), scores.reshape(2, -1))


def _predicted_change(model: ProgressionModel, arm: Data, outcome: str, duration: float) -> np.ndarray:
    """In each subject's trajectory, from the entry visit alone."""
    ages = pd.DataFrame({"ID": arm.ids.repeat(2), "TIME": (arm.first_times[:, None] + [0, duration]).ravel()})
    return np.abs(np.diff(model.estimate(ages, model.personalize(_first_visits(arm)))[outcome])[::2])


def _first_visits(data: Data) -> Data:
    return data.keep_visits(visit_ranks(data) == 0).without_events()
