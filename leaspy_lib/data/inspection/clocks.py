"""Guesses at the column that says when each visit took place, at its unit and at its origin."""

import re
from typing import Any

import numpy as np

from leaspy_lib.data.inspection.columns import Column
from leaspy_lib.data.inspection.visit_names import on_one_scale, visit_named
from leaspy_lib.data.layout import FIRST_VISIT, STUDY_DAYS
from leaspy_lib.data.names import key
from leaspy_lib.data.timeline import AGE, UNIT_NAMES, Timeline, unit_named_in

BIRTH = r"birth|brth|\bdob\b|born|naissance|geburt|nacimiento"
ENTRY = r"rand|enrol|baseline|entry|inclusion|trtsdt|rfstdtc"
VISIT_DATE = r"visit|exam|assess|seen|infodt|^adt|dtc$"
CLERICAL = r"update|entry|entered|stamp|modif|creat|userdate|export|birth"
EVENT = r"event|status|dead|death|died|d[eé]c[eèé]|\bdem|convert|censor|cnsr|futime|surv"
OTHER_AGE = rf"{EVENT}|dem$|donor|onset|diag|\bdx|mother|father|parent|group|gr\d|cat"
TIME = r"time|^t( ?start)?$|^fup?\b|follow"
COUNT = r"visit|wave|session|occasion|instance"
CLOCKS = "|".join([AGE, *UNIT_NAMES.values(), TIME, COUNT])
STUDY_DAY = r"^(A|[A-Z]{2}|VISIT)DY$"

Guess = tuple[dict[str, Any], str]  # settings, and how they read in words


def guess_time(columns: list[Column], given: dict[str, Any], may_be_hours: bool) -> Guess:
    fixed_ages = [
        c for c in columns if c.kind == "numbers" and not c.varies and c.named(AGE) and not c.named(OTHER_AGE)
    ]
    baseline = next((age.name for age in fixed_ages if unit_named_in(age.name) in (None, "years")), None)
    baseline = None if given.get("time_origin") == "entry" else given.get("baseline_age", baseline)
    fixed_dates = [column for column in columns if column.kind == "dates" and not column.varies]
    birth = given.get("birth_date") or next((date.name for date in fixed_dates if date.named(BIRTH)), None)
    clocks, dates = _clocks(columns), _visit_dates(columns)
    # A clock that is too coarse, such as an age in whole years, would merge visits.
    occasions = {column.name: column.count_occasions() for column in (*clocks, *dates)}
    dated = sum(occasions[date.name] for date in dates)
    most = max([*occasions.values(), 0])
    clocks = [column for column in clocks if occasions[column.name] >= 0.98 * most]
    dates = dates if dated >= 0.98 * most else []

    ages = [
        column for column in clocks if column.named(AGE) or (key(column.name) == "time" and _timeline(column).is_age)
    ]
    if dates and birth and (given.get("birth_date") or not (ages and (ages[0].seen % 1).any())):
        note = f"Ages are counted from the birth date {birth!r} to the visit date {dates[0].name!r}."
        return _dated(dates) | {"birth_date": birth}, note
    if ages and "baseline_age" not in given:
        unit = unit_named_in(ages[0].name)
        settings = {"time_column": ages[0].name} | ({"time_unit": unit} if unit not in (None, "years") else {})
        return settings, f"The age at each visit is {ages[0].name!r}, in {unit or 'years'}."
    preferred = [column for column in clocks if key(column.name) == "time" or unit_named_in(column.name)]
    shares_a_scale = any(key(column.name) == "eventtime" and column.kind == "numbers" for column in columns)
    has_a_unit = bool(preferred and ("time_unit" in given or unit_named_in(preferred[0].name) or shares_a_scale))
    if dates and (not has_a_unit or "entry_date" in given):
        entry = given.get("entry_date") or next((date.name for date in fixed_dates if date.named(ENTRY)), FIRST_VISIT)
        start = "each subject's first visit" if entry == FIRST_VISIT else repr(entry)
        return _from_entry(
            _dated(dates) | {"entry_date": entry}, f"the time from {start} to {dates[0].name!r}", baseline
        )
    if timed := preferred or [column for column in clocks if not column.named(COUNT) or column.named(TIME)]:
        return _elapsed(timed[0], given.get("time_unit"), baseline, may_be_hours)
    return _without_a_clock(columns, clocks, fixed_ages, baseline)


