"""The tables of evaluations and studies, drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from leaspy_lib.data import Timeline
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.evaluation.landmarks import ANY_EVENT
from leaspy_lib.report.figures import BLUE, GREY, ORANGE, PALETTE, given_or_new, legend, literal, name_rows
from leaspy_lib.report.wording import event_name, time_axis

METHODS = {"model": "This model", "last_value": "Last value", "lme": "Linear mixed", "boosting": "Boosting"}
LINES = {"model": (BLUE, "o-"), "last_value": (GREY, "s:"), "lme": (ORANGE, "^--"), "boosting": (PALETTE[2], "D-.")}


def _rows(table: pd.DataFrame, column: str, name: str) -> pd.DataFrame:
    if table.empty:
        raise InputError(f"There is nothing to draw for any {column}: the evaluation's notes say why.")
    table = table.reset_index()
    if name not in set(table[column]):
        raise unknown(column, name, table[column].unique())
    return table[table[column] == name]


def forecast_errors(
    evaluation: Evaluation, outcome: str, ax: Axes | None = None, timeline: Timeline | None = None
) -> Axes:
    """The cross-validated mean absolute error against the time ahead, beside the baselines'."""
    errors, ax = _rows(evaluation.errors_by_horizon, "outcome", outcome), given_or_new(ax)
    for method in errors["method"].unique():
        rows, (color, style) = errors[errors["method"] == method], LINES[method]
        ax.plot(rows["horizon"], rows["mae"], style, color=color, markersize=4, label=METHODS[method])
    time_axis(ax, timeline or Timeline(), "Time since the last known visit")
    ax.set(ylabel=f"Error in {'log ' * (outcome in evaluation.log_outcomes)}{literal(outcome, 20)}", ylim=(0, None))
    return legend(ax)


def calibration(
    evaluation: Evaluation,
    event: str | int = ANY_EVENT,
    ax: Axes | None = None,
    event_names: Mapping[int, str] | None = None,
) -> Axes:
    """The observed risk with its 95% interval against the cross-validated prediction, in groups of rising risk."""
    rows, ax = _rows(evaluation.calibration, "event", str(event)), given_or_new(ax)
    top = min(1.02, 1.05 * max(rows["upper"].max(), rows["predicted"].max()))
    ax.plot([0, top], [0, top], ":", color=GREY)
    ax.vlines(rows["predicted"], rows["lower"], rows["upper"], color=BLUE, linewidth=1)
    ax.plot(rows["predicted"], rows["observed"], "o", color=BLUE, clip_on=False)
    name = literal(event_name(event_names or {}, event), 24, lines=1)
    ax.set(xlabel=f"Predicted risk of {name}", ylabel="Observed risk", xlim=(0, top), ylim=(0, top))
    return ax


def predictive_check(
    table: pd.DataFrame, outcome: str, ax: Axes | None = None, timeline: Timeline | None = None
) -> Axes:
    """The observed percentiles of `studies.predictive_check` over the bands that hold 95% of the simulated ones."""
    by_percentile, ax = _rows(table, "outcome", outcome).groupby("percentile"), given_or_new(ax)
    for percentile, rows in by_percentile:
        middle = percentile == 50
        band: dict[str, Any] = {
            "color": BLUE if middle else GREY,
            "alpha": 0.3,
            "label": "Simulated" if middle else None,
        }
        if len(rows) > 1:
            ax.fill_between(rows["age"], rows["lower"], rows["upper"], linewidth=0, **band)
        else:
            ax.vlines(rows["age"], rows["lower"], rows["upper"], linewidth=12, **band)
        line = "ko-" if middle else "ko--"
        ax.plot(rows["age"], rows["observed"], line, linewidth=1, markersize=3, label="Observed" if middle else None)
    time_axis(ax, timeline or Timeline()).set_ylabel(literal(outcome))
    return legend(ax)


def power(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The power of `studies.trial_power` against the size of each arm, for each way of enrolling."""
    ax = given_or_new(ax)
    ax.axhline(0.8, color=GREY, linewidth=0.8, linestyle=":")
    labels = {"all": "Enrolling everyone", "enriched": "Enrolling by predicted progression"}
    for (enrolment, rows), color in zip(table.sort_values("per_arm").groupby("enrolment"), PALETTE, strict=False):
        ax.errorbar(rows["per_arm"], rows["power"], 1.96 * rows["std_error"], color=color, marker="o", markersize=4)
        ax.lines[-1].set_label(labels[str(enrolment)])
    sizes = np.unique(table["per_arm"])
    ax.set(xscale="log", xlabel="Subjects per arm", ylabel="Power", ylim=(0, 1.02))
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return legend(ax)


def recovery(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The interval coverage of `studies.recovery_study` by parameter, with twice its Monte Carlo error at 95%."""
    ax = name_rows(ax, table.index)
    ax.axvline(0.95, color=GREY, linewidth=0.8)
    reach = 2 * np.sqrt(0.95 * 0.05 / table["intervals"].where(table["intervals"] > 0))
    ax.errorbar(table["coverage"], np.arange(len(table)), xerr=reach, fmt="o", color=BLUE, markersize=4, linewidth=1)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(xlabel="Coverage of the 95% interval", xlim=(None, 1.005))
    return ax
