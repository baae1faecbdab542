"""What the report says and shows, section by section."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from leaspy_lib.data import Data, Timeline
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.models import AutoModel, ProgressionModel
from leaspy_lib.models.base import Model
from leaspy_lib.models.covariates import FIRST_AGE
from leaspy_lib.models.individuals import line_columns
from leaspy_lib.models.landmarks import follow_up
from leaspy_lib.parts.noise.deviations import SERIAL
from leaspy_lib.report import plots, tables
from leaspy_lib.report.figures import DPI, panels, row_panels, title, to_png
from leaspy_lib.report.plots.cohort import SubjectForecast
from leaspy_lib.report.tables import Table
from leaspy_lib.report.ticks import stamp_ticks
from leaspy_lib.report.wording import moment
from leaspy_lib.studies import predictive_check

MAX_OUTCOMES = 30  # in figures; tables have them all
MAX_ROWS = 60  # in figures with a row for each outcome
MAX_SOURCES = MAX_EFFECTS = 6
PIXELS_PER_INCH = 100


class Picture(NamedTuple):
    name: str | None  # None if it shows individual subjects, and so must stay in the report
    caption: str
    png: bytes
    width: int


Item = str | Table | Picture


def picture(
    name: str | None, caption: str, draw: Callable[[Any, Axes], object], each: Sequence, axes: list[Axes] | None = None
) -> Picture:
    """One figure, with a panel for `each` item."""
    wide = len(each) in (1, 2, 4)
    axes = axes or (panels(len(each), 2, size=(5.4, 3.4)) if wide else panels(len(each)))
    for item, ax in zip(each, axes, strict=True):
        draw(item, ax)
    return _drawn(name, caption, *axes)


def _drawn(name: str | None, caption: str, *axes: Axes) -> Picture:
    for ax in axes:
        stamp_ticks(ax)
    figure = axes[0].figure
    return Picture(name, caption, to_png(figure), round(figure.bbox.width / DPI * PIXELS_PER_INCH))


def shown(model: Model) -> list[str]:
    return list(model.outcomes)[:MAX_OUTCOMES]


def cohort(data: Data) -> Iterator[Item]:
    yield tables.cohort(data)
    yield tables.outcomes(data)
    histograms = [plots.entry_ages, plots.follow_up, plots.visit_counts]
    if (data.first_times == data.first_times[0]).all():
        histograms.remove(plots.entry_ages)
    yield picture("cohort", "When and how often subjects were seen.", lambda plot, ax: plot(data, ax), histograms)


def convergence(model: ProgressionModel) -> Iterator[Item]:
    # One trace for each kind of parameter: v0[MMSE] stands for every v0.
    names = model.traces.columns[~model.traces.columns.str.split("[").str[0].duplicated()]
    if len(model.traces) and model.blueprint.structure.n_effects:  # an exact maximum leaves nothing to watch
        caption = (
            "The log-likelihood by iteration, which should end flat, and one parameter of each kind. Parameters go on "
            "wandering with Monte Carlo noise, so the estimates average the last iterations."
        )
        yield picture("convergence", caption, lambda name, ax: plots.trace(model, name, ax), list(names[:12]))


def course(model: ProgressionModel, data: Data, effects: pd.DataFrame) -> Iterator[Item]:
    if not model.blueprint.curve:
        caption = "The average subject's course and its 95% confidence band, with the measurements grouped by time."
        yield picture(
            "average_course", caption, lambda name, ax: plots.average_course(model, data, name, ax=ax), shown(model)
        )
        return
    age = moment(data.timeline)
    yield f"Disease {age} puts every subject on one clock: the {age} at which the average subject is at the same stage."
    yield picture(
        "average_course",
        f"The average subject's course and its 95% confidence band, with the measurements grouped by disease {age}.",
        lambda name, ax: plots.average_course(model, data, name, effects, ax),
        shown(model),
    )
    if 1 < len(model.outcomes) <= MAX_ROWS:
        yield _drawn("timeline", "The order in which outcomes change.", plots.timeline(model, data, effects))
    if pairs := list(islice(combinations(model.outcomes, 2), 6)):
        yield picture(
            "outcome_against_outcome",
            f"The path through pairs of outcomes, marked with disease {age}s. Timing and speed move a subject along it"
            + ("; sources move the path itself, shown at ±1 standard deviation." if model.n_sources else "."),
            lambda pair, ax: plots.outcome_against_outcome(model, data, pair[0], pair[1], effects, ax),
            pairs,
        )


def parameters(model: Model, data: Data) -> Iterator[Item]:
    if isinstance(model, ProgressionModel) and (covariates := model.blueprint.covariates):
        values = (f"{each.name} = {each.levels[0] if each.levels else format(each.centre, 'g')}" for each in covariates)
        yield f"The parameters describe a subject with {', '.join(values)}."
    yield tables.parameters(model.summary(), model.meanings(), data.timeline, data.event_names)
    yield tables.settings(model)


def search(model: AutoModel) -> Iterator[Item]:
    yield tables.candidates(model.candidates)


def variation(model: ProgressionModel, data: Data, effects: pd.DataFrame) -> Iterator[Item]:
    clocked, lines = bool(model.blueprint.curve), list(line_columns(model.blueprint))
    if not (names := ["tau", "xi"] if clocked else lines[:MAX_EFFECTS]):
        return
    caption = "Subjects' most likely effects. " + (
        "A lower tau is an earlier course; xi = 0.7 is twice the average speed."
        if clocked
        else "They are departures from the average course on the model's scale, where higher is worse."
    )
    yield picture(
        "effects", caption, lambda name, ax: plots.individual_effects(effects, name, ax, data.timeline), names
    )
    if sources := range(min(model.n_sources, MAX_SOURCES) if len(model.outcomes) <= MAX_ROWS else 0):
        yield picture(
            "sources",
            "What each source does: how far each outcome runs ahead of the average course, or behind it, in a subject "
            "one standard deviation up on that source.",
            lambda source, ax: plots.source_effects(model, source, ax),
            sources,
            row_panels(len(sources), len(model.outcomes)),
        )
    yield tables.shrinkage(model.shrinkage(data))


def clusters(model: ProgressionModel, data: Data) -> Iterator[Item]:
    yield picture(
        "clusters",
        "The course of each cluster's typical subject with its 95% confidence band, and its share of the cohort.",
        lambda name, ax: plots.cluster_courses(model, data, name, ax),
        shown(model),
    )


def events(model: ProgressionModel, data: Data, evaluation: Evaluation | None) -> Iterator[Item]:
    if data.events is not None and (follow_up(data)[0] > 0).any():
        caption = "The incidence predicted from each subject's first visit alone, against the Aalen–Johansen estimate."
        yield _drawn("incidence", caption, plots.incidence(model, data))
    if evaluation and len(evaluation.event_scores):
        yield tables.event_scores(evaluation, data.timeline, data.event_names)
    if evaluation and len(evaluation.calibration):
        yield picture(
            "calibration",
            "Calibration in groups of rising predicted risk, with 95% intervals. Right risks lie on the diagonal.",
            lambda event, ax: plots.calibration(evaluation, event, ax, data.event_names),
            list(evaluation.calibration.index.unique("event")),
        )


def patients(model: Model, data: Data, known_visits: int) -> Iterator[Item]:
    followed = data.visit_counts >= min(known_visits + 2, data.visit_counts.max())
    names = shown(model)[:4]
    ids = sample(data.take(followed), 3 if len(names) > 1 else 6).ids
    forecasts = [SubjectForecast.of(model, data, subject, known_visits) for subject in ids]

    def draw(item: tuple[str, int], ax: Axes) -> None:
        forecasts[item[1]].draw(item[0], ax)
        title(ax, f"Subject {'ABCDEF'[item[1]]}")

    each = list(product(names, range(len(ids))))
    caption = (
        f"Forecasts from the first {known_visits} visits of subjects picked by a hash of their IDs, among those with "
        "later visits. The bands are for a measurement. These subjects took part in the fit."
    )
    yield picture(None, caption, draw, each, panels(len(each), min(len(ids), 3)))


def checks(model: ProgressionModel, data: Data, effects: pd.DataFrame) -> Iterator[Item]:
    table = predictive_check(model, data)
    names = [name for name in shown(model) if name in set(table["outcome"])]
    if SERIAL not in model.blueprint.deviations and not model.visit_covariate_columns:  # fitted values lack those
        yield picture(
            "residuals",
            "Residuals in groups of the fitted value: the median, and the 10th to 90th percentile. Medians should lie "
            "near zero, except for an outcome with few levels.",
            lambda name, ax: plots.residuals(model, data, name, effects, ax),
            names,
        )
    if data.n_visits > data.n_subjects:
        residuals = plots.forecast_residuals(model, data)
        yield picture(
            "residual_quantiles",
            "Each measurement against its forecast from the earlier visits, as a normal score. If the model is right, "
            "the quantiles mostly keep to the band.",
            lambda name, ax: plots.residual_quantiles(residuals, name, ax),
            names,
        )
        yield picture(
            "serial_correlation",
            "The correlation of those scores between a subject's visits. Points beyond their bars show a persistence "
            "that the model lacks, which a serial deviation would add.",
            lambda name, ax: plots.serial_correlation(residuals, name, ax),
            names,
        )
    yield picture(
        "predictive_check",
        f"Predictive check: the 10th, 50th and 90th percentile of the measurements by {data.timeline.noun}, over bands "
        "that hold 95% of the same percentiles in cohorts simulated at the same visits. A line that leaves its band "
        "shows misfit, or enrolment and dropout that depend on the disease."
        + " If people enrol because they are ill, add the covariate age_at_first_visit."
        * (data.timeline.is_age and bool(model.blueprint.curve) and FIRST_AGE not in model.blueprint.terms),
        lambda name, ax: plots.predictive_check(table, name, ax, data.timeline),
        names,
    )


def forecasts(evaluation: Evaluation, timeline: Timeline) -> Iterator[Item]:
    yield (
        f"Subjects were split into {evaluation.folds} folds. Each method was fitted without a fold, and forecast its "
        f"subjects' later visits from their first {evaluation.known_visits}."
    )
    yield tables.errors(evaluation)
    yield picture(
        "forecast_errors",
        "Mean absolute error against the time ahead.",
        lambda name, ax: plots.forecast_errors(evaluation, name, ax, timeline),
        list(evaluation.errors.index.unique("outcome"))[:MAX_OUTCOMES],
    )
