"""What makes a readable cohort unfit for fitting."""

from typing import NamedTuple

import numpy as np

from leaspy_lib.data.cohort import Data
from leaspy_lib.data.problems import count, refuse

# Noise strays outside the model's scale; other units and codes such as −99 lie much further out.
PLAUSIBLE = (-0.5, 1.5)  # for nine values in ten
POSSIBLE = (-5.0, 6.0)  # for every value, heavy tails included, but for one in a thousand that is no whole number
FALSE_ALARM = 1e-4  # the chance that an outcome which does not change at all is said to run backwards


class Trend(NamedTuple):
    slope: float  # change per unit of time, within subjects
    clear: bool  # whether chance cannot explain its sign


def trend(data: Data, values: np.ndarray) -> Trend:
    """The pooled slope within subjects, and a t-test in which each subject counts once."""
    from scipy.special import stdtr

    seen = ~np.isnan(values)
    subject, times, values = data.subject_of_visit[seen], data.times[seen], values[seen]
    visits = np.bincount(subject)
    followed = int((visits > 1).sum())
    if not followed:
        return Trend(np.nan, False)
    elapsed = times - (np.bincount(subject, times) / np.maximum(visits, 1))[subject]
    change = values - values[(visits.cumsum() - visits)[subject]]
    products, squares = np.bincount(subject, elapsed * change), np.bincount(subject, elapsed**2)
    with np.errstate(all="ignore"):
        slope = products.sum() / squares.sum()
        changes = products[visits > 1] / np.sqrt(squares[visits > 1])
        statistic = changes.mean() / changes.std() * np.sqrt(followed - 1)
    clear = statistic * slope > 0 and stdtr(followed - 1, -abs(statistic)) < FALSE_ALARM
    return Trend(float(slope), bool(clear))


def check_scale(data: Data) -> None:
    """Refuse undeclared outcomes that a curve between 0 and 1 cannot describe. It suits a single patient too."""
    columns = zip(data.outcomes.items(), data.values.T, strict=True)
    found = [_off_scale(name, column) for (name, outcome), column in columns if not outcome.declared]
    refuse("These data do not suit the model", [problem for problem in found if problem])


def check_fittable(data: Data, bounded: bool) -> None:
    """Refuse, with every reason, a cohort that cannot be fitted. A `bounded` curve stays between 0 and 1."""
    refuse("This cohort cannot be fitted", fitting_problems(data, bounded))


def fitting_problems(data: Data, bounded: bool) -> list[str]:
    problems = []
    if data.n_subjects < 2:
        problems.append("There is only one subject. Fit a cohort, then personalize the model to this subject.")
    if data.n_visits == data.n_subjects:
        problems.append(
            "Every subject has a single visit, so change cannot be measured. "
            "Add follow-up visits, or check that the ID column names subjects and not visits."
        )
    for (name, outcome), column in zip(data.outcomes.items(), data.values.T, strict=True):
        if np.isnan(column).all():
            problems.append(f"The outcome {name!r} is never observed. Leave it out of `outcomes`.")
        elif np.nanmin(column) == np.nanmax(column):
            problems.append(f"The outcome {name!r} is constant, so it shows no progression. Leave it out of `outcomes`.")
        elif bounded and not outcome.declared and (problem := _off_scale(name, column)):
            problems.append(problem)
        elif (change := trend(data, outcome.scale(column))).clear and change.slope < 0:
            best, worst = outcome.unscale([1, 0])
            problems.append(
                f"The outcome {name!r} {'falls' if best > worst else 'rises'} with time, against its direction. "
                + (f"Declare it with Outcome(best={best:g}, worst={worst:g})." if outcome.declared else _DECLARE)
            )
    for covariate, column in () if data.covariates is None else data.covariates.items():
        if (distinct := column.nunique()) < 2:
            problems.append(
                f"The covariate {covariate!r} is {'the same' if distinct else 'missing'} for every subject, "
                "so it has no effect to estimate. Leave it out of `covariates`."
            )
    return problems


_DECLARE = "Declare its best and worst values in `outcomes`, as in Outcome(best=30, worst=0) for a score that falls."


def _off_scale(name: str, column: np.ndarray) -> str | None:
    values = column[~np.isnan(column)]
    stray = values[(values < PLAUSIBLE[0]) | (values > PLAUSIBLE[1])]
    wild = stray[(stray < POSSIBLE[0]) | (stray > POSSIBLE[1])]
    if len(stray) <= len(values) / 10 and len(wild) <= 1 + len(values) / 1000 and not (wild % 1 == 0).any():
        return None
    return (
        f"The outcome {name!r} has {count(len(stray), 'value')} far outside [0, 1], the range of a logistic curve. "
        f"{_DECLARE} If they are codes for a missing value, list them in `missing`."
    )