def _clocks(columns: list[Column]) -> list[Column]:
    """Numbers that are named like a time and behave like one, the likeliest first."""
    named = [c for c in columns if c.kind == "numbers" and c.varies and c.named(CLOCKS) and not c.named(r"event ?time")]
    ticking = [column for column in named if _ticks(column)]
    plain = [
        column for column in named if re.fullmatch(rf"\w*({AGE})\w*|time|days?|weeks?|months?|years?", key(column.name))
    ]
    found = ticking + [
        column
        for column in plain
        if not any(column is other for other in ticking)
        and (key(column.name) == "time" or column.named(AGE) or not ticking)
    ]
    return sorted(
        found or named, key=lambda column: (column.name != "TIME", column.name != "ADY", not unit_named_in(column.name))
    )


def _ticks(column: Column) -> bool:
    """Whether it runs one way down the rows of each subject, or starts near zero in everyone."""
    steps = column.steps(np.arange(len(column.values), dtype=float))
    one_way = max((steps > 0).sum(), (steps < 0).sum()) >= 0.9 * np.count_nonzero(steps)
    return one_way or np.quantile(column.by_subject("min"), 0.75) <= np.median(column.by_subject("max")) / 20


def _timeline(column: Column) -> Timeline:
    return Timeline().completed(column.by_subject("min"), column.by_subject("max"))


def _visit_dates(columns: list[Column]) -> list[Column]:
    """The date of the visit, and then those of forms that have rows of their own."""
    dates = [column for column in columns if column.kind == "dates" and column.varies]
    dates = [date for date in dates if not date.named(CLERICAL)] or dates
    chosen: list[Column] = []
    for date in sorted(dates, key=lambda date: (not date.named(VISIT_DATE), -len(date.seen))):
        if not any((~np.isnan(date.values) & ~np.isnan(other.values)).any() for other in chosen):
            chosen.append(date)
    return chosen


def _dated(dates: list[Column]) -> dict[str, Any]:
    others = [date.name for date in dates[1:]]
    return {"time_column": dates[0].name} | ({"other_time_columns": others} if others else {})


def _from_entry(settings: dict[str, Any], elapsed: str, baseline: str | None) -> Guess:
    if baseline:
        return settings | {"baseline_age": baseline}, f"Ages are the baseline age {baseline!r} plus {elapsed}."
    return settings, f"No age was found, so time is {elapsed}."


def _elapsed(clock: Column, unit: str | None, baseline: str | None, may_be_hours: bool) -> Guess:
    """A column of times that are no ages. Its unit is never guessed where two would do."""
    name, (first, last) = clock.name, (clock.by_subject(how) for how in ("min", "max"))
    unit = unit or (
        STUDY_DAYS if re.match(STUDY_DAY, name.upper()) and not name.lower().endswith("body") else unit_named_in(name)
    )
    gaps = clock.steps(clock.values)
    if unit is None and not may_be_hours and np.ptp(clock.seen) > 400 and np.median(gaps) > 60:
        unit = "days"
    if unit is None:
        ages = f" For ages, then also set `baseline_age` to {baseline!r}." if baseline else ""
        return (
            {"time_column": name, "time_unit": None},
            f"Is {name!r} in years, months, weeks or days? Answer in `time_unit`. Until then results are in its own "
            f"unit, which they cannot name.{ages}",
        )
    starts_at_entry = np.median(first) <= max(np.median(last) / 2, 1)  # unlike a calendar year
    elapsed = f"{name!r} in {unit.replace('_', ' ')}"
    return _from_entry({"time_column": name, "time_unit": unit}, elapsed, baseline if starts_at_entry else None)


def _without_a_clock(columns: list[Column], counts: list[Column], ages: list[Column], baseline: str | None) -> Guess:
    for column in columns:
        if column.kind == "text" and column.varies:
            times, unit = on_one_scale({text: visit for text in column.texts if (visit := visit_named(text))})
            if len(times) > max(len(column.texts) / 2, 1):
                settings = {"time_column": column.name, "time_labels": times, "time_unit": unit}
                if unit:
                    return _from_entry(settings, f"the {unit} that {column.name!r} names", baseline)
                return settings, _when("time_labels")
    if counts:
        return {"time_column": counts[0].name, "time_unit": None}, _when("time_labels")
    if ages:  # one visit each
        return {"time_column": ages[0].name}, f"The age at each visit is {ages[0].name!r}."
    return {}, "No column looks like an age or a time. Name it in `time_column`."


def _when(setting: str) -> str:
    return (
        f"When did each visit take place? Only their numbers were found, which space them evenly. Give their times in "
        f"`{setting}`, with a `time_unit`."
    )
