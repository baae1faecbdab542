"""A fitted progression model. `effects` is `model.personalize(data)`: pass it to several figures to compute it once."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from leaspy_lib.data import Data, Timeline
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.evaluation.risk_scores import quantile_groups
from leaspy_lib.models import ProgressionModel, landmarks
from leaspy_lib.models.covariates import FIRST_AGE
from leaspy_lib.models.individuals import FIRST_VISIT
from leaspy_lib.models.scores import censoring_weights
from leaspy_lib.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    STEPS,
    color,
    column_of,
    given_or_new,
    legend,
    literal,
    name_rows,
    outcome_axis,
    title,
)
from leaspy_lib.report.plots.course import draw_course, draw_courses, since_entry
from leaspy_lib.report.wording import capitalized, event_name, moment, time_axis, timeline_of


def _disease_axis(ax: Axes, model: ProgressionModel, data: Data) -> Axes:
    clock = timeline_of(data, model)
    return time_axis(ax, clock, f"Disease {moment(clock)}")


def _reference_age(model: ProgressionModel) -> float:
    if not model.blueprint.curve:
        raise InputError("This model has no disease clock. Draw `average_course` or `subject_lines` instead.")
    return float(np.sum(model.parameters["tau_mean"] * model.parameters.get("probs", 1)))


def _entries(model: ProgressionModel, ages: np.ndarray) -> np.ndarray:
    """Along the disease clock, a trend since entry is held where it stands at a usual visit."""
    return ages - model.blueprint.scales.follow_up * 0.75


def _course(model: ProgressionModel, ages: np.ndarray, **effects: float) -> pd.DataFrame:
    """The trajectory of the average subject, or of one who differs from it in these effects."""
    average = {"tau": _reference_age(model), "xi": 0.0} | {f"sources_{m}": 0.0 for m in range(model.n_sources)}
    subjects = pd.DataFrame({FIRST_VISIT: _entries(model, ages), **average, **effects}).rename_axis("ID")
    return model.estimate(pd.DataFrame({"ID": subjects.index, "TIME": ages}), subjects)


def _disease_ages(model: ProgressionModel, data: Data, effects: pd.DataFrame) -> np.ndarray:
    reference = _reference_age(model)
    tau, xi = effects.loc[data.ids, ["tau", "xi"]].to_numpy()[data.subject_of_visit].T
    return reference + np.exp(xi) * (data.times - tau)


def _personalized(model: ProgressionModel, data: Data, effects: pd.DataFrame | None) -> tuple[Data, pd.DataFrame]:
    return model.prepared(data), model.personalize(data) if effects is None else effects


def _span(ages: np.ndarray) -> np.ndarray:
    return np.linspace(np.quantile(ages, 0.01), np.quantile(ages, 0.99), 100)


def _ages_to_show(model: ProgressionModel, data: Data, effects: pd.DataFrame | None) -> np.ndarray:
    """The disease ages that the cohort has been seen at."""
    return _span(_disease_ages(model, *_personalized(model, data, effects)))


def _spread(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """The median and the 10th to 90th percentile of y, in groups of x."""
    points = pd.DataFrame({"x": x, "y": y}).dropna()
    groups = points.groupby(quantile_groups(points["x"].to_numpy(), most=12))
    at, (low, median, high) = groups["x"].median(), (groups["y"].quantile(share) for share in (0.1, 0.5, 0.9))
    ax.vlines(at, low, high, color="0.6", linewidth=1, label="Measured, 10–90%")
    ax.plot(at, median, "ko", markersize=3, label="Measured, median", zorder=4)


def trace(model: ProgressionModel, parameter: str = "log_likelihood", ax: Axes | None = None) -> Axes:
    """A column of `model.traces` over the iterations."""
    if parameter not in model.traces:
        raise unknown("trace", parameter, model.traces.columns)
    values, ax = model.traces[parameter].dropna(), given_or_new(ax)
    ax.plot(values.index, values, color=BLUE, linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=STEPS))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_xlabel("Iteration")
    title(ax, literal(parameter, 34, lines=1))
    return ax


def average_course(
    model: ProgressionModel, data: Data, outcome: str, effects: pd.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """The average subject's course and its confidence band, with the measurements placed at each subject's disease
    age, or without a clock at the time since the first visit."""
    column, data, ax = column_of(model, outcome), model.prepared(data), given_or_new(ax)
    if not model.blueprint.curve:
        _spread(ax, since_entry(data), data.values[:, column])
        return legend(draw_courses(ax, data, outcome, {"Average subject": model.course()}))
    effects = _personalized(model, data, effects)[1]
    ages = _ages_to_show(model, data, effects)
    course = model.course({each.name: each.centre for each in model.blueprint.covariates if each.name == FIRST_AGE})
    draw_course(ax, ages, course.band(ages, _entries(model, ages))[:, column], "Average subject")
    _spread(ax, _disease_ages(model, data, effects), data.values[:, column])
    _disease_axis(outcome_axis(ax, model, outcome), model, data)
    return legend(ax)


def timeline(model: ProgressionModel, data: Data, effects: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """All average courses on the model's scale: as curves, or as shaded rows if they outnumber the colours."""
    ages = _ages_to_show(model, data, effects)
    course = _course(model, ages)
    scaled = np.array([outcome.scale(course[name]) for name, outcome in model.outcomes.items()])
    order, label = np.argsort(-scaled.mean(1)), "Model's scale (0 best, 1 worst)"
    if len(order) > len(PALETTE):
        ax = name_rows(ax, course.columns[order])
        mesh = ax.pcolormesh(ages, np.arange(len(order)), scaled[order], cmap="cividis_r")
        ax.figure.colorbar(mesh, ax=ax, label=label, aspect=40, fraction=0.25)
    else:
        ax = given_or_new(ax)
        lines = [ax.plot(ages, scaled[column], color=color(column))[0] for column in order]
        legend(ax, handles=lines, labels=[literal(name, 30, lines=1) for name in course.columns[order]], fontsize=8.5)
        ax.set_ylabel(label)
    return _disease_axis(ax, model, data)


