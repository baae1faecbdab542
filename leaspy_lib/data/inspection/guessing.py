"""Settings to start from, guessed from the names and contents of a table's columns."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data.checks import PLAUSIBLE, Trend, trend
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.reader.table import Table

ID_NAMES = [
    r"^(u?subj(ect)?|patient|participant|person|record|pt|pat|r|e)?(id|no|nr|number|code)$",
    r"subj|patient|participant|\bid\b|^ident",
]
AGE = r"^[aâ]ge|\b[aâ]ge\b|^alter\b|^edad|^idade"
BIRTH = r"birth|brth|\bdob\b|born|naissance|geburt|nacimiento"
UNITS = {"days": r"day|dy$|jour|\btage?\b", "months": r"month|mois|monat", "years": r"year|\byrs?\b|ann[ée]e|jahr"}
CLOCKS = "|".join([AGE, *UNITS.values(), r"\btime\b|visit|wave|session|\bweeks?\b"])
EVENT = r"event|status|dead|death|died|d[eé]c[eèé]|\bdem|convert|censor|futime|surv"
MISSING_CODES = [-9999, -999, -99, -88, -77, -9, -8, -7, -4, -1, 77, 88, 99, 777, 888, 999, 9999]


@dataclass
class Column:
    name: str
    kind: str  # numbers, dates, text or empty
    values: np.ndarray  # by row, NaN if missing; days for dates and codes for text
    varies: bool  # whether it changes within more than a few subjects

    @property
    def seen(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    def named(self, pattern: str) -> bool:
        return bool(re.search(pattern, _words(self.name)))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", " ", name).lower()


def guess_id(table: Table, layout: Layout) -> str | None:
    """The column named like an ID, or else the first whose values come in repeats."""
    names = [name for name in table.names if name]
    named = [name for name in names if re.search(ID_NAMES[0], key(name))]
    named += [name for name in names if re.search(ID_NAMES[1], _words(name))]
    if found := matches(layout.id_column, names):
        return found[0]
    repeating = (name for name in [*named, *names] if 1 < len(table.labels(name).texts) < len(table.rows))
    return next(repeating, named[0] if named else None)


def guess_time(columns: list[Column], subject: np.ndarray) -> tuple[dict[str, Any], str]:
    """The settings that give each row an age, and how they read in words."""
    moving = [column for column in columns if column.varies and column.kind == "numbers"]
    fixed = [column for column in columns if not column.varies and column.kind == "numbers"]
    dates = [column for column in columns if column.kind == "dates"]
    ages = [column for column in moving if column.named(AGE)]
    baselines = [column for column in fixed if column.named(AGE) and not column.named(EVENT)]
    births = [column for column in dates if column.named(BIRTH)] or [column for column in dates if not column.varies]
    visit_dates = [column for column in dates if column.varies]
    clocks = [column for column in moving if key(column.name) == "time"]
    clocks += [column for column in moving if any(map(column.named, [*UNITS.values(), r"\btime\b"]))]
    from_zero = [column for column in clocks if abs(pd.Series(column.values).groupby(subject).min().median()) < 1]
    if clocks and key(clocks[0].name) == "time" and clocks[0] is not next(iter(from_zero), None):
        ages = clocks
    exact_dates = births and visit_dates and not (ages and (ages[0].seen % 1).any())
    if exact_dates:
        birth = min(births, key=lambda column: np.median(column.seen))
        return (
            {"time_column": visit_dates[0].name, "birth_date": birth.name},
            f"Ages are counted from the birth date {birth.name!r} to the visit date {visit_dates[0].name!r}.",
        )
    if from_zero and baselines and not ages:
        offset, span = from_zero[0], from_zero[0].seen.max()
        unit = next((unit for unit, pattern in UNITS.items() if offset.named(pattern)), None)
        unit = unit or ("days" if span > 400 else "months" if span > 30 else "years")
        return (
            {"time_column": offset.name, "time_unit": unit, "baseline_age": baselines[0].name},
            f"Ages are the baseline age {baselines[0].name!r} plus {offset.name!r} in {unit}.",
        )
    if ages:
        return {"time_column": ages[0].name}, f"The age at each visit is {ages[0].name!r}."
    if others := clocks or visit_dates or [column for column in moving if column.named(CLOCKS)]:
        return {"time_column": others[0].name}, f"No age was found, so time is {others[0].name!r}."
    if baselines:  # one visit each
        return {"time_column": baselines[0].name}, f"The age at each visit is {baselines[0].name!r}."
    return {}, "No column looks like an age or a time. Name it in `time_column`."


def guess_missing(values: np.ndarray) -> list[int]:
    """The usual codes for a missing value that stand far apart from a column's other values."""
    present = [code for code in MISSING_CODES if (values == code).any()]
    rest = values[~np.isin(values, present)]
    if not len(rest):
        return []
    low, high = rest.min(), rest.max()
    return [code for code in present if code < min(low - (high - low), 0) or code < 0 <= low or code > 2 * high - low]


def guess_outcome(values: np.ndarray, change: Trend) -> dict[str, Any]:
    """A declaration whose round ends hold the observed values, or none if they are on the model's scale."""
    low, high = float(values.min()), float(values.max())
    on_scale = PLAUSIBLE[0] <= low and high <= PLAUSIBLE[1]
    if on_scale and not (change.slope < 0 and change.clear):
        return {}
    if low > 1e-15 and high > 10 * np.median(values) and not on_scale:
        ends, log = [_rounded(low, low, math.floor), _rounded(high, high, math.ceil)], {"log": True}
    else:
        bottom = 0 if 0 <= low <= high / 2 else _rounded(low, high - low, math.floor)
        ends, log = [bottom, 1 if on_scale and high <= 1 else _rounded(high, high - low, math.ceil)], {}
    best, worst = reversed(ends) if change.slope < 0 else ends
    return {"best": best, "worst": worst, **log}


def _rounded(value: float, span: float, outwards: Any) -> float:
    """`value` moved outwards to a round number, by less than half of `span`."""
    step = 10.0 ** math.floor(math.log10(span)) / 2
    rounded = float(f"{outwards(round(value / step, 9)) * step:.12g}")
    return int(rounded) if rounded.is_integer() else rounded


def change_of(column: Column, subject: np.ndarray, times: np.ndarray) -> Trend:
    known = np.flatnonzero((subject >= 0) & ~np.isnan(times))
    rows = known[np.argsort(subject[known], kind="stable")]
    return trend(subject[rows], times[rows], column.values[rows])
