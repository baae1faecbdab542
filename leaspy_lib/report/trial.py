"""The report of a trial, as one HTML file that needs nothing else."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Timeline
from leaspy_lib.data.problems import count
from leaspy_lib.report import tables
from leaspy_lib.report.page import write_page
from leaspy_lib.report.plots.trials import arm_means
from leaspy_lib.report.sections import Item, picture, shown
from leaspy_lib.report.tables import Table, interval, number
from leaspy_lib.report.wording import timeline_of
from leaspy_lib.studies import TreatmentEffect


def write_trial_report(
    path: str | Path, effect: TreatmentEffect, title: str = "Effect of treatment"
) -> dict[str, bytes]:
    """Returns its figures, as PNGs by name. It shows no single subject."""
    timeline = timeline_of(effect.trial.blind, effect.model)
    content = {
        "Slowing": list(_slowing(effect, timeline)),
        "Means by arm": list(_means(effect)),
        "Differences at each visit": list(_differences(effect, timeline)),
        "Subjects and model": list(_design(effect)),
    }
    left_out = [f"Left out: {reason} ({total:,})." for reason, total in effect.trial.blind.dropped.items()]
    return write_page(path, title, effect.model.converged, conclusions(effect), [], [*effect.notes, *left_out], content)


def conclusions(effect: TreatmentEffect) -> list[str]:
    """The result in words, for each arm."""
    timeline, sentences = timeline_of(effect.trial.blind, effect.model), []
    for arm, row in effect.table.iterrows():
        opening, test = f"{arm} against {effect.control}:", f"p = {number(row['p_value'], 2)} by re-randomisation"
        if np.isnan(slowing := row["slowing"]):
            differences = (
                f"{name} differs by {interval(each['difference'], each['difference_lower'], each['difference_upper'])} "
                f"after {timeline.spell(each['visit'])}"
                for name, each in effect.by_outcome.xs(arm).dropna(subset="difference").iterrows()  # type: ignore[call-overload]
            )
            sentences.append("; ".join([f"{opening} slowing has no meaning here", *differences, f"{test}."]))
            continue
        doubt = " The trial does not show a difference." if row["lower"] <= 0 <= row["upper"] else ""
        change, time = ("slower", "saved") if slowing >= 0 else ("faster", "lost")
        sentences.append(
            f"{opening} progression is {abs(slowing):.0%} {change} ({effect.level:.0%} interval of the slowing: "
            f"{_range(row['lower'], row['upper'], 100, '%')}; {test}). "
            f"That is {timeline.spell(abs(row['time_saved']))} {time} in {timeline.spell(effect.duration)}.{doubt}"
        )
    return sentences


def _slowing(effect: TreatmentEffect, timeline: Timeline) -> Iterator[Item]:
    def cells(arm: Any, source: Any, row: pd.Series) -> tuple[Any, ...]:
        saved = _estimate(row[["time_saved", "time_saved_lower", "time_saved_upper"]], timeline.shown_per_time)
        return arm, source, _estimate(row[["slowing", "lower", "upper"]], 100, "%"), saved, number(row["p_value"], 2)

    together = "All outcomes" + " and the events" * bool(effect.model.n_events)
    rows = [cells(arm, together, row) for arm, row in effect.table.iterrows()]
    if len(effect.model.outcomes) > 1 or effect.model.n_events:
        rows += [cells(row["arm"], row["outcome"], row) for _, row in effect.by_outcome.reset_index().iterrows()]
    columns = ["Arm", "From", "Slowing", timeline.label("Time saved"), "p"]
    caption = (
        f"Against {effect.control}, with {effect.level:.0%} intervals, and the time saved in "
        f"{timeline.spell(effect.duration)}. A negative slowing is a faster decline. "
        "The p-values are not adjusted for there being several."
    )
    yield Table(caption, pd.DataFrame(rows, columns=columns), 2)


def _means(effect: TreatmentEffect) -> Iterator[Item]:
    caption = (
        f"Points: the mean change from baseline of those who were seen, with {effect.level:.0%} intervals. Lines: the "
        "blind model at each arm's own pace, or the MMRM where slowing has no meaning. The lines are for everyone, "
        "so they part from the points where the worst off die or leave."
    )
    yield picture("arm_means", caption, lambda name, ax: arm_means(effect, name, ax), shown(effect.model))


def _differences(effect: TreatmentEffect, timeline: Timeline) -> Iterator[Item]:
    if effect.mmrm.empty:
        yield "There are none: the notes say why."
        return
    seen: dict[Any, int] = effect.means["subjects"].to_dict()
    by_visit: dict[Any, Any] = effect.mmrm.to_dict("index")
    rows = [
        (
            *(arm, outcome, timeline.number(visit), f"{seen[arm, outcome, visit]:,}"),
            *(f"{seen[effect.control, outcome, visit]:,}", number(row["control_change"])),
            *(
                interval(row["difference"], row["lower"], row["upper"]),
                number(row["std_error"]),
                number(row["p_value"], 2),
            ),
        )
        for (arm, outcome, visit), row in by_visit.items()
    ]
    columns = ["Arm", "Outcome", timeline.label("Visit"), "Seen", "Controls seen", "Change in controls", "Difference"]
    caption = (
        f"MMRM: the arm less {effect.control} in the outcome's own units, with {effect.level:.0%} intervals. "
        "It adjusts for the baseline at each visit, and has an unstructured covariance, REML and Satterthwaite's "
        "degrees of freedom."
    )
    yield Table(caption, pd.DataFrame(rows, columns=[*columns, "Standard error", "p"]), 2)


def _design(effect: TreatmentEffect) -> Iterator[Item]:
    trial = effect.trial
    cells = pd.DataFrame({"Arm": trial.labels, "Subjects": [f"{size:,}" for size in effect.sizes]})
    for name, baseline in trial.baselines[shown(effect.model)].items():
        of_arms = baseline.groupby(trial.arms)
        cells[f"{name} at baseline"] = [
            f"{number(mean)} ({number(std)})" if np.isfinite(std) else "–"
            for mean, std in zip(of_arms.mean(), of_arms.std(), strict=True)
        ]
    if effect.model.n_events and trial.blind.events is not None:
        cells["Events"] = [f"{total:,.0f}" for total in np.bincount(trial.arms, trial.blind.events["EVENT_BOOL"] > 0)]
    yield Table("The arms, with means and standard deviations.", cells)
    strata = f"within {trial.strata.max() + 1:,} strata" if trial.strata.any() else "freely"
    yield (
        f"A {type(effect.model).__name__} was fitted to {count(len(trial.arms), 'subject')} without their arms. "
        f"{effect.model.verdict} The test compares the arms' scores for the pace of progression, adjusted for the "
        f"baseline, with allocations that are drawn afresh {strata}. It holds even if the model is wrong."
    )
    yield tables.settings(effect.model)


def _estimate(values: pd.Series, factor: float, sign: str = "") -> str:
    estimate, lower, upper = values
    return "–" if np.isnan(estimate) else f"{number(estimate * factor, 2)}{sign} ({_range(lower, upper, factor, sign)})"


def _range(lower: float, upper: float, factor: float, sign: str) -> str:
    return " to ".join(f"{number(end * factor, 2)}{sign}" if np.isfinite(end) else "no limit" for end in (lower, upper))
