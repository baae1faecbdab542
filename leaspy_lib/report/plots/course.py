"""The typical subject's course with its confidence band, against the time since the first visit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.course import Course
from leaspy_lib.report.figures import BLUE, PALETTE, color, column_of, given_or_new, legend, literal, outcome_axis
from leaspy_lib.report.wording import setting, time_axis, timeline_of

MOST_LINES = 80


def draw_course(ax: Axes, x: np.ndarray, band: np.ndarray, label: str = "Typical subject", shade: str = BLUE) -> None:
    """One outcome (3, T) of `Course.band`."""
    ax.plot(x, band[0], color=shade, linewidth=2, label=label, zorder=3)
    ax.fill_between(x, *band[1:], color=shade, alpha=0.25, linewidth=0, zorder=2.5)


def since_entry(data: Data) -> np.ndarray:
    return data.times - data.first_times[data.subject_of_visit]


def draw_courses(ax: Axes, data: Data, outcome: str, courses: dict[str, Course]) -> Axes:
    """Over the follow-up that all but a few visits fall in. Draw anything else first."""
    elapsed = np.linspace(0, np.quantile(since_entry(data), 0.99), 50)
    for number, (label, course) in enumerate(courses.items()):
        band = course.band(course.entry + elapsed)[:, column_of(course.model, outcome)]
        draw_course(ax, elapsed, band, label, color(number))
    time_axis(outcome_axis(ax, course.model, outcome), timeline_of(data, course.model), "Time since the first visit")
    return ax


def subject_lines(model: ProgressionModel, data: Data, outcome: str, ax: Axes | None = None) -> Axes:
    """The measurements of up to 80 subjects, picked by a hash of their IDs, behind the typical course."""
    column, data, ax = column_of(model, outcome), model.prepared(data), given_or_new(ax)
    some = sample(data, MOST_LINES)
    visits = np.split(np.column_stack([since_entry(some), some.values[:, column]]), some.starts[1:-1])
    lines = [points[~np.isnan(points[:, 1])] for points in visits]
    ax.add_collection(LineCollection(lines, colors="0.55", linewidths=0.5, alpha=0.6, label="Subjects"))
    return legend(draw_courses(ax, data, outcome, {"Typical subject": model.course()}))


def covariate_courses(
    model: ProgressionModel, data: Data, outcome: str, covariate: str, ax: Axes | None = None
) -> Axes:
    """The typical course at the reference of a covariate, and at each value that is set against it."""
    course, ax = model.course(), given_or_new(ax)
    if not (contrasts := [each for each in course.contrasts if each.covariate == covariate]):
        raise unknown("covariate", covariate, {each.covariate for each in course.contrasts})
    values = [contrasts[0].reference, *(each.value for each in contrasts)][: len(PALETTE)]
    courses = {literal(setting(covariate, value), 30, 1): course.with_covariate(covariate, value) for value in values}
    return legend(draw_courses(ax, data, outcome, courses), everywhere=True)


def cluster_courses(model: ProgressionModel, data: Data, outcome: str, ax: Axes | None = None) -> Axes:
    """The course of each cluster's typical subject."""
    if model.n_clusters < 2:
        raise InputError("The model has no clusters.")
    shares = enumerate(model.parameters["probs"])
    courses = {f"Cluster {cluster} ({share:.0%})": model.course(cluster=cluster) for cluster, share in shares}
    return legend(draw_courses(given_or_new(ax), data, outcome, courses))
