"""From tables of cells to the fields of a cohort, with every problem found on the way."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.problems import NO_ROWS, refuse
from leaspy_lib.data.provenance import Provenance
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.clock import Clock, holds_dates
from leaspy_lib.data.reader.covariates import read_covariate
from leaspy_lib.data.reader.doubts import Screen
from leaspy_lib.data.reader.events import event_names, read_events
from leaspy_lib.data.reader.formats import load_table
from leaspy_lib.data.reader.measurements import read_measurements
from leaspy_lib.data.reader.roles import Places, find_roles
from leaspy_lib.data.reader.shapes import keep_rows, reshape
from leaspy_lib.data.reader.subjects import FILL, Subjects
from leaspy_lib.data.reader.table import Table, is_blank
from leaspy_lib.data.reader.visits import Visits

SUMMARY_ROWS = {"total", "totals", "grandtotal", "mean", "average"}


def assemble(source: Any, layout: Layout) -> dict[str, Any]:
    """The arguments of `Data`, in which visits with no observed outcome are still there."""
    dropped: Counter[str] = Counter()
    tables = [load_table(source, layout)]
    if layout.subjects is not None or layout.subjects_sheet is not None:
        second = replace(layout, sheet=layout.subjects_sheet, time_column=layout.id_column, outcomes=None)
        tables.append(load_table(source if layout.subjects is None else layout.subjects, second))
    for name in layout.keep_rows:
        if not any(table.find(name) for table in tables):
            refuse(f"Cannot read {tables[0].title}", [f"There is no column {name!r}. Correct it in `keep_rows`."])
    visits, shaped = reshape(tables[0], layout, dropped)
    tables = [visits, *(keep_rows(table, layout, dropped) for table in tables[1:])]
    with np.errstate(invalid="ignore"):  # cells that have been reported are infinite
        return _Assembly(tables, shaped, dropped).fields()


class _Assembly:
    """Its constructor reads every column by row or by subject. `fields` then makes visits of the rows."""

    def __init__(self, tables: list[Table], layout: Layout, dropped: Counter[str]) -> None:
        self.layout, self.dropped = layout, dropped
        self.problems: list[str] = []
        self.heading = f"Cannot read {tables[0].title}"
        self.reader = Reader(tables[0], layout, self.problems)
        self.readers = [self.reader, *(Reader(t, layout, self.problems, f" in {t.title}") for t in tables[1:])]
        self.roles = roles = find_roles(self.readers, layout)
        if not len(tables[0].rows):
            self.problems.append(NO_ROWS)
        if len(roles.ids) < len(tables) or not roles.time or not len(tables[0].rows):
            refuse(self.heading, self.problems)
        self._survey()
        self.values, self.beyond = read_measurements(roles, self.reader)
        self.observed = ~np.isnan(self.values).all(axis=0)
        self.subjects = subjects = Subjects(roles.ids, self.observed, dropped)
        self._check_stray_cells()
        self.clock = clock = Clock(layout, roles, subjects)
        self.events = read_events(roles.event, subjects, clock, self.observed) if roles.event else {}
        self.treatment_starts = subjects.optional(roles.treatment_start, clock.read) if roles.treatment_start else None
        self.covariates, self.visit_covariates = (
            {name: read_covariate(name, places, subjects, by_visit) for name, places in listed.items()}
            for listed, by_visit in ((roles.covariates, False), (roles.visit_covariates, True))
        )

    def fields(self) -> dict[str, Any]:
        roles, subjects = self.roles, self.subjects
        visits = Visits(self.reader, roles.time[0][1], subjects.labels.codes, self.clock.times, self._placed())
        names = [places[0][1] if places else name for name, (places, _) in roles.outcomes.items()]
        values = visits.measurements(names, self.values, self.dropped)
        by_visit = self._by_visit(visits, values)
        if not self.problems and not len(visits.times):
            self.problems.append("No row is left with an ID, a time and all that is asked of a subject. Fill them in.")
        refuse(self.heading, self.problems)

        counts = np.bincount(visits.subjects, minlength=subjects.count)
        limits.check_limit(counts.max(), limits.VISITS_PER_SUBJECT, "visits for one subject")
        kept, complete = counts > 0, subjects.complete
        self._count("subjects with a missing baseline, event or covariate", ~complete)
        self._count("subjects with no observed outcome", complete & ~kept & ~subjects.measured)
        self._count("subjects with no visit time", complete & ~kept & subjects.measured)
        ids = pd.Index(subjects.labels.texts.filter(kept).to_pandas(), name="ID")
        starts = np.concatenate([[0], counts[kept].cumsum()])
        screen = self._screen(kept, visits.times[starts[:-1]], visits.times[starts[1:] - 1], counts[kept])
        events = {name: column[kept] for name, column in self.events.items()}
        covariates = {name: each.column(each.values[kept]) for name, each in self.covariates.items()}
        return {
            "ids": ids,
            "starts": starts,
            "times": visits.times,
            "values": values,
            "outcomes": {name: outcome for name, (_, outcome) in roles.outcomes.items()},
            "events": pd.DataFrame(events, index=ids) if events else None,
            "covariates": pd.DataFrame(covariates, index=ids) if covariates else None,
            "dropped": dict(+self.dropped),
            "beyond": None if self.beyond is None else visits.signs(self.beyond),
            "visit_covariates": pd.DataFrame(by_visit) if by_visit else None,
            "treatment_starts": None if self.treatment_starts is None else self.treatment_starts[kept],
            "references": {
                name: each.reference
                for name, each in (self.covariates | self.visit_covariates).items()
                if each.reference is not None
            },
            "timeline": screen.timeline,
            "event_names": event_names(roles.event, events["EVENT_BOOL"]) if roles.event else {},
            "provenance": Provenance(
                ids, self.reader.table.rows[visits.rows[starts[:-1]]], screen.doubts, self._trusted()
            ),
        }

    def _survey(self) -> None:
        roles, layout = self.roles, self.layout
        numeric = [*roles.baseline_age, *(place for places, _ in roles.outcomes.values() for place in places)]
        numeric += [place for places in (roles.covariates | roles.visit_covariates).values() for place in places]
        dated: Places = [*roles.zero_date]
        (dated if holds_dates(layout) else numeric).extend(roles.time)
        other_times = [*roles.treatment_start]
        if roles.event:
            numeric += roles.event.cause
            other_times += roles.event.after if roles.event.by_visit else roles.event.time + roles.event.after
        (dated if holds_dates(layout, layout.event_time_unit) else numeric).extend(other_times)
        for reader in self.readers:
            reader.survey(*([name for owner, name in places if owner is reader] for places in (numeric, dated)))

    def _count(self, reason: str, where: np.ndarray) -> None:
        self.dropped[reason] += int(np.count_nonzero(where))

    def _check_stray_cells(self) -> None:
        table, (codes, texts) = self.reader.table, self.subjects.labels
        last = [row for row in range(len(codes))[-5:] if codes[row] >= 0]
        totals = [row for row in last if key(texts[codes[row]].as_py()).rstrip(":") in SUMMARY_ROWS]
        self.reader.report(self.roles.ids[0][1], np.array(totals), "a total or mean, not a visit. Delete the row.")
        if self.layout.outcomes is None:  # the first column may hold R's row numbers
            unnamed = [cells for name, cells in zip(table.names[1:], table.cells[1:], strict=True) if not name]
            self._count("columns with no name", np.array([not is_blank(cells).all() for cells in unnamed]))

    def _placed(self) -> np.ndarray:
        """The rows that have a time, and a subject who has all that is asked of one."""
        times, observed, subjects = self.clock.times, self.observed, self.subjects
        no_id, no_time = subjects.labels.codes < 0, np.isnan(times)
        if self.layout.incomplete == "error":
            for (_, name), lacking in ((self.roles.ids[0], no_id), (self.roles.time[0], no_time)):
                self.reader.report(name, lacking & observed, f"missing, though the row has a measurement. {FILL}")
        complete = ~no_id if subjects.complete.all() else subjects.spread(self.reader, subjects.complete)
        self._count("rows with no ID or time", (no_id | no_time) & observed)
        self._count("visits with no observed outcome", (no_id | no_time | (np.isinf(times) & complete)) & ~observed)
        return complete & np.isfinite(times)

    def _by_visit(self, visits: Visits, values: np.ndarray) -> dict[str, Any]:
        """The covariates of each visit. One that lacks any has its `values` emptied, and so goes."""
        columns = {}
        for name, covariate in self.visit_covariates.items():
            column = next((column for _, column in self.roles.visit_covariates[name]), name)
            merged = visits.one_value(column, covariate.values)
            lacking = np.isnan(merged) & ~np.isnan(values).all(axis=1)
            if self.layout.incomplete == "error":
                self.reader.report(column, visits.rows[lacking], f"missing, though the visit has a measurement. {FILL}")
            values[lacking] = np.nan
            columns[name] = covariate.column(merged)
        return columns

    def _screen(self, kept: np.ndarray, first: np.ndarray, last: np.ndarray, counts: np.ndarray) -> Screen:
        roles, screen = self.roles, Screen(self.subjects, self.clock, kept, first, last)
        screen.visit_times(roles, counts)
        if roles.event:
            screen.events(roles.event, self.events)
        if self.treatment_starts is not None:
            screen.treatment_starts(roles.treatment_start, self.treatment_starts)
        for (name, (places, outcome)), values in zip(roles.outcomes.items(), self.values, strict=True):
            if not outcome.declared:
                screen.outcome(name, places, values)
        for name, covariate in self.covariates.items():
            if covariate.categories is None:
                screen.by_subject(name, roles.covariates[name], covariate.values)
        for name, covariate in self.visit_covariates.items():
            if covariate.categories is None:
                screen.by_row(name, roles.visit_covariates[name], covariate.values)
        return screen

    def _trusted(self) -> list[str]:
        """The trusted columns, also under the names that a cohort gives them."""
        layout = self.layout
        written: dict[str, list[str | None]] = {
            "TIME": [layout.time_column, layout.baseline_age, layout.birth_date, layout.entry_date],
            "EVENT_TIME": [layout.event_time_column],
            "TREATMENT_START": [layout.treatment_start],
        }
        own = [name for name, columns in written.items() if any(matches(c, layout.trusted) for c in columns if c)]
        return [*layout.trusted, *own]
