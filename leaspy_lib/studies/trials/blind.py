"""The model of a trial, chosen and fitted without the arms."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.models import AutoModel, LogisticModel, Model, ProgressionModel, TrendModel, VisitDesign
from leaspy_lib.models.covariates import FIRST_AGE, targets_by_name
from leaspy_lib.models.planning import plan
from leaspy_lib.models.result import Result
from leaspy_lib.models.verdict import FEW_EVENTS

MOST_KNOTS, MOSTLY = 7, 0.8
COMPARED_SUBJECTS = 3000
ABOUT_TREATMENT = ("treatment", "control", "pooled")


def blinded(model: Model) -> ProgressionModel:
    """An unfitted copy without a treatment of its own."""
    if not isinstance(model, ProgressionModel):
        raise InputError(f"A trial needs a progression model, such as TrendModel(), not a {type(model).__name__}.")
    if model.settings.get("symptomatic"):
        raise InputError(
            "A blind fit cannot hold a symptomatic shift. Leave `symptomatic` out here, and fit that model to the "
            "trial by itself to tell a shift from a slowing."
        )
    return type(model)(**{name: value for name, value in model.settings.items() if name not in ABOUT_TREATMENT})


def covariates_of(model: ProgressionModel | None, data: Data) -> tuple[list[str], list[str]]:
    """The columns that its settings name: those of the subject, and those of the visit."""
    changing = [] if data.visit_covariates is None else list(data.visit_covariates.columns)
    targets = targets_by_name(model.resolved_settings, True, False, changing) if model else {}
    by_visit = [name for name, acts_on in targets.items() if "visit" in acts_on]
    return [name for name in targets if name not in (FIRST_AGE, *by_visit)], by_visit


def uncensored(data: Data) -> Data:
    """An outcome that lies mostly at its limits, such as a yes or no, would leave a normal law no scale to fit."""
    outcomes = dict(data.outcomes)
    for (name, outcome), values in zip(data.outcomes.items(), data.values.T, strict=True):
        if np.isin(values, outcome.limits).sum() > MOSTLY * np.isfinite(values).sum():
            outcomes[name] = replace(outcome, censored=False)
    return replace(data, outcomes=outcomes)


def fitted(model: ProgressionModel, data: Data, visits: np.ndarray, **options: Any) -> ProgressionModel:
    """A spline in the time since entry gets its knots at the `visits`, which count from the start of treatment."""
    settings = model.resolved_settings
    if settings.trend != "spline" or isinstance(model, AutoModel):
        return model.clone().fit(data, **options)
    blueprint = plan(settings, model.curve, model.shared_speed, data)[0]
    scales, starts = blueprint.scales, data.first_times if data.treatment_starts is None else data.treatment_starts
    times = np.r_[0, visits] + np.median(starts - data.first_times)
    times = np.r_[0, times[times > 1e-3 * visits[-1]]]
    if len(times) > 2:
        knots = times[np.unique(np.linspace(0, len(times) - 1, MOST_KNOTS).round().astype(int))]
        in_time = scales.time_knots if scales.entries_differ else tuple(knots + scales.origin)
        scales = replace(scales, entry_knots=tuple(knots), time_knots=in_time)
    template = model.clone()
    template.hold(Result(replace(blueprint, scales=scales), {}), VisitDesign())
    return template.clone(keep_reference=True).fit(data, **options)


def chosen(data: Data, visits: np.ndarray, **options: Any) -> ProgressionModel:
    """The lowest AIC among a line, a spline through the visits, either with serial deviations, and a logistic curve.

    A trial is about the mean course and the weight of each visit, on which the likelihood bears directly. Events then
    join the winner, if there are enough to fit. A large trial's candidates are compared on a sample.
    """
    data = uncensored(data)
    some = sample(data, COMPARED_SUBJECTS)

    def best(*candidates: ProgressionModel) -> ProgressionModel:
        return min(candidates, key=lambda each: each.fit_metrics["aic"])

    def fit(model: ProgressionModel, cohort: Data = some, **changes: Any) -> ProgressionModel:
        return fitted(type(model)(**model.settings | changes), cohort, visits, **options)

    def in_full(model: ProgressionModel) -> ProgressionModel:
        return model if some is data else fit(model, data)

    trend = fit(TrendModel(), deviations=["level", "slope"] if len(visits) > 1 else ["level"])
    if len(visits) > 1:
        trend = best(trend, fit(trend, trend="spline"))
    if len(visits) > 2:
        trend = best(trend, fit(trend, deviations=["level", "slope", "serial"]))
    winner = None
    with suppress(InputError):  # a curve needs bounded outcomes that worsen
        if (curve := fit(LogisticModel())).converged and best(trend, curve) is curve:
            winner = in_full(curve)
    winner = winner or in_full(trend)
    if data.events is not None:
        causes = data.events["EVENT_BOOL"].to_numpy()[data.events["EVENT_TIME"] > data.first_times]
        if causes.any() and np.bincount(causes)[1:].min() >= FEW_EVENTS:
            with suppress(InputError):  # too many outcomes for a hazard on them all
                winner = fit(winner, data, nb_events=int(causes.max()))
    return winner
