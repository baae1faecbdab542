"""A cohort: every subject's visits, end to end in flat arrays."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import BEYOND, matches
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.problems import DataError, count, refuse
from leaspy_lib.data.provenance import Provenance
from leaspy_lib.data.reader.assembly import assemble
from leaspy_lib.data.selection import Selection
from leaspy_lib.data.timeline import Timeline


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """N subjects, V visits and K outcomes. `read` and `from_dataframe` validate; the constructor trusts.

    An event lies in (EVENT_AFTER, EVENT_TIME], or exactly at EVENT_TIME where EVENT_AFTER is NaN or left out.
    """

    ids: pd.Index  # (N,) text, or whole numbers if a DataFrame had those; sorted as text
    starts: np.ndarray  # (N + 1,) subject i has the visits starts[i]:starts[i + 1], at least one
    times: np.ndarray  # (V,) increasing within a subject
    values: np.ndarray  # (V, K) in the outcomes' own units, NaN if missing
    outcomes: dict[str, Outcome]
    events: pd.DataFrame | None = None  # by ID: EVENT_TIME, and EVENT_BOOL with 0 for censored, and perhaps EVENT_AFTER
    covariates: pd.DataFrame | None = None  # by ID: numbers, or text for categories
    dropped: dict[str, int] = field(default_factory=dict)  # what was left out, in words
    beyond: np.ndarray | None = None  # (V, K) int8: −1 if the true value is at or below the one given, +1 if above
    visit_covariates: pd.DataFrame | None = None  # V rows: numbers, or text for categories
    treatment_starts: np.ndarray | None = None  # (N,) on the scale of `times`, NaN if never treated
    references: dict[str, str] = field(default_factory=dict)  # covariate: the category that others are compared with
    timeline: Timeline = field(default_factory=Timeline)
    event_names: dict[int, str] = field(default_factory=dict)  # by cause, from 1
    provenance: Provenance | None = None  # None if it was not read from a table, so that nothing is screened

    @classmethod
    def from_dataframe(cls, frame: pd.DataFrame, data_type: str | None = None, **settings: Any) -> Self:
        """A cohort from one row per visit, with the settings of `Layout`. ID and TIME are columns or the index."""
        layout = Layout.of(data_type=data_type, **settings)
        fields = assemble(frame, layout)
        types = [
            *frame.dtypes.items(),
            *((level.name, level.dtype) for level in getattr(frame.index, "levels", [frame.index])),
        ]
        if any(matches(layout.id_column, [str(name)]) and dtype.kind == "i" for name, dtype in types):
            fields["ids"] = fields["ids"].astype(np.int64)  # so that results join with the caller's own tables
            fields["provenance"] = replace(fields["provenance"], ids=fields["ids"])
            fields |= {
                name: fields[name].set_axis(fields["ids"])
                for name in ("events", "covariates")
                if fields[name] is not None
            }
        return cls(**fields)._observed()

    @classmethod
    def read(cls, path: str | os.PathLike[str], data_type: str | None = None, **settings: Any) -> Self:
        """A cohort from a CSV, TSV, Parquet, Excel, SAS, SPSS or Stata file, with the settings of `Layout`."""
        return cls(**assemble(path, Layout.of(data_type=data_type, **settings)))._observed()

    def __repr__(self) -> str:
        return f"Data({count(self.n_subjects, 'subject')}, {count(self.n_visits, 'visit')}, {list(self.outcomes)})"

    @property
    def n_subjects(self) -> int:
        return len(self.ids)

    @property
    def n_visits(self) -> int:
        return len(self.times)

    @property
    def visit_counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def subject_of_visit(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_subjects), self.visit_counts)

    @property
    def first_times(self) -> np.ndarray:
        return self.times[self.starts[:-1]]

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self.starts[1:] - 1]

    @property
    def doubts(self) -> list[str]:
        """What looked wrong to the reader in the subjects and columns that are still here."""
        if self.provenance is None or not self.provenance.doubts:
            return []
        return self.provenance.messages(self.ids, [*self._visit_columns(), *self._subject_columns()])

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each outcome's lowest and highest value; NaN if it is never observed."""
        whole = self.n_visits // 256 * 256  # reducing long rows first is many times faster
        wide, rest = self.values[:whole].reshape(-1, 256, len(self.outcomes)), self.values[whole:]
        low, high = (f.reduce(np.vstack([f.reduce(wide, initial=np.nan), rest])) for f in (np.fmin, np.fmax))
        return low, high

    def to_dataframe(self) -> pd.DataFrame:
        """One row per visit: ID, TIME, the outcomes in their own units, the event and the covariates."""
        subject = self.subject_of_visit
        by_subject = {name: column[subject] for name, column in self._subject_columns().items()}
        return pd.DataFrame({"ID": self.ids[subject], **self._visit_columns(), **by_subject})

    def fingerprint(self) -> str:
        """A SHA-256 digest of the content and its declarations, whatever the order of rows and columns."""
        scales = {name: outcome.definition for name, outcome in self.outcomes.items()}
        declarations = [*sorted(scales.items()), *sorted(self.references.items())]
        digest = hashlib.sha256(json.dumps([self.ids.astype(str).tolist(), declarations]).encode())
        columns = [("", self.starts), *sorted(self._visit_columns().items()), *sorted(self._subject_columns().items())]
        for name, column in columns:
            digest.update(json.dumps(name).encode())
            if column.dtype.kind in "biuf":
                numbers = np.asarray(column, dtype="<f8")
                digest.update(np.where(np.isnan(numbers), np.nan, numbers + 0.0).tobytes())  # one NaN, one zero
            else:
                digest.update(json.dumps(pd.Series(column).fillna("").tolist()).encode())
        return digest.hexdigest()

    def take(self, positions: ArrayLike) -> Self:
        """The subjects at these increasing positions, or under this mask."""
        chosen = np.asarray(positions)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        counts = self.starts[chosen + 1] - self.starts[chosen]
        visits = np.arange(counts.sum()) + np.repeat(self.starts[chosen] - (counts.cumsum() - counts), counts)
        return self._subset(chosen, counts, visits)

    def keep_visits(self, mask: ArrayLike, hindsight: bool = False) -> Self:
        """The visits under this mask, without the subjects who are left with none.

        A subject who loses the last visit is censored at the last one kept, and loses an event or a start of treatment
        after it. With `hindsight` these stay, as they should where visits are only cleaned away before a fit.
        """
        kept = np.asarray(mask, dtype=bool)
        counts = np.diff(np.concatenate([[0], kept.cumsum()])[self.starts])
        subjects = np.flatnonzero(counts)
        subset = self._subset(subjects, counts[subjects], kept)
        if hindsight:
            return subset
        return subset._known_at(np.where(subset.last_times < self.last_times[subjects], subset.last_times, np.inf))

    def as_of(self, times: ArrayLike) -> Self:
        """What was known at a time, or at one for each subject: the visits so far, and who was still event-free."""
        moments = np.asarray(times, dtype=float)
        if moments.shape not in ((), (self.n_subjects,)) or np.isnan(moments).any():
            raise DataError(f"Give one time, or one for each of the {count(self.n_subjects, 'subject')}.")
        moments = np.broadcast_to(moments, self.n_subjects)
        subset = self.keep_visits(self.times <= moments[self.subject_of_visit], hindsight=True)
        return subset._known_at(moments[self.first_times <= moments])

    def without_events(self) -> Self:
        return replace(self, events=None, event_names={})

    def select(
        self, outcomes: Mapping[str, Outcome], covariates: Sequence[str] = (), visit_covariates: Sequence[str] = ()
    ) -> Self:
        """What a model needs, by name and in its order. What is left with no observed value goes, and is counted."""
        if list(outcomes.items()) == list(self.outcomes.items()) and not covariates and not visit_covariates:
            bare = self.covariates is None and self.visit_covariates is None
            return self if bare else replace(self, covariates=None, visit_covariates=None, references={})
        selection = Selection(self)
        columns = [selection.outcome(name, outcome) for name, outcome in outcomes.items()]
        by_subject = {name: selection.covariate(name) for name in covariates}
        by_visit = {name: selection.visit_covariate(name) for name in visit_covariates}
        refuse("These data do not suit the model", selection.problems)
        values, beyond = (np.column_stack(parts) for parts in zip(*columns, strict=True))
        return replace(
            self,
            values=values,
            beyond=_if_any(beyond),
            outcomes=dict(outcomes),
            covariates=pd.DataFrame(by_subject, index=self.ids) if by_subject else None,
            visit_covariates=pd.DataFrame(by_visit) if by_visit else None,
            references={
                name: self.references[found]
                for name in (*covariates, *visit_covariates)
                for found in matches(name, self.references)
            },
        )._observed()

    def _visit_columns(self) -> dict[str, Any]:
        columns = {"TIME": self.times, **dict(zip(self.outcomes, self.values.T, strict=True))}
        if self.beyond is not None:
            flags = zip(self.outcomes, self.beyond.T, strict=True)
            columns |= {name + BEYOND: column for name, column in flags if column.any()}
        if self.visit_covariates is not None:
            columns |= {str(name): column.array for name, column in self.visit_covariates.items()}
        return columns

    def _subject_columns(self) -> dict[str, Any]:
        frames = [frame for frame in (self.events, self.covariates) if frame is not None]
        columns: dict[str, Any] = {str(name): column.array for frame in frames for name, column in frame.items()}
        return columns if self.treatment_starts is None else columns | {"TREATMENT_START": self.treatment_starts}

    def _subset(self, subjects: np.ndarray, counts: np.ndarray, visits: np.ndarray) -> Self:
        by_visit = self.visit_covariates
        return replace(
            self,
            ids=self.ids[subjects],
            starts=np.concatenate([[0], counts.cumsum()]),
            times=self.times[visits],
            values=self.values[visits],
            events=None if self.events is None else self.events.take(subjects),
            covariates=None if self.covariates is None else self.covariates.take(subjects),
            beyond=None if self.beyond is None else _if_any(self.beyond[visits]),
            visit_covariates=None if by_visit is None else by_visit.iloc[visits].reset_index(drop=True),
            treatment_starts=None if self.treatment_starts is None else self.treatment_starts[subjects],
        )

    def _known_at(self, moments: np.ndarray) -> Self:
        """Without what happened to each subject after its moment."""
        events, starts, dropped = self.events, self.treatment_starts, dict(self.dropped)
        if events is not None and (later := events["EVENT_TIME"].to_numpy() > moments).any():
            if number := np.count_nonzero(events["EVENT_BOOL"].to_numpy()[later]):
                reason = "events after the visits that were kept"
                dropped[reason] = dropped.get(reason, 0) + int(number)
            censored: dict[Any, Any] = {"EVENT_TIME": moments, "EVENT_BOOL": 0, "EVENT_AFTER": np.nan}
            events = events.assign(**{str(name): np.where(later, censored[name], events[name]) for name in events})
        if starts is not None:
            starts = np.where(starts > moments, np.nan, starts)
        return replace(self, events=events, treatment_starts=starts, dropped=dropped)

    def _observed(self) -> Self:
        """Without the visits and subjects that have no observed value."""
        empty = np.isnan(self.values[:, 0])
        empty[empty] = np.isnan(self.values[empty]).all(axis=1)  # quicker than reducing every row
        if empty.all():
            raise DataError(f"No value is observed for any of {list(self.outcomes)}. Check `outcomes` and `missing`.")
        if not empty.any():
            return self
        kept, dropped = self.keep_visits(~empty, hindsight=True), dict(self.dropped)
        lacking = "" if self.visit_covariates is None else " or a missing covariate"
        for reason, number in (
            (f"visits with no observed outcome{lacking}", self.n_visits - kept.n_visits),
            (f"subjects with no observed outcome{lacking}", self.n_subjects - kept.n_subjects),
        ):
            if number:
                dropped[reason] = dropped.get(reason, 0) + number
        return replace(kept, dropped=dropped)


def _if_any(beyond: np.ndarray) -> np.ndarray | None:
    return beyond if beyond.any() else None
