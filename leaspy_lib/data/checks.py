"""What makes a readable cohort unfit for fitting."""

from typing import NamedTuple

import numpy as np

from leaspy_lib.data.cohort import Data
from leaspy_lib.data.problems import count, refuse

# Noise strays outside the model's scale; other units and codes such as −99 lie much further out.
PLAUSIBLE = (-0.5, 1.5)  # for nine values in ten
POSSIBLE = (-5.0, 6.0)  # for every value, but for a heavy tail: one in a thousand, and no whole numbers
SAMPLED_SUBJECTS = 20_000  # enough to tell an outcome's direction
FALSE_ALARM = 1e-3  # the chance that some outcome is said to run backwards, in a cohort where none changes


class Trend(NamedTuple):
    slope: float  # change per unit of time, within subjects
    chance: float  # of so consistent a change in this direction, if there were none

    @property
    def clear(self) -> bool:
        return self.chance < FALSE_ALARM


def trend(subject: np.ndarray, times: np.ndarray, values: np.ndarray) -> Trend:
    """The pooled slope within subjects, and a t-test in which each subject counts once. `subject` is sorted."""
    from scipy.special import stdtr

    seen = ~np.isnan(values)
    subject, times, values = subject[seen], times[seen], values[seen]
    visits = np.bincount(subject)
    followed = int((visits > 1).sum())
    if not followed:
        return Trend(np.nan, 1.0)
    elapsed = times - (np.bincount(subject, times) / np.maximum(visits, 1))[subject]
    change = values - values[(visits.cumsum() - visits)[subject]]
    products, squares = np.bincount(subject, elapsed * change), np.bincount(subject, elapsed**2)
    with np.errstate(all="ignore"):
        slope = products.sum() / squares.sum()
        changes = products[visits > 1] / np.sqrt(squares[visits > 1])
        statistic = changes.mean() / changes.std() * np.sqrt(followed - 1)
        return Trend(float(slope), float(stdtr(followed - 1, -statistic * np.sign(slope))))


def check_scale(data: Data) -> None:
    """Refuse undeclared outcomes that a curve between 0 and 1 cannot describe. It suits a single patient too."""
    refuse("These data do not suit the model", [found for name in data.outcomes if (found := _off_scale(data, name))])


def check_fittable(data: Data, bounded: bool, worsening: bool = True) -> None:
    """Refuse, with every reason, a cohort that cannot be fitted.

    A `bounded` curve stays between 0 and 1, and a `worsening` one cannot follow an outcome that improves.
    """
    refuse("This cohort cannot be fitted", fitting_problems(data, bounded, worsening))


def fitting_problems(data: Data, bounded: bool, worsening: bool = True) -> list[str]:
    problems = []
    if data.n_subjects < 2:
        problems.append("There is only one subject. Fit a cohort, then personalize the model to this subject.")
    if data.n_visits == data.n_subjects:
        problems.append(
            "Every subject has a single visit, so change cannot be measured. "
            "Add follow-up visits, or check that the ID column names subjects and not visits."
        )
    problems += data.doubts
    sample = data.take(np.arange(0, data.n_subjects, -(-data.n_subjects // SAMPLED_SUBJECTS)))
    for name in data.outcomes:
        unchanging = _unchanging(sample, name) and _unchanging(data, name)
        if problem := unchanging or (bounded and _off_scale(data, name)) or (worsening and _backwards(sample, name)):
            problems.append(problem)
    for covariate, column in () if data.covariates is None else data.covariates.items():
        if (distinct := column.nunique()) < 2:
            problems.append(
                f"The covariate {covariate!r} is {'the same' if distinct else 'missing'} for every subject, "
                "so it has no effect to estimate. Leave it out of `covariates`."
            )
    return problems


_DECLARE = "Declare its best and worst values in `outcomes`, as in Outcome(best=30, worst=0) for a score that falls."


def _column(data: Data, name: str) -> np.ndarray:
    return data.values[:, list(data.outcomes).index(name)]


def _unchanging(data: Data, name: str) -> str | None:
    column = _column(data, name)
    if np.isnan(column).all():
        return f"The outcome {name!r} is never observed. Leave it out of `outcomes`."
    low, high = (extreme.reduceat(column, data.starts[:-1]) for extreme in (np.fmin, np.fmax))
    if np.nanmin(low) == np.nanmax(high):
        return f"The outcome {name!r} is constant, so it shows no progression. Leave it out of `outcomes`."
    if (low < high).any():
        return None
    levels = low[np.add.reduceat(~np.isnan(column), data.starts[:-1], dtype=int) > 1]
    # A rare yes-or-no outcome may by chance not change in anyone, but not in a dozen subjects on each side.
    if len(levels) - np.unique(levels, return_counts=True)[1].max(initial=0) >= 12:
        return f"The outcome {name!r} is constant within every subject. List it in `covariates`, or leave it out."
    return None


def _backwards(data: Data, name: str) -> str | None:
    outcome = data.outcomes[name]
    change = trend(data.subject_of_visit, data.times, outcome.scale(_column(data, name)))
    if not (change.slope < 0 and change.chance < FALSE_ALARM / len(data.outcomes)):
        return None
    other_model = "This model describes only worsening: use AutoModel, which is model=auto."
    if not outcome.declared:
        return (
            f"The outcome {name!r} falls with time, against its direction. {_DECLARE} Or does it improve? {other_model}"
        )
    return (
        f"The outcome {name!r} {'rises' if outcome.falls else 'falls'} with time, towards its declared best of "
        f"{outcome.best:g}, so it improves. {other_model}"
    )


def _off_scale(data: Data, name: str) -> str | None:
    low, high = (ends[list(data.outcomes).index(name)] for ends in data.extremes)
    if data.outcomes[name].declared or not (low < PLAUSIBLE[0] or high > PLAUSIBLE[1]):
        return None
    column = _column(data, name)
    values = column[~np.isnan(column)]
    stray = values[(values < PLAUSIBLE[0]) | (values > PLAUSIBLE[1])]
    wild = stray[(stray < POSSIBLE[0]) | (stray > POSSIBLE[1])]
    if len(stray) <= len(values) / 10 and len(wild) <= len(values) / 1000 and not (wild % 1 == 0).any():
        return None
    return (
        f"The outcome {name!r} has {count(len(stray), 'value')} far outside [0, 1], the range of a logistic curve. "
        f"{_DECLARE} If they are codes for a missing value, list them in `missing`."
    )