def outcome_against_outcome(
    model: ProgressionModel, data: Data, x: str, y: str, effects: pd.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """The average path through two outcomes, marked with disease ages, and the paths one source away from it."""
    columns, ages, ax = (
        [column_of(model, x), column_of(model, y)],
        _ages_to_show(model, data, effects),
        given_or_new(ax),
    )
    if model.n_sources:
        leads = _leads(model)[:, columns]
        source = int(np.abs(np.diff(leads)).argmax())
        for shift, style in ((1, "--"), (-1, ":")):
            path = _course(model, ages, **{f"sources_{source}": shift})
            ax.plot(path[x], path[y], style, color=ORANGE, linewidth=1, label=f"Source at {'+' if shift > 0 else '−'}1")
        title(ax, f"Shifted along sources_{source}")
    path = _course(model, ages)
    points = path[[x, y]].to_numpy()
    travelled = (np.abs(points - points[0]) / np.ptp(points, axis=0).clip(1e-300)).sum(1)
    marks = np.searchsorted(travelled, np.array([0.05, 0.35, 0.65, 0.9]) * travelled[-1]).tolist()
    ax.plot(*points.T, "o-", color=BLUE, markersize=4, markevery=marks, label="Average subject")
    beside = (5, -9) if np.prod(points[-1] - points[0]) > 0 else (5, 4)
    shown = ages * timeline_of(data, model).shown_per_time
    for mark in marks:
        label = f"{shown[mark]:.{0 if np.ptp(shown) > 8 else 1}f}"
        ax.annotate(label, tuple(points[mark]), beside, textcoords="offset points", size=8)
    ax.set(xlabel=literal(x, 34, lines=1), ylabel=literal(y))
    return legend(ax)


def _leads(model: ProgressionModel) -> np.ndarray:
    """How far ahead in disease time each source (S, K) puts each outcome."""
    return model.parameters["mixing_matrix"] / model.parameters["v0"]


def source_effects(model: ProgressionModel, source: int = 0, ax: Axes | None = None) -> Axes:
    """How far ahead of the average course each outcome is, in a subject one standard deviation up on a source."""
    if not 0 <= source < model.n_sources:
        raise InputError(f"The model has {model.n_sources} sources, numbered from 0.")
    leads, ax = _leads(model)[source], name_rows(ax, model.outcomes)
    ax.barh(range(len(leads)), leads, color=np.where(leads > 0, ORANGE, BLUE))
    ax.axvline(0, color=GREY, linewidth=0.8)
    time_axis(ax, model.timeline, "Time behind (−) or ahead (+)")
    title(ax, f"sources_{source}")
    return ax


def individual_effects(
    effects: pd.DataFrame, name: str = "tau", ax: Axes | None = None, timeline: Timeline | None = None
) -> Axes:
    """The distribution of one effect over subjects, by cluster in a mixture."""
    values, ax = effects[name], given_or_new(ax)
    edges = np.histogram_bin_edges(values, 25)
    clusters = np.asarray(effects.get("cluster", np.zeros(len(values), int)))
    for cluster in np.unique(clusters):
        counts = np.histogram(values[clusters == cluster], edges)[0]
        ax.stairs(counts, edges, fill=True, alpha=0.6, color=color(cluster), label=f"Cluster {cluster}")
    ax.set(xlabel="Log of relative speed, xi" if name == "xi" else literal(name), ylabel="Subjects")
    if name == "tau":
        timeline = timeline or Timeline()
        time_axis(ax, timeline, f"Reference {moment(timeline)}, tau")
    return legend(ax) if "cluster" in effects else ax


def residuals(
    model: ProgressionModel, data: Data, outcome: str, effects: pd.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """Measured minus fitted values, against the fitted value."""
    column, (data, effects), ax = column_of(model, outcome), _personalized(model, data, effects), given_or_new(ax)
    visits = pd.DataFrame({"ID": data.ids[data.subject_of_visit], "TIME": data.times})
    fitted = model.estimate(visits, effects)[outcome].to_numpy()
    ax.axhline(0, color=BLUE, linewidth=1)
    _spread(ax, fitted, data.values[:, column] - fitted)
    ax.set(xlabel=f"Fitted {literal(outcome, 28, lines=1)}", ylabel="Measured − fitted")
    return ax


def incidence(model: ProgressionModel, data: Data, ax: Axes | None = None) -> Axes:
    """Each event's mean incidence as predicted from the first visit, against the Aalen–Johansen estimate.

    The mean is over at most 500 subjects.
    """
    data, ax = model.prepared(data), given_or_new(ax)
    data = data.take(landmarks.follow_up(data)[0] > 0)
    times, causes = landmarks.follow_up(data)
    horizons = np.linspace(0, np.quantile(times, 0.95), 7)[1:]
    predicted = landmarks.landmark_risks(model, sample(data, 500), 0, horizons).mean(0)
    weights, order = censoring_weights(times, causes, horizons[-1]), np.argsort(times)
    for event, curve in enumerate(predicted.T):
        cases = np.cumsum((weights * (causes == event + 1))[order]) / len(times)
        name = literal(capitalized(event_name(model.event_names | data.event_names, event + 1)), 30, lines=1)
        steps = np.linspace(0, horizons[-1], 200)
        observed = np.append(0, cases)[np.searchsorted(times[order], steps, "right")]
        ax.step(steps, observed, where="post", color=color(event), linewidth=1, label=f"{name}, observed")
        ax.plot(horizons, curve, "o", markerfacecolor="white", color=color(event), label=f"{name}, predicted")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    time_axis(ax, timeline_of(data, model), "Time since the first visit").set(
        ylabel="Cumulative incidence", ylim=(0, None)
    )
    return legend(ax, loc="upper left")
