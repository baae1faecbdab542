"""A first look at a file: how it reads, what is wrong with it, and settings to start from."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data.checks import Trend, fitting_problems
from leaspy_lib.data.cohort import Data
from leaspy_lib.data.inspection import guessing
from leaspy_lib.data.inspection.guessing import Column
from leaspy_lib.data.layout import UNITS_PER_YEAR, Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.problems import NO_ROWS, DataError, count
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.formats import load_table
from leaspy_lib.data.reader.visits import subject_labels


@dataclass
class Inspection:
    """Print it for the whole account."""

    title: str
    origin: dict[str, Any]  # format, encoding, delimiter, sheet and header row
    settings: dict[str, Any]  # for `Data.read`: those given, and guesses for the rest
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)  # role, kind, missing, lowest, highest, change
    notes: list[str] = field(default_factory=list)  # guesses to check
    problems: list[str] = field(default_factory=list)  # what stands in the way of a logistic fit
    data: Data | None = None  # the cohort, if it can be read with `settings`

    def __str__(self) -> str:
        parts = [f"{self.title}: " + ", ".join(f"{name} {value!r}" for name, value in self.origin.items())]
        if (data := self.data) is not None:
            parts[0] += (
                f"\n{count(data.n_subjects, 'subject')}, {count(data.n_visits, 'visit')} "
                f"({data.visit_counts.min()} to {data.visit_counts.max()} each), "
                f"at times {data.times.min():.4g} to {data.times.max():.4g}"
            )
            if data.events is not None:
                codes = data.events["EVENT_BOOL"].value_counts().sort_index()
                kinds = (f"{number:,} {f'of cause {code}' if code else 'censored'}" for code, number in codes.items())
                parts[0] += f"\nEvents: {', '.join(kinds)}"
            parts[0] += "".join(f"\nLeft out, {reason}: {number:,}" for reason, number in data.dropped.items())
        if len(self.columns):
            shown = self.columns.assign(missing=self.columns["missing"].map("{:.0%}".format)).rename_axis(None)
            parts.append(shown.to_string(na_rep="", float_format="{:.5g}".format))
        if self.notes:
            parts.append("\n- ".join(["To check:", *self.notes]))
        parts.append("\n- ".join(["Problems:", *self.problems]) if self.problems else "No problem was found.")
        return "\n\n".join(parts)


def inspect_file(path: str | os.PathLike[str], **settings: Any) -> Inspection:
    """Describe a file, and complete the given settings of `Data.read` with guesses. Only an unreadable file raises."""
    layout = Layout.of(**settings)
    reader = Reader(load_table(path, layout), layout, [])
    table = reader.table
    found = Inspection(table.title, table.origin, {name: v for name, v in settings.items() if v is not None})
    if not len(table.rows):
        raise DataError(f"Cannot read {table.title}. {NO_ROWS}")
    if "sheet" in table.origin:
        found.settings["sheet"] = table.origin["sheet"]
    if "id_column" not in found.settings and (guess := guessing.guess_id(table, layout)):
        found.settings["id_column"] = guess
        if key(guess) != "id":
            found.notes.append(f"Subjects are told apart by {guess!r}.")
    for id_column in matches(found.settings.get("id_column", layout.id_column), table.names)[:1]:
        ids = subject_labels(table.labels(id_column))
        if len({text.casefold() for text in ids.texts.to_pylist()}) < len(ids.texts):
            found.notes.append("Some IDs differ only in letter case, and are read as different subjects.")
        _describe(found, _columns(reader, id_column, ids.codes), ids.codes)
    try:
        found.data = Data.read(path, **found.settings)
        found.problems = fitting_problems(found.data, bounded=True)
    except DataError as error:
        found.problems = error.problems
    return found


def _columns(reader: Reader, id_column: str, subject: np.ndarray) -> list[Column]:
    names = [name for name in dict.fromkeys(reader.table.names) if name not in ("", id_column)]
    reader.survey(names, [])
    dated = [name for name in names if reader.holds_dates(name)]
    reader.survey([name for name in names if name not in dated], dated)
    columns = []
    for name in names:
        kind = "dates" if name in dated else "numbers" if reader.holds_numbers(name) else "text"
        if kind == "numbers":
            values = reader.numbers(name)
        elif kind == "text" or np.isinf(values := reader.days(name)).any():
            values = np.where((codes := reader.categories(name).codes) < 0, np.nan, codes)
        values = np.where(np.isinf(values), np.nan, values)
        within = pd.Series(values).groupby(subject).agg(["min", "max", "count"]).query("count > 1")
        varies = (within["min"] < within["max"]).mean() > 0.1
        columns.append(Column(name, "empty" if np.isnan(values).all() else kind, values, varies))
    return columns


def _describe(found: Inspection, columns: list[Column], subject: np.ndarray) -> None:
    """Guess the time and the outcomes, and tabulate every column."""
    settings = found.settings
    if "time_column" not in settings:
        guess, note = guessing.guess_time(columns, subject)
        if not {"baseline_age", "birth_date"}.isdisjoint(settings):
            guess = {name: value for name, value in guess.items() if name.startswith("time")}
        settings |= guess | settings
        if guess != {"time_column": "TIME"}:
            found.notes.append(note)
    layout = Layout.of(**settings)
    roles = _roles(layout)
    times = next((c.values for c in columns if roles.get(key(c.name)) == "time"), np.full(len(subject), np.nan))
    times = times / UNITS_PER_YEAR["days" if layout.birth_date else layout.time_unit or "years"]
    spare = [column for column in columns if key(column.name) not in roles]
    candidates = [column for column in spare if column.kind == "numbers" and _is_measured(column, subject, times)]
    if layout.outcomes is None and "missing" not in settings:
        _guess_missing(found, candidates)
    changes = {c.name: guessing.change_of(c, subject, times) for c in columns if c.kind == "numbers" and c.varies}
    if layout.outcomes is None:
        _guess_outcomes(found, [column for column in candidates if np.ptp(column.seen) > 0], changes)
    _note_subject_columns(found, [column for column in spare if not column.varies and column.kind != "empty"])
    roles = _roles(Layout.of(**settings))
    rows = {c.name: _row(c, roles.get(key(c.name), "not used"), changes.get(c.name)) for c in columns}
    found.columns = pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")


def _roles(layout: Layout) -> dict[str, str]:
    roles = dict.fromkeys(layout.covariates, "covariate") | dict.fromkeys(layout.outcomes or (), "outcome")
    if layout.data_type != "visit":
        roles |= {layout.event_time_column: "event time", layout.event_column: "event"}
    roles |= {layout.baseline_age or "": "baseline age", layout.birth_date or "": "birth date"}
    return {key(name): role for name, role in (roles | {layout.time_column: "time"}).items()}


def _is_measured(column: Column, subject: np.ndarray, times: np.ndarray) -> bool:
    """Whether a column changes within subjects, and is not one more way to count time or rows."""
    if not column.varies:
        return False
    order = np.lexsort((times, subject))
    steps = np.diff(column.values[order])[np.diff(subject[order]) == 0]
    steps = steps[~np.isnan(steps)]
    counts_rows = len(steps) >= 20 and (steps == 1).all()
    return not (counts_rows or (column.named(guessing.CLOCKS) and (steps >= 0).all()))


def _guess_missing(found: Inspection, columns: list[Column]) -> None:
    for column in columns:
        if codes := guessing.guess_missing(column.seen):
            found.settings.setdefault("missing", {})[column.name] = codes
            found.notes.append(f"In {column.name!r}, {codes} stand apart and are taken as codes for a missing value.")
            column.values[np.isin(column.values, codes)] = np.nan


def _guess_outcomes(found: Inspection, columns: list[Column], changes: dict[str, Trend]) -> None:
    outcomes = {column.name: guessing.guess_outcome(column.seen, changes[column.name]) for column in columns}
    if not outcomes:
        found.notes.append("No numeric column changes within subjects. Name the outcomes in `outcomes`.")
        return
    found.settings["outcomes"] = outcomes
    if any(outcomes.values()):
        found.notes.append(
            "Each outcome's best and worst are rounded from the observed values, and new data must lie between "
            "them. Put in the instrument's own range where it has one."
        )
    if unclear := [name for name in outcomes if not changes[name].clear]:
        found.notes.append(f"No clear change with time in {unclear}. Check the direction, or leave them out.")
    if coarse := [column.name for column in columns if len(np.unique(column.seen)) <= 5]:
        found.notes.append(f"Few distinct values in {coarse}. Bernoulli or ordinal noise may suit them.")


def _note_subject_columns(found: Inspection, columns: list[Column]) -> None:
    if events := [column.name for column in columns if column.named(guessing.EVENT + "|dem$")]:
        found.notes.append(f"{events} may describe an event. To model it, set `event_time_column` and `event_column`.")
    if others := [column.name for column in columns if column.name not in events and column.kind != "dates"]:
        found.notes.append(
            f"{others} hardly change within subjects. To use any, list them in `covariates`, here and in the model."
        )


def _row(column: Column, role: str, change: Trend | None) -> dict[str, Any]:
    numeric = column.kind == "numbers" and len(column.seen) > 0
    if change is None or role == "time" or np.isnan(change.slope):
        direction = "" if column.varies or column.kind == "empty" else "fixed"
    else:
        direction = (
            f"{'falls' if change.slope < 0 else 'rises'} {abs(change.slope):.2g} a year" if change.clear else "unclear"
        )
    return {
        "role": role,
        "kind": column.kind,
        "missing": np.isnan(column.values).mean(),
        "lowest": column.seen.min() if numeric else np.nan,
        "highest": column.seen.max() if numeric else np.nan,
        "change": direction,
    }
