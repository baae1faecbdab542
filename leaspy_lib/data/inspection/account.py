"""A first look at a file: how it reads, what is wrong with it, and settings to start from."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data.checks import fitting_problems
from leaspy_lib.data.cohort import Data
from leaspy_lib.data.inspection.guessing import Guesses
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.problems import NO_ROWS, DataError, count
from leaspy_lib.data.reader.formats import load_table


@dataclass
class Inspection:
    """Print it for the whole account."""

    title: str
    origin: dict[str, Any]  # format, encoding, delimiter, sheet and header row
    settings: dict[str, Any]  # for `Data.read`: those given, and guesses for the rest
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)  # role, kind, missing, lowest, highest, change
    notes: list[str] = field(default_factory=list)  # guesses to check
    problems: list[str] = field(default_factory=list)  # what stands in the way of a fit
    data: Data | None = None  # the cohort, if it can be read with `settings`

    def __str__(self) -> str:
        parts = [f"{self.title}: " + ", ".join(f"{name} {value!r}" for name, value in self.origin.items())]
        if (data := self.data) is not None:
            times = data.times * data.timeline.shown_per_time
            parts[0] += (
                f"\n{count(data.n_subjects, 'subject')}, {count(data.n_visits, 'visit')} "
                f"({data.visit_counts.min()} to {data.visit_counts.max()} each), "
                f"{data.timeline.label(data.timeline.noun)} from {times.min():.4g} to {times.max():.4g}"
            )
            if data.events is not None:
                codes = data.events["EVENT_BOOL"].value_counts().sort_index()
                names: dict[Any, str] = {0: "censored", **data.event_names}
                kinds = (f"{number:,} {names.get(code, f'of cause {code}')}" for code, number in codes.items())
                parts[0] += f"\nEvents: {', '.join(kinds)}"
            parts[0] += "".join(f"\nLeft out, {reason}: {number:,}" for reason, number in data.dropped.items())
        if len(self.columns):
            table = self.columns.assign(missing=self.columns["missing"].map("{:.0%}".format)).rename_axis(None)
            parts.append(table.to_string(na_rep="", float_format="{:.5g}".format))
        if self.notes:
            parts.append("\n- ".join(["To check:", *self.notes]))
        parts.append("\n- ".join(["Problems:", *self.problems]) if self.problems else "No problem was found.")
        return "\n\n".join(parts)


def inspect_file(path: str | os.PathLike[str], **settings: Any) -> Inspection:
    """Describe a file, and complete the given settings of `Data.read` with guesses. Only an unreadable file raises."""
    table = load_table(path, Layout.of(**settings))
    if not len(table.rows):
        raise DataError(f"Cannot read {table.title}. {NO_ROWS}")
    given = {name: value for name, value in settings.items() if value is not None}
    guesses = Guesses(table, given | ({"sheet": table.origin["sheet"]} if "sheet" in table.origin else {}))
    found = Inspection(table.title, table.origin, guesses.settings, notes=guesses.notes)
    try:
        guesses.complete()
        found.columns = _tabulated(guesses)
        found.data = Data.read(path, **found.settings)
        found.problems = fitting_problems(found.data, bounded=True, worsening=False)
        found.notes += [doubt for doubt in fitting_problems(found.data, bounded=True) if doubt not in found.problems]
    except DataError as error:
        found.problems = error.problems
    return found


def _tabulated(guesses: Guesses) -> pd.DataFrame:
    if not guesses.columns:
        return pd.DataFrame()
    roles, rows = guesses.roles(), {}
    per = "a unit of time" if guesses.settings.get("time_unit", "years") is None else "a year"
    for column in guesses.columns:
        role, change = roles.get(column.name, "not used"), guesses.changes.get(column.name)
        if change is None or role in ("time", "detection limit") or np.isnan(change.slope):
            direction = "" if column.varies or column.kind == "empty" or role == "time" else "fixed"
        elif change.clear:
            direction = f"{'falls' if change.slope < 0 else 'rises'} {abs(change.slope):.2g} {per}"
        else:
            direction = "unclear"
        numeric = column.kind == "numbers" and len(column.seen) > 0
        rows[column.name] = {
            "role": role,
            "kind": column.kind,
            "missing": np.isnan(column.values).mean(),
            "lowest": column.seen.min() if numeric else np.nan,
            "highest": column.seen.max() if numeric else np.nan,
            "change": direction,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")
