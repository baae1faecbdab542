"""Who is seen when, in a simulated cohort."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.settings import whole_number

MOST_SUBJECTS, MOST_CELLS = 20_000_000, 1_000_000_000


@dataclass(frozen=True)
class VisitDesign:
    """When subjects are seen, whatever their effects. What is left out is as in the model's own cohort."""

    n_visits: int | None = None
    interval: float | None = None
    jitter: float = 0.1  # the standard deviation of an interval's logarithm
    first_age: float | None = None
    first_age_std: float | None = None

    def __post_init__(self) -> None:
        if self.n_visits is not None:
            whole_number("n_visits", self.n_visits, 1, 100_000)
        age, spread, gap = (1 if each is None else each for each in (self.first_age, self.first_age_std, self.interval))
        if not (0 <= self.jitter < 5 and abs(age) < 1e15 and 0 <= spread < 1e15 and 0 < gap < 1e15):
            raise InputError("A visit design needs finite numbers: a positive interval, and no negative spread.")

    @classmethod
    def of(cls, data: Data) -> "VisitDesign":
        gaps = data.n_visits - data.n_subjects
        interval, first = float((data.last_times - data.first_times).sum() / gaps), data.first_times
        return cls(
            max(round(data.n_visits / data.n_subjects), 2), interval, 0.1, float(first.mean()), float(first.std())
        )

    def filled_from(self, other: "VisitDesign") -> "VisitDesign":
        return replace(self, **{f.name: getattr(other, f.name) for f in fields(self) if getattr(self, f.name) is None})

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's number of visits, and all their ages."""
        if not (self.n_visits and self.interval) or self.first_age is None or self.first_age_std is None:
            raise InputError("This model does not say when subjects are seen: give `visits` with every field set.")
        gaps = self.interval * random.lognormal(-(self.jitter**2) / 2, self.jitter, (count, self.n_visits))
        gaps[:, 0] = random.normal(self.first_age, self.first_age_std, count)
        return np.full(count, self.n_visits), gaps.cumsum(1).ravel()


def schedule(
    blueprint: Blueprint,
    visits: VisitDesign | Data,
    count: int,
    covariates: pd.DataFrame | None,
    random: np.random.Generator,
) -> Data:
    """Subjects with visit ages and covariates, but nothing measured yet."""
    most_visits = visits.n_visits / visits.n_subjects if isinstance(visits, Data) else visits.n_visits or 0
    if whole_number("n_subjects", count, 1, MOST_SUBJECTS) * most_visits * len(blueprint.outcomes) > MOST_CELLS:
        raise InputError(f"That cohort would have over {MOST_CELLS:,} values. Ask for fewer subjects or visits.")
    if isinstance(visits, Data):
        whole = count == visits.n_subjects
        real = (
            visits
            if whole
            else visits.take(np.sort(random.choice(visits.n_subjects, count, count > visits.n_subjects)))
        )
        counts, times, covariates = real.visit_counts, real.times, real.covariates if covariates is None else covariates
    else:
        real, (counts, times) = None, visits.draw(count, random)
    if covariates is not None and len(covariates) != count:
        raise InputError(f"covariates has {len(covariates):,} rows, and needs one for each of the {count:,} subjects.")
    ids = ("S" + pd.RangeIndex(1, count + 1).astype("str").str.zfill(len(str(count)))).rename("ID")
    columns = {
        each.name: covariates[each.name].to_numpy()
        if covariates is not None and each.name in covariates
        else each.draw(count, random)
        for each in blueprint.covariates
        if each.name in blueprint.covariate_columns
    }
    frame = pd.DataFrame(columns, index=ids) if columns else None
    known = pd.DataFrame() if real is None or real.visit_covariates is None else real.visit_covariates
    changing = {
        each.name: known[each.name] if each.name in known else each.draw(len(times), random)
        for each in blueprint.visit_covariates
    }
    return Data(
        ids,
        np.r_[0, counts.cumsum()],
        times,
        np.empty((len(times), 0)),
        {},
        covariates=frame,
        visit_covariates=pd.DataFrame(changing) if changing else None,
        treatment_starts=None if real is None else real.treatment_starts,
    )


def drop_out(plan: Data, chance: float, random: np.random.Generator) -> Data:
    """Before each visit but the first, a subject leaves for good with this chance."""
    if not chance:
        return plan
    attended = random.geometric(chance, plan.n_subjects)
    held = np.arange(plan.n_visits) < (plan.starts[:-1] + attended)[plan.subject_of_visit]
    return plan.keep_visits(held, hindsight=True)
