"""Cohorts drawn from a model, with the truth behind them."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.settings import whole_number
from leaspy_lib.parts.effects import LOG_STD, MEAN, SLOPES, SOURCES, TAU, XI
from leaspy_lib.parts.population import Population

MOST_SUBJECTS, MOST_CELLS = 20_000_000, 1_000_000_000
CELLS_PER_PASS = {"cpu": 100_000, "cuda": 20_000_000}


class Simulation(NamedTuple):
    data: Data
    individual_parameters: pd.DataFrame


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
        counts, times = visits.draw(count, random)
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
    return Data(ids, np.r_[0, counts.cumsum()], times, np.empty((len(times), 0)), {}, covariates=frame)


def draw_effects(
    population: Population, design: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The effects (N, D), and each subject's cluster."""
    tables, weights = population.effects.tables[0].cpu().numpy(), population.effects.log_weights[0].exp().cpu().numpy()
    cluster = random.choice(len(weights), len(design), p=weights / weights.sum())
    means = tables[cluster, :, MEAN] + design @ tables[0, :, SLOPES].T
    return means + np.exp(tables[..., LOG_STD])[cluster] * random.standard_normal(means.shape), cluster


def drop_out(plan: Data, chance: float, random: np.random.Generator) -> Data:
    """Before each visit but the first, a subject leaves for good with this chance."""
    if not chance:
        return plan
    attended = random.geometric(chance, plan.n_subjects)
    return plan.keep_visits(np.arange(plan.n_visits) < (plan.starts[:-1] + attended)[plan.subject_of_visit])


def add_events(
    blueprint: Blueprint,
    population: Population,
    plan: Data,
    effects: np.ndarray,
    pace: np.ndarray,
    random: np.random.Generator,
) -> Data:
    """Events end follow-up, and are censored at the last planned visit. The first visit always takes place."""
    assert population.events
    like, first = population.events.table, plan.first_times
    speed, design = np.exp(effects[:, XI]), blueprint.design(plan.covariates, first)
    log_risk = population.events.log_risk(
        like.new_tensor(effects[:, SOURCES].T)[None, :, None], like.new_tensor(design.T)
    )[0, :, 0].T
    start = like.new_tensor(speed * (first - effects[:, TAU]) * blueprint.delayed_entry)
    latent, cause = population.events.first_event(
        log_risk, start, like.new_tensor(random.exponential(size=log_risk.shape))
    )
    wait = effects[:, TAU] + latent.cpu().numpy() / speed - first
    with np.errstate(divide="ignore"):
        age = first + np.where(wait > 0, wait / pace, wait)
    events = {
        "EVENT_TIME": np.minimum(age, plan.last_times),
        "EVENT_BOOL": cause.cpu().numpy() * (age <= plan.last_times),
    }
    followed = plan.times <= np.maximum(age, first)[plan.subject_of_visit]
    return replace(plan, events=pd.DataFrame(events, index=plan.ids)).keep_visits(followed)


def add_measurements(
    blueprint: Blueprint,
    population: Population,
    plan: Data,
    effects: np.ndarray,
    pace: np.ndarray,
    missing: float,
    random: np.random.Generator,
) -> Data:
    """Declared outcomes stay within their limits, as real ones do. Every subject keeps at least one value."""
    like, subject, size = population.lines, plan.subject_of_visit, len(blueprint.outcomes)
    ages = plan.times + ((pace - 1)[subject] * (plan.times - plan.first_times[subject]))
    declared = [name for name, outcome in blueprint.outcomes.items() if outcome.declared]
    values, visits_per_pass = np.empty((plan.n_visits, size)), max(CELLS_PER_PASS[like.device.type] // size, 1)
    for first in range(0, plan.n_visits, visits_per_pass):
        rows = slice(first, first + visits_per_pass)
        links = population.links(like.new_tensor(effects[subject[rows]])[..., None], like.new_tensor(ages[rows]))
        uniform = torch.from_numpy(random.uniform(1e-16, 1, links.shape)).to(like)
        values[rows] = blueprint.own_units(population.measurements(links, uniform)[..., 0].cpu().numpy(), declared)
    levelled = [name in blueprint.top_levels and blueprint.laws[name] == "ordinal" for name in blueprint.outcomes]
    values[:, levelled] = values[:, levelled].round(9)
    data = replace(plan, values=values, outcomes=blueprint.outcomes)
    if not missing:
        return data
    lost = (random.random(values.shape) < missing)[:, blueprint.user_order]
    unseen = np.logical_and.reduceat(lost.all(1), plan.starts[:-1])
    lost[plan.starts[:-1][unseen]] = False
    values[lost] = np.nan
    return data.keep_visits(~lost.all(1))
