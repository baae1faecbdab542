"""The settings that were left out, guessed in turn: subjects, the table's shape, time, and outcomes."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from leaspy_lib.data import strays
from leaspy_lib.data.checks import Trend
from leaspy_lib.data.inspection import clocks, outcomes, shapes
from leaspy_lib.data.inspection.columns import Column, read_columns
from leaspy_lib.data.layout import STUDY_DAYS, Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.reader import conventions
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.clock import holds_dates
from leaspy_lib.data.reader.shapes import reshape
from leaspy_lib.data.reader.table import Table
from leaspy_lib.data.reader.visits import subject_labels
from leaspy_lib.data.timeline import UNITS_PER_YEAR


class Guesses:
    """`complete` adds to `settings`, and says in `notes` what the user should check."""

    def __init__(self, table: Table, settings: dict[str, Any]) -> None:
        self.table, self.settings = table, settings
        self.notes: list[str] = []
        self.columns: list[Column] = []  # of the table once it has a column for each outcome
        self.changes: dict[str, Trend] = {}  # a year, or in each unit of time if that is unknown
        self.rejected: dict[str, str] = {}  # columns that change, and what they are instead of measurements
        self.stand_in: str | None = None  # the column that a wide table gets for the times in its names
        self._read_as: object = None

    @property
    def layout(self) -> Layout:
        return Layout.of(**self.settings)

    def complete(self) -> None:
        if not (id_column := self._subjects()):
            return
        self._shape(id_column)
        if "time_column" not in self.settings:
            self._time()
        if not self.shaped.test_column and self.layout.conventions and (time := self._named(self.layout.time_column)):
            self.settings |= shapes.guess_long(self.columns, time)
        self._read(id_column)
        self._note_shape()
        time = self._named(self.layout.time_column)
        times = np.full(len(self.subject), np.nan) if time is None else self._in_years(time)
        if self.layout.outcomes is None:
            self._outcomes(times)
        self._codes([column for column in self.columns if self.roles().get(column.name) == "covariate"])
        self.changes |= {
            c.name: c.change(times)
            for c in self.columns
            if c.kind == "numbers" and c.varies and c.name not in self.changes
        }
        self._note_unused()

    def roles(self) -> dict[str, str]:
        """By the name in the table."""
        layout, names = self.layout, [column.name for column in self.columns]
        listed: dict[str, list[Any]] = {
            "covariate": [*layout.covariates, *layout.visit_covariates],
            "outcome": [*(layout.outcomes or ())],
            "detection limit": [*layout.limit_columns.values(), *self.shaped.limit_columns.values()],
            "event time": [layout.event_time_column, layout.event_after or "EVENT_AFTER"]
            * (layout.data_type != "visit"),
            "event": [layout.event_column] * (layout.data_type != "visit"),
            "treatment start": [layout.treatment_start or "TREATMENT_START"],
            "baseline age": [layout.baseline_age],
            "birth date": [layout.birth_date],
            "entry date": [layout.entry_date],
            "time": [layout.time_column],
        }
        return {found: role for role, each in listed.items() for name in each if name for found in matches(name, names)}

    def _named(self, name: str) -> Column | None:
        found = matches(name, [column.name for column in self.columns])
        return next((column for column in self.columns if column.name in found), None)

    def _subjects(self) -> str | None:
        if "id_column" not in self.settings and (guess := shapes.guess_id(self.table, self.layout)):
            self.settings["id_column"] = guess
            if key(guess) != "id":
                self.notes.append(f"Subjects are told apart by {guess!r}.")
        if id_column := self.table.find(self.layout.id_column):
            texts = self.table.labels(id_column).texts.to_pylist()
            if len({text.casefold() for text in texts}) < len(texts):
                self.notes.append("Some IDs differ only in letter case, and are read as different subjects.")
        return id_column

    def _shape(self, id_column: str) -> None:
        """Read the columns. A wide table gets one that holds the times of its visits, named after their unit."""
        unit = self.settings.get("time_unit")
        if not {"wide", "outcomes"} & self.settings.keys():
            wide, named_unit = shapes.guess_wide(self.table, id_column)
            self.settings |= {"wide": wide} if wide else {}
            unit = unit or named_unit
        if self.layout.wide and "time_column" not in self.settings:
            name = unit or "visit"
            self.stand_in = f"{name} (from the names)" if self.table.find(name) else name
        event = None if "time_column" in self.settings else self.table.find(*conventions.REDCAP_KEYS["event"])
        self._read(id_column, self.stand_in or event)  # REDCap's column of events is kept only if it has a role

    def _read(self, id_column: str, time_column: str | None = None) -> None:
        layout = replace(self.layout, time_column=time_column) if time_column else self.layout
        table, self.shaped = reshape(self.table, layout, Counter())
        self.subject = subject_labels(table.labels(id_column)).codes
        shape = (table.names, len(table.rows), conventions.is_redcap(self.table) and layout.time_column)
        if shape != self._read_as:
            self.columns, self._read_as = read_columns(Reader(table, self.shaped, []), id_column, self.subject), shape

    def _time(self) -> None:
        tests = self.shaped.outcomes or () if self.shaped.test_column else ()
        columns = [column for column in self.columns if column.name not in tests]
        guess, note = clocks.guess_time(columns, self.settings, conventions.is_pharmacometric(self.table, self.layout))
        if self.stand_in and guess.get("time_column") not in (*self.layout.wide, self.stand_in):
            guess = {"time_column": self.stand_in}
        if {"baseline_age", "birth_date", "entry_date"} & self.settings.keys():
            clash = {"birth_date"} if "birth_date" not in self.settings else {"baseline_age", "entry_date"}
            guess = {name: value for name, value in guess.items() if name not in clash}
        self.settings |= guess | self.settings
        if guess != {"time_column": "TIME"}:
            self.notes.append(note.replace("`time_labels`", "`wide`") if self.stand_in else note)

    def _in_years(self, time: Column) -> np.ndarray:
        layout, values = self.layout, time.values
        if layout.time_labels and time.texts:
            by_text = [layout.time_labels.get(text, np.nan) for text in time.texts]
            values = np.array([*by_text, np.nan])[np.nan_to_num(values, nan=-1).astype(int)]
        unit = "days" if holds_dates(layout) or layout.time_unit == STUDY_DAYS else layout.time_unit
        return values / UNITS_PER_YEAR[unit or "years"]

    def _note_shape(self) -> None:
        layout, table = self.shaped, self.table
        if layout.wide:
            self.notes.append(f"The table is wide: it has a column for each visit of {list(layout.wide)}.")
        if layout.test_column:
            self.settings |= {"test_column": layout.test_column, "value_column": layout.value_column}
            self.notes.append(f"The table is long: {layout.test_column!r} names the test in {layout.value_column!r}.")
        if layout.conventions and conventions.derived_rows(table).any():
            self.notes.append("Rows with a DTYPE, such as LOCF, were not measured and are left out.")
        if layout.conventions and conventions.is_pharmacometric(table, self.layout):
            self.notes.append(
                "As in NONMEM and Monolix, a row whose MDV or EVID is not 0 holds no measurement, "
                "and CENS marks a value beyond a detection limit."
            )

    def _outcomes(self, times: np.ndarray) -> None:
        roles = self.roles()
        spare = [column for column in self.columns if column.name not in roles]
        moving = [column for column in spare if column.kind == "numbers" and column.varies]
        if self.shaped.test_column:
            moving = [column for column in moving if column.name in (self.shaped.outcomes or ())]
        elif self.layout.conventions and conventions.is_pharmacometric(self.table, self.layout):
            moving = [column for column in moving if key(column.name) in ("dv", "observation", "y")] or moving
        if not self.layout.limit_columns and (limits := outcomes.guess_limits(spare, moving)):
            self.settings |= limits | self.settings
            self.notes.append(
                f"{list(limits['limit_columns'].values())} mark values beyond a detection limit. In `limit_labels`, "
                "−1 is below the recorded value and 1 above."
            )
            moving = [column for column in moving if column.name not in limits["limit_columns"].values()]
        self.rejected = {c.name: reason for c in moving if (reason := outcomes.why_not_measured(c, moving, times))}
        measured = [column for column in moving if column.name not in self.rejected]
        self._codes(measured)
        for column in measured:
            far = strays.far_apart(column.values)
            if (far := far & ((column.values % 1 == 0) | (abs(column.values) > strays.NOISE_REACH))).any():
                self.notes.append(f"The range of {column.name!r} leaves out values that lie far from all the others.")
                column.values[far] = np.nan
        measured = [column for column in measured if len(column.seen) and np.ptp(column.seen) > 0]
        if not measured:
            self.notes.append("No measurement changes within subjects. Name the outcomes in `outcomes`.")
            return
        self.changes = {column.name: column.change(times) for column in measured}
        self.settings["outcomes"] = {c.name: outcomes.guess_scale(c.seen, self.changes[c.name]) for c in measured}
        self._note_scales(measured)

    def _codes(self, columns: list[Column]) -> None:
        if isinstance(self.settings.get("missing"), dict | None):
            for column in columns:
                listed = matches(column.name, self.settings.get("missing", ())) or matches(
                    column.name, self.layout.trusted
                )
                if column.kind == "numbers" and not listed and (codes := outcomes.guess_missing(column.seen)):
                    self.settings["missing"] = self.settings.get("missing", {}) | {column.name: codes}
                    self.notes.append(
                        f"In {column.name!r}, {codes} stand apart and are taken as codes for a missing value."
                    )
                    column.values[strays.is_among(column.values, codes)] = np.nan

    def _note_scales(self, measured: list[Column]) -> None:
        scales = self.settings["outcomes"]
        if any(scales.values()):
            self.notes.append(
                "Each outcome's best and worst are rounded from the observed values, and new data must lie between "
                "them. Put in the instrument's own range where it has one."
            )
        falling = [name for name, scale in scales.items() if scale and scale["best"] > scale["worst"]]
        rising = [name for name, scale in scales.items() if scale and name not in falling]
        if falling:
            self.notes.append(
                f"Direction: {falling} tend to fall, so their scales are REVERSED, with low values as the worse ones. "
                "A file cannot say which end is worse: if a fall means that patients improve, swap `best` and `worst`."
            )
        if rising:
            self.notes.append(
                f"Direction: high values of {rising} are taken as the worse ones. If not, swap `best` and `worst`."
            )
        if unclear := [name for name in scales if not self.changes[name].clear]:
            self.notes.append(f"No clear change with time in {unclear}. Check the direction, or leave them out.")
        if coarse := [column.name for column in measured if len(np.unique(column.seen)) <= 5]:
            self.notes.append(f"Few distinct values in {coarse}. Bernoulli or ordinal noise may suit them.")

    def _note_unused(self) -> None:
        by_reason = defaultdict(list)
        for name, reason in self.rejected.items():
            by_reason[reason].append(name)
        self.notes += [f"Not taken as outcomes, each being {reason}: {names}." for reason, names in by_reason.items()]
        roles = self.roles()
        fixed = [c for c in self.columns if c.name not in roles and not c.varies and c.kind != "empty"]
        events = [column.name for column in fixed if column.named(clocks.EVENT + "|dem$|time")]
        if events:
            self.notes.append(
                f"{events} may describe an event. To model it, set `event_time_column` and `event_column`."
            )
        if others := [column.name for column in fixed if column.name not in events and column.kind != "dates"]:
            self.notes.append(
                f"{others} hardly change within subjects. To use any, list them in `covariates`, here and in the model."
            )
