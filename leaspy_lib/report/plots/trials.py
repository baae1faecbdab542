"""A trial's arms, and the power of its analyses."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, NullLocator

from leaspy_lib.errors import unknown
from leaspy_lib.report.figures import GREY, PALETTE, color, given_or_new, legend, literal
from leaspy_lib.report.wording import time_axis, timeline_of
from leaspy_lib.studies import TreatmentEffect

FEWEST_DRAWN = 3  # the mean of fewer would show a subject
ANALYSES = {"power": "ANCOVA", "power_slowing": "Slowing", "power_misspecified": "Slowing, by another model"}


def arm_means(effect: TreatmentEffect, outcome: str, ax: Axes | None = None) -> Axes:
    """Each arm's observed mean change from baseline with its interval, and the fitted one as a line."""
    if outcome not in effect.model.outcomes:
        raise unknown("outcome", outcome, effect.model.outcomes)
    ax, labels, table = given_or_new(ax), effect.trial.labels, effect.means.reset_index()
    table = table[(table["outcome"] == outcome) & (table["subjects"] >= FEWEST_DRAWN)]
    handles = []
    for number, label in enumerate(labels):
        rows, shade = table[table["arm"] == label], color(number - 1) if number else GREY
        times = rows["visit"] + (number - (len(labels) - 1) / 2) * effect.visits[-1] / 70  # side by side
        ax.vlines(times, rows["lower"], rows["upper"], color=shade, linewidth=1)
        handles += ax.plot(times, rows["observed"], "o", color=shade, markersize=4)
        ax.plot(*rows[["visit", "fitted"]].dropna().to_numpy().T, color=shade, linewidth=1.3)
    time_axis(ax, timeline_of(effect.trial.blind, effect.model), "Time on treatment")
    ax.set_ylabel(f"Change in {literal(outcome, 20)}")
    return legend(ax, handles=handles, labels=[literal(label, lines=1) for label in labels])


def power_by_analysis(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The power of `studies.trial_power` against the size of each arm, for each analysis and way of enrolling."""
    ax, sizes = given_or_new(ax), np.unique(table["per_arm"])
    ax.axhline(0.8, color=GREY, linewidth=0.8, linestyle=":")
    for (column, analysis), shade in zip(ANALYSES.items(), PALETTE, strict=False):
        for enrolment, rows in table.sort_values("per_arm").groupby("enrolment"):
            enriched = enrolment == "enriched"
            label = f"{analysis}, enriched" if enriched else analysis
            ax.plot(rows["per_arm"], rows[column], "o--" if enriched else "o-", color=shade, markersize=3, label=label)
    ax.set(xscale="log", xlabel="Subjects per arm", ylabel="Power", ylim=(0, 1.02))
    ax.xaxis.set(major_locator=FixedLocator(sizes.tolist()), major_formatter="{x:,.0f}", minor_locator=NullLocator())
    ax.yaxis.set_major_formatter("{x:.0%}")
    return legend(ax)
