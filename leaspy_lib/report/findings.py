"""The section that leads the report: the fit in clinical terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from leaspy_lib.data import Data, Timeline
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.course import CROSSING, ENDS, RATE, VALUE, Course, Crossings, p_value
from leaspy_lib.models.covariates import FIRST_AGE
from leaspy_lib.report import plots
from leaspy_lib.report.sections import Item, picture, shown
from leaspy_lib.report.tables import Table, interval, rounded_interval
from leaspy_lib.report.wording import capitalized, event_name, setting, timeline_of

MAX_PANELS = 12
ASSOCIATIONS = {"": "current value", "slope_": "current slope", "latest_": "latest measurement"}


def results(model: ProgressionModel, data: Data, crossings: Crossings | None) -> Iterator[Item]:
    course = model.course()
    yield _course_table(course, timeline_of(data, model), _round_values(course) if crossings is None else crossings)
    if len((hazards := _hazard_table(model, data)).cells):
        yield hazards
    yield picture(
        None,
        "That subject's course with its 95% confidence band, over the measurements of subjects with any covariates, "
        "picked by a hash of their IDs. Those who stay longest in a cohort often do better than the typical subject.",
        lambda name, ax: plots.subject_lines(model, data, name, ax),
        shown(model),
    )
    covariates = dict.fromkeys(each.covariate for each in course.contrasts)
    if pairs := [(name, covariate) for covariate in covariates for name in shown(model)][:MAX_PANELS]:
        yield picture(
            "covariate_courses",
            "The typical course by covariate, with 95% confidence bands. The others stay at their reference.",
            lambda pair, ax: plots.covariate_courses(model, data, pair[0], pair[1], ax),
            pairs,
        )


def _round_values(course: Course) -> Crossings:
    """For each outcome, a round value that the course passes in the later part of the table's times."""
    chosen = {}
    for name, (first, _, last) in zip(course.model.outcomes, course.band(course.times)[0], strict=True):
        ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(*sorted([first, last])))
        if len(inside := ticks[(ticks - first) * (last - ticks) > 0]):
            chosen[name] = float(f"{inside[np.abs(inside - (first + 2 * last) / 3).argmin()]:.6g}")
    return chosen


def _course_table(course: Course, timeline: Timeline, crossings: Crossings) -> Table:
    """For each outcome a line of values and one of rates, and then the same two for each covariate's effect."""
    blocks = {"": course.table(crossings=crossings)}
    if contrasts := course.contrasts:
        effects = dict(iter(course.effects(crossings=crossings).groupby(["covariate", "value"], sort=False)))
        for name, value, reference in contrasts:
            blocks[_against(name, value, reference)] = effects[name, value].droplevel([0, 1])
    per_time, unit, rows = timeline.shown_per_time, timeline.spell(1 / timeline.shown_per_time).removeprefix("1 "), []
    for outcome in course.model.outcomes:
        for contrast, block in blocks.items():
            own = {key: part.droplevel([0, 1]) for key, part in block.groupby(["outcome", "quantity"], sort=False)}
            crossed = own[outcome, CROSSING].iterrows() if (outcome, CROSSING) in own else ()
            link = "later by" if contrast else "at"
            reached = "\n".join(f"{value:g} {link} {_cell(row, per_time)}" for value, row in crossed)
            values, rates = _line(own[outcome, VALUE], 1), _line(own[outcome, RATE], 1 / per_time)
            rows += [
                [f"   {contrast}" if contrast else f"{outcome}, typical value", *values, reached],
                [f"   and in change per {unit}" if contrast else f"{outcome}, change per {unit}", *rates, ""],
            ]
    at = [f"At age {timeline.number(t)}" if timeline.is_age else f"At {timeline.spell(t)}" for t in course.times]
    columns = ["", *at, timeline.label("Reaches a value")]
    given = [setting(name, value) for name, value in course.subject.items() if name != FIRST_AGE]
    caption = (
        f"The typical subject{' with ' * bool(given)}{', '.join(given)}, first seen {at[0].lower()}"
        f"{' and followed whatever events occur' * bool(course.model.n_events)}, in each outcome's units with 95% "
        f"intervals.{' The lines of a covariate are differences from that subject.' * bool(contrasts)}"
    )
    return Table(caption, pd.DataFrame(rows, columns=columns).iloc[:, : None if crossings else -1])


def _hazard_table(model: ProgressionModel, data: Data) -> Table:
    ratios, blueprint = model.summary(), model.blueprint
    factors = {
        f"{prefix}hazard_ratio[{{}},{name}]": f"The {words} of {'log ' * outcome.log}{name}, per unit"
        for prefix, words in ASSOCIATIONS.items()
        for name, outcome in model.outcomes.items()
    }
    for each in (*blueprint.covariates, *blueprint.visit_covariates):
        named = [_against(each.name, level, each.levels[0]) for level in each.levels[1:]]
        named = named or [_against(each.name, 1, 0) if each.shares else f"{each.name}, per unit"]
        factors |= {f"hazard_ratio[{{}},{term}]": words for term, words in zip(each.terms, named, strict=True)}
    rows = []
    for cause in range(1, model.n_events + 1):
        for label, words in factors.items():
            if (label := label.replace("{}", str(cause), 1)) in ratios.index:
                rows.append((capitalized(event_name(data.event_names, cause)), words, _ratio(ratios.loc[[label]])))
    held = "the outcomes" if blueprint.association else "the stage of the disease"
    caption = f"Hazard ratios with 95% intervals, between subjects who are otherwise alike, also in {held}."
    caption += " What a covariate does through those is not counted." * bool(blueprint.covariates)
    return Table(caption, pd.DataFrame(rows, columns=["Event", "Factor", "Hazard ratio"]), 2)


def _against(name: str, value: Any, reference: Any) -> str:
    return f"{setting(name, value)} against {reference if isinstance(reference, str) else format(reference, 'g')}"


def _ratio(summary: pd.DataFrame) -> str:
    """From its one row."""
    [p] = p_value(np.log(summary["estimate"]), summary["std_error"] / summary["estimate"])
    row = summary.iloc[0]
    return f"{interval(*row[ENDS])}, {row.get('note') or _test(p)}"


def _line(rows: pd.DataFrame, factor: float) -> list[str]:
    narrowest = (rows["upper"] - rows["lower"]).where(lambda width: width > 0).min()
    return [_cell(row, factor, narrowest * factor) for _, row in rows.iterrows()]


def _cell(row: pd.Series, factor: float, width: float | None = None) -> str:
    """A p-value, and a warning, go on a second line."""
    remarks = filter(None, [_test(row.get("p_value", np.nan)), "extrapolated" * bool(row["extrapolated"])])
    estimate, lower, upper = row[ENDS] * factor
    return f"{rounded_interval(estimate, lower, upper, width)}\n{', '.join(remarks)}".strip()


def _test(p: float) -> str:
    return "" if np.isnan(p) else "p < 0.001" if p < 0.001 else f"p = {p:.{3 if p < 0.1 else 2}f}"
