"""From tables of cells to the fields of a cohort, with every problem found on the way."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data import limits
from leaspy_lib.data.layout import UNITS_PER_YEAR, Layout
from leaspy_lib.data.names import key
from leaspy_lib.data.problems import NO_ROWS, refuse
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.formats import load_table
from leaspy_lib.data.reader.roles import Places, find_roles
from leaspy_lib.data.reader.table import Labels, Table, is_blank, spell
from leaspy_lib.data.reader.visits import merge_duplicates, sort_visits, subject_labels

SUMMARY_ROWS = {"total", "totals", "grandtotal", "mean", "average"}


def assemble(source: Any, layout: Layout) -> dict[str, Any]:
    """The arguments of `Data`, in which visits with no observed outcome are still there."""
    tables = [load_table(source, layout)]
    if layout.subjects is not None or layout.subjects_sheet is not None:
        second = replace(layout, sheet=layout.subjects_sheet, time_column=layout.id_column, outcomes=None)
        tables.append(load_table(source if layout.subjects is None else layout.subjects, second))
    with np.errstate(invalid="ignore"):  # cells that have been reported are infinite
        return _Assembly(tables, layout).fields()


class _Assembly:
    def __init__(self, tables: list[Table], layout: Layout) -> None:
        self.layout = layout
        self.problems: list[str] = []
        self.dropped: dict[str, int] = {}
        self.heading = f"Cannot read {tables[0].title}"
        self.visits = Reader(tables[0], layout, self.problems)
        self.readers = [self.visits, *(Reader(t, layout, self.problems, f" in {t.title}") for t in tables[1:])]
        self.roles = find_roles(self.readers, layout)
        if not len(tables[0].rows):
            self.problems.append(NO_ROWS)
        if len(self.roles.ids) < len(tables) or not self.roles.time or not len(tables[0].rows):
            refuse(self.heading, self.problems)
        self._survey()
        self.labels = subject_labels(self.visits.table.labels(self.roles.ids[0][1]))
        self.n_subjects = len(self.labels.texts)
        self.subject_of_row = [self.labels.codes, *(self._link(*place) for place in self.roles.ids[1:])]
        self.complete = np.ones(self.n_subjects, dtype=bool)

    def fields(self) -> dict[str, Any]:
        self._check_stray_cells()
        values = self._values()
        observed = ~np.isnan(values).all(axis=1)
        self.measured = np.zeros(self.n_subjects + 1, dtype=bool)  # with room for rows that have no subject
        self.measured[self.labels.codes[observed]] = True
        origin = self._origin()
        times = self._times(origin)
        events = self._events(origin, np.where(observed, times, np.nan))
        covariates = {name: self._covariate(places) for name, places in self.roles.covariates.items()}

        subject = self.labels.codes
        placed = self._placed(times, observed)
        order = sort_visits(subject, times, placed & np.append(self.complete, False)[subject])
        outcomes = self.roles.outcomes
        columns = [places[0][1] if places else name for name, (places, _) in outcomes.items()]
        subject, times, values = merge_duplicates(self.visits, columns, order, subject, times, values, self.dropped)
        counts = np.bincount(subject, minlength=self.n_subjects)
        if not self.problems and not len(times):
            self.problems.append("No row is left with an ID, a time and all that is asked of a subject. Fill them in.")
        refuse(self.heading, self.problems)
        limits.check_limit(counts.max(), limits.VISITS_PER_SUBJECT, "visits for one subject")

        self._count("subjects with a missing baseline, event or covariate", ~self.complete)
        self._count("subjects with no observed outcome", self.complete & (counts == 0) & ~self.measured[:-1])
        self._count("subjects with no visit time", self.complete & (counts == 0) & self.measured[:-1])
        kept = counts > 0
        ids = pd.Index(self.labels.texts.filter(kept).to_pandas(), name="ID")
        if events:
            events["EVENT_BOOL"] = np.nan_to_num(events["EVENT_BOOL"]).astype(np.int64)
        by_subject = {
            field: pd.DataFrame({name: column[kept] for name, column in content.items()}, index=ids)
            for field, content in (("events", events), ("covariates", covariates))
            if content
        }
        declared = {name: outcome for name, (_, outcome) in outcomes.items()}
        starts = np.concatenate([[0], counts[kept].cumsum()])
        return dict(
            ids=ids, starts=starts, times=times, values=values, outcomes=declared, dropped=self.dropped, **by_subject
        )

    def _survey(self) -> None:
        roles, event = self.roles, self.roles.event or ([], [])
        numeric = [place for places in roles.covariates.values() for place in places] + event[1]
        numeric += [place for places, _ in roles.outcomes.values() for place in places]
        dated: Places = []
        (dated if self.layout.birth_date else numeric).extend(roles.time + roles.origin)
        (dated if self.layout.birth_date and self.layout.event_time_unit != "age" else numeric).extend(event[0])
        for reader in self.readers:
            reader.survey(*([name for owner, name in places if owner is reader] for places in (numeric, dated)))

    def _link(self, reader: Reader, name: str) -> np.ndarray:
        """For each row of the table of subjects, the subject's position among those with visits, or −1."""
        labels = reader.table.labels(name)
        positions = pc.index_in(labels.texts, self.labels.texts).fill_null(-1).to_numpy()
        self._count("subjects with no visit", positions < 0)
        self._count("rows with no ID or time", labels.codes < 0)
        return labels.spread(positions, -1)

    def _count(self, reason: str, where: np.ndarray) -> None:
        if number := int(where.sum()):
            self.dropped[reason] = self.dropped.get(reason, 0) + number

    def _check_stray_cells(self) -> None:
        table, codes = self.visits.table, self.labels.codes
        last = [row for row in range(len(codes))[-5:] if codes[row] >= 0]
        totals = [row for row in last if key(self.labels.texts[codes[row]].as_py()).rstrip(":") in SUMMARY_ROWS]
        self.visits.report(self.roles.ids[0][1], np.array(totals), "a total or mean, not a visit. Delete the row.")
        if self.layout.outcomes is None:  # the first column may hold R's row numbers
            unnamed = [cells for name, cells in zip(table.names[1:], table.cells[1:], strict=True) if not name]
            self._count("columns with no name", np.array([not is_blank(cells).all() for cells in unnamed]))

    def _values(self) -> np.ndarray:
        values = np.full((len(self.roles.outcomes), len(self.labels.codes)), np.inf)
        remedy = "" if self.layout.outcomes else " If it is no outcome, list it in `covariates`, or set `outcomes`."
        for column, (places, outcome) in zip(values, self.roles.outcomes.values(), strict=True):
            for reader, name in places:
                column[:] = reader.numbers(name, remedy)
                if outcome.declared:
                    reader.report(
                        name,
                        outcome.excludes(column) & np.isfinite(column),
                        f"outside the declared range, {outcome.limits[0]:g} to {outcome.limits[1]:g}. Correct it, "
                        "list the code for a missing value in `missing`, or widen `best` and `worst` and fit again.",
                    )
                    np.clip(column, *outcome.limits, out=column, where=np.isfinite(column))
        return values.T

    def _origin(self) -> np.ndarray | None:
        if not (self.layout.birth_date or self.layout.baseline_age):
            return None
        return self._by_subject(self.roles.origin, Reader.days if self.layout.birth_date else Reader.numbers)

    def _age(self, reader: Reader, name: str, origin: np.ndarray | None, unit: str) -> np.ndarray:
        """A column of times as ages in years. Without an origin, an age is missing as the origin is."""
        if origin is None or unit == "age":
            return reader.numbers(name) / UNITS_PER_YEAR.get(unit, 1.0)
        start = np.append(np.where(np.isnan(origin), np.inf, origin), np.inf)[self._subjects(reader)]
        if not self.layout.birth_date:
            return start + reader.numbers(name) / UNITS_PER_YEAR[unit]
        days = reader.days(name)
        ages = np.where(np.isinf(days + start), np.inf, (days - start) / UNITS_PER_YEAR["days"])
        reader.report(name, ages < 0, "before the subject's birth. Correct one of the two dates.")
        return ages

    def _times(self, origin: np.ndarray | None) -> np.ndarray:
        return self._age(*self.roles.time[0], origin, self.layout.time_unit)

    def _placed(self, times: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The rows that have a subject and a time."""
        no_id, no_time = self.labels.codes < 0, np.isnan(times)
        if self.layout.incomplete == "error":
            for (_, name), lacking in ((self.roles.ids[0], no_id), (self.roles.time[0], no_time)):
                self.visits.report(name, lacking & observed, f"missing, though the row has a measurement. {_FILL}")
        self._count("rows with no ID or time", (no_id | no_time) & observed)
        stranded = ~no_id & np.isinf(times) & np.append(self.complete, True)[self.labels.codes]
        self._count("visits with no observed outcome", (no_id | no_time | stranded) & ~observed)
        return ~no_id & np.isfinite(times)

    def _events(self, origin: np.ndarray | None, visit_times: np.ndarray) -> dict[str, np.ndarray]:
        if self.roles.event is None:
            return {}
        unit = self.layout.event_time_unit or self.layout.time_unit
        times, codes = self.roles.event
        causes, last_visits = self._by_subject(codes, self._event_codes), np.full(self.n_subjects + 1, np.nan)
        np.fmax.at(last_visits, self.labels.codes, visit_times)
        censoring = np.where(np.append(causes, np.nan) == 0, last_visits, np.nan)
        ages = self._by_subject(times, lambda reader, name: self._age(reader, name, origin, unit), censoring)
        return {"EVENT_TIME": ages, "EVENT_BOOL": causes}

    def _event_codes(self, reader: Reader, name: str) -> np.ndarray:
        if (mapping := self.layout.event_labels) is None:
            codes = reader.numbers(name, " Give labels their numbers in `event_labels`.")
        else:
            known = {label.strip().casefold(): code for label, code in mapping.items()}
            for value, label in reader.table.value_labels.get(name, {}).items():  # either may be mapped
                for one, other in ((spell(value), label.casefold()), (label.casefold(), spell(value))):
                    known = ({other: known[one]} if one in known else {}) | known
            labels = reader.table.labels(name)
            mapped = np.array([known.get(text.casefold(), np.inf) for text in labels.texts.to_pylist()], dtype=float)
            codes = labels.spread(mapped, np.nan)
            codes[np.isinf(codes) & (reader.categories(name).codes < 0)] = np.nan
            reader.report(name, np.isinf(codes), "a label that is not in `event_labels`. Add it there, or correct it.")
        unknown = np.isfinite(codes) & ((codes % 1 != 0) | (codes < 0) | (codes > limits.EVENT_TYPES))
        reader.report(
            name,
            unknown,
            f"unknown event code. Use 0 for censored and 1, 2, … {limits.EVENT_TYPES} for the causes, "
            "or map your own codes in `event_labels`.",
        )
        return np.where(unknown, np.inf, codes)

    def _covariate(self, places: Places) -> Any:
        if all(reader.holds_numbers(name) and not reader.table.is_labelled(name) for reader, name in places):
            return self._by_subject(places, Reader.numbers)
        found: list[Labels] = [reader.categories(name) for reader, name in places]
        for (reader, name), labels in zip(places, found, strict=True):
            problem = "a category spelled in another case elsewhere. Spell it one way, or give it a name of its own."
            reader.report(name, _rarer_spellings(labels), problem)
        texts = pc.unique(pa.concat_arrays([labels.texts for labels in found]))
        codes = iter(labels.spread(np.asarray(pc.index_in(labels.texts, texts)), np.nan) for labels in found)
        chosen = self._by_subject(places, lambda *_: next(codes))
        return Labels(np.where(np.isfinite(chosen), chosen, -1).astype(int), texts).to_pandas()

    def _subjects(self, reader: Reader) -> np.ndarray:
        return self.subject_of_row[0 if reader is self.visits else 1]

    def _by_subject(self, places: Places, read: Any, censoring: np.ndarray | None = None) -> np.ndarray:
        """The one value that each subject has in a column, on any of its rows and in either table."""
        if not places:
            return np.full(self.n_subjects, np.inf)
        low, high = np.full((2, self.n_subjects + 1), np.nan)
        for reader, name in places:
            values, subject = read(reader, name), self._subjects(reader)
            np.fmin.at(low, subject, values)
            np.fmax.at(high, subject, values)
            differs = np.isfinite(high) & (high - low > 1e-9 * abs(low))
            differs[-1] = False
            if differs.any():
                problem = "differs between the rows of one subject. Give each subject one value."
                reader.report(name, differs[subject] & ~np.isnan(values), problem)
        reader, name = places[-1]
        if censoring is not None:  # never dropped: without those who had no event, every risk would be too high
            undated = np.isnan(low) & np.isfinite(censoring)
            if self.layout.censoring == "error":
                problem = 'missing for a censored subject. Give the end of follow-up, or set censoring="last_visit".'
                reader.report(name, undated[self._subjects(reader)], problem)
            low[undated] = censoring[undated]
        lacking = np.isnan(low) & self.measured
        lacking[-1] = False
        if np.isnan(low[:-1]).all():
            self.problems.append(
                f"Column {name!r}{reader.suffix} is missing for every subject. Fill it in, or leave it out."
            )
        elif self.layout.incomplete == "drop":
            self.complete &= ~lacking[:-1]
        elif lacking.any():
            reader.report(name, lacking[self._subjects(reader)], f"missing for the subject. {_FILL}")
            lacking[self._subjects(reader)] = False
            problem = f"the subject has no row{reader.suffix}, so its {name!r} is missing. {_FILL}"
            self.visits.report(self.roles.ids[0][1], lacking[self.labels.codes], problem)
        return low[:-1]


def _rarer_spellings(labels: Labels) -> np.ndarray:
    """The rows that have "female" or "Female." in a column that mostly has "Female"."""
    uses = np.bincount(labels.codes + 1, minlength=len(labels.texts) + 1)[1:]
    plain = pc.utf8_rtrim(pc.utf8_lower(labels.texts), ".").to_pandas()
    return labels.spread(plain.iloc[np.argsort(-uses, kind="stable")].duplicated().sort_index().to_numpy(), False)


_FILL = 'Fill it in, or set incomplete="drop" to leave it out.'
