"""The cohort, and one subject's forecast."""

from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.base import Model
from leaspy_lib.report.figures import BLUE, STEPS, column_of, given_or_new, legend, outcome_axis
from leaspy_lib.report.wording import capitalized, time_axis, timeline_of


def _histogram(values: np.ndarray, label: str, ax: Axes | None, bins: int | np.ndarray = 20) -> Axes:
    ax = given_or_new(ax)
    ax.stairs(*np.histogram(values, bins), fill=True, color=BLUE, alpha=0.7)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=STEPS))
    ax.set(xlabel=label, ylabel="Subjects")
    return ax


def entry_ages(data: Data, ax: Axes | None = None) -> Axes:
    timeline = timeline_of(data)
    label = timeline.label(f"{capitalized(timeline.noun)} at the first visit")
    return _histogram(data.first_times * timeline.shown_per_time, label, ax)


def follow_up(data: Data, ax: Axes | None = None) -> Axes:
    timeline = timeline_of(data)
    spans = (data.last_times - data.first_times) * timeline.shown_per_time
    return _histogram(spans, timeline.label("Time from first to last visit"), ax)


def visit_counts(data: Data, ax: Axes | None = None) -> Axes:
    most = data.visit_counts.max()
    step = 1 + most // 30
    ax = _histogram(data.visit_counts, "Visits", ax, bins=np.arange(0.5, most + step, step))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=STEPS))
    return ax


def forecast(
    model: Model,
    data: Data,
    subject: object,
    outcome: str,
    *,
    known_visits: int | None = None,
    horizon: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The forecast from a subject's first `known_visits` (all by default), with its 50% and 95% bands.

    Later visits are open circles. The forecast runs `horizon` past the last known visit: by default to the last visit,
    and at least as long again as the known visits span.
    """
    return SubjectForecast.of(model, data, subject, known_visits, horizon).draw(outcome, given_or_new(ax))


class SubjectForecast(NamedTuple):
    """What `forecast` shows, for all outcomes at once."""

    model: Model
    own: Data
    known: np.ndarray
    ages: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def of(
        cls, model: Model, data: Data, subject: object, known_visits: int | None, horizon: float | None = None
    ) -> Self:
        chosen = data.ids.astype(str) == str(subject)
        if not chosen.any():
            raise InputError("That subject is not in the data.")
        own = model.prepared(data.take(chosen)).without_events()
        known = np.arange(own.n_visits) < (known_visits or own.n_visits)
        now = own.times[known][-1]
        horizon = (
            horizon or max(own.times[-1] - now, now - own.times[0]) or (model.scope.follow_up if model.scope else 5.0)
        )
        ages = np.linspace(own.times[0] if hasattr(model, "estimate") else now, now + horizon, 40)
        quantiles = model.forecast_quantiles(own.keep_visits(known), {subject: ages}, [0.025, 0.25, 0.5, 0.75, 0.975])
        return cls(model, own, known, ages, quantiles)

    def draw(self, outcome: str, ax: Axes) -> Axes:
        model, own, known, ages, quantiles = self
        column = column_of(model, outcome)
        lowest, low, median, high, highest = quantiles[:, column].T
        ax.axvline(own.times[known][-1], color="0.75", linewidth=0.8, linestyle=":")
        ax.fill_between(ages, lowest, highest, color=BLUE, alpha=0.15, linewidth=0, label="95% band")
        ax.fill_between(ages, low, high, color=BLUE, alpha=0.3, linewidth=0, label="50% band")
        ax.plot(ages, median, color=BLUE, label="Median")
        for shown, face, label in ((known, "black", "Known visits"), (~known, "white", "Later visits")):
            if shown.any():
                ax.plot(own.times[shown], own.values[shown, column], "ko", ms=4, mfc=face, label=label)
        time_axis(outcome_axis(ax, model, outcome), timeline_of(own, model))
        return legend(ax)
