"""Columns of times, dates and visit names, put on one scale."""

import numpy as np

from leaspy_lib.data.layout import FIRST_VISIT, STUDY_DAYS, Layout
from leaspy_lib.data.names import named
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.roles import Roles
from leaspy_lib.data.reader.subjects import Subjects
from leaspy_lib.data.timeline import AGE, UNITS_PER_YEAR, Timeline, unit_named_in


def holds_dates(layout: Layout, unit: str | None = None) -> bool:
    """Whether a column of times is read as dates. `unit` is that of events, if they have their own."""
    return bool(layout.birth_date and unit != "age") or bool(layout.entry_date and unit is None)


class Clock:
    """time = baseline age + (date − date of birth or entry), or baseline age + number; in years, given a unit."""

    def __init__(self, layout: Layout, roles: Roles, subjects: Subjects) -> None:
        self.layout, self.subjects = layout, subjects
        visits, self.column = roles.time[0]
        self.baseline_ages = subjects.required(roles.baseline_age, Reader.numbers) if layout.baseline_age else None
        self.zero_days = subjects.required(roles.zero_date, Reader.days) if holds_dates(layout) else None
        if layout.time_labels:
            self.written = visits.coded(self.column, layout.time_labels, "time_labels")
        elif holds_dates(layout):
            self.written = visits.days(self.column)
        else:
            self.written = visits.numbers(self.column, " Give the names of visits their times in `time_labels`.")
        if layout.entry_date == FIRST_VISIT:
            self.zero_days = subjects.reduce(np.fmin, self.written)
        self.times = self._placed(visits, self.column, self.written, layout.time_unit, holds_dates(layout))

    def read(self, reader: Reader, name: str) -> np.ndarray:
        """A column of times of an event or a treatment."""
        unit = self.layout.event_time_unit
        if holds_dates(self.layout, unit):
            return self._placed(reader, name, reader.days(name), unit, dated=True)
        if unit == "age":
            return reader.numbers(name)
        return self._placed(reader, name, reader.numbers(name), unit or self.layout.time_unit, dated=False)

    def timeline(self, first_times: np.ndarray, last_times: np.ndarray) -> Timeline:
        layout = self.layout
        unit = "days" if layout.time_unit == STUDY_DAYS else layout.time_unit
        if layout.birth_date or layout.baseline_age:
            return Timeline("birth", unit or "years")
        if layout.entry_date:
            return Timeline("entry", unit or "years")
        named_unit = unit_named_in(self.column)
        origin = layout.time_origin or ("birth" if named(self.column, AGE) else None)
        if origin is None and (layout.time_unit == STUDY_DAYS or layout.time_labels):
            origin = "entry"
        found = Timeline(origin, unit or ("years" if named_unit == "years" else None)).completed(
            first_times, last_times
        )
        if unit is None and named_unit not in (None, "years"):  # the 60 in a column of months is no age in years
            return Timeline(origin or ("entry" if found.origin == "entry" else None))
        return found

    def _placed(self, reader: Reader, name: str, written: np.ndarray, unit: str | None, dated: bool) -> np.ndarray:
        if dated and self.zero_days is not None:
            zero = self._by_row(reader, self.zero_days)
            times = np.where(np.isinf(written + zero), np.inf, (written - zero) / UNITS_PER_YEAR["days"])
            if self.layout.birth_date:
                reader.report(name, times < 0, "before the subject's birth. Correct one of the two dates.")
        elif unit == STUDY_DAYS:
            times = (written - (written > 0)) / UNITS_PER_YEAR["days"]
        else:
            times = written if unit in (None, "years") else written / UNITS_PER_YEAR[unit]
        return times if self.baseline_ages is None else times + self._by_row(reader, self.baseline_ages)

    def _by_row(self, reader: Reader, by_subject: np.ndarray) -> np.ndarray:
        """A missing origin has been dealt with, so it is infinite like any reported cell."""
        return self.subjects.spread(reader, np.where(np.isnan(by_subject), np.inf, by_subject), np.inf)
