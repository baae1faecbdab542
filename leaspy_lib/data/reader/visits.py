"""Rows become visits: each gets its subject, they are sorted, and those at one time are merged."""

from collections import Counter

import numpy as np
import pandas as pd

from leaspy_lib.data.names import key
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.table import Labels

FEWEST_SUBJECTS = 5  # to tell that a column of times never changes


def subject_labels(ids: Labels) -> Labels:
    """IDs for every row, in a table that writes each ID once and leaves it out of the subject's further rows.

    In any other table an empty ID is a slip, and handing the row to the subject above would be a guess.
    """
    written = ids.codes >= 0
    n_written = int(written.sum())
    if n_written != len(ids.texts) or 10 * (len(written) - n_written) < n_written:
        return ids
    above = np.maximum.accumulate(np.where(written, np.arange(len(written)), 0))
    return Labels(ids.codes[above], ids.texts)


def sort_rows(subject: np.ndarray, times: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The positions of the kept rows, by subject and then by time: `np.lexsort((times, subject))`, but quicker."""
    rows = np.flatnonzero(kept)
    if (np.diff(subject := subject[rows]) < 0).any():
        rows, subject = _sorted_by(subject, rows)
    times = times[rows]
    if not ((times[1:] < times[:-1]) & (subject[1:] == subject[:-1])).any():
        return rows
    by_time = np.argsort(times)
    ranks, _ = _sorted_by(subject[by_time], np.arange(len(rows)))
    return rows[by_time[ranks]]


def _sorted_by(keys: np.ndarray, increasing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both in the order of `keys`, with ties left in order. One integer holds each pair: key × 2³² + other."""
    pairs = np.sort(keys << 32 | increasing)
    return pairs & 0xFFFFFFFF, pairs >> 32


class Visits:
    """The kept rows in order, of which those of one subject at one time make one visit."""

    def __init__(
        self, reader: Reader, time_column: str, subject: np.ndarray, times: np.ndarray, kept: np.ndarray
    ) -> None:
        self.reader, self.time_column = reader, time_column
        self.order = self.rows = sort_rows(subject, times, kept)
        self.subjects, self.times = subject[self.order], times[self.order]
        self.opens = np.ones(len(self.order), dtype=bool)  # whether each row in `order` is the first of its visit
        self.opens[1:] = (self.subjects[1:] != self.subjects[:-1]) | (self.times[1:] != self.times[:-1])
        if not self.opens.all():
            self.subjects, self.times = self.subjects[self.opens], self.times[self.opens]
            self.rows = np.minimum.reduceat(self.order, np.flatnonzero(self.opens))

    def measurements(self, names: list[str], by_row: np.ndarray, dropped: Counter[str]) -> np.ndarray:
        """(V, K) from (K, rows). What was merged is counted in `dropped`."""
        values = by_row.T[self.order]
        if self.opens.all():
            return values
        shared = np.flatnonzero(~self.opens | np.roll(~self.opens, -1))
        visit = np.cumsum(self.opens)[shared]
        frame = pd.DataFrame(values[shared], index=visit)
        distinct = frame[~frame.reset_index().duplicated().to_numpy()]
        low, high = distinct.groupby(level=0).min(), distinct.groupby(level=0).max()
        conflicts = (low < high) & np.isfinite(high)
        if conflicts.any(axis=None) and self.reader.layout.duplicates == "error":
            for position, name in enumerate(names):
                clashing = shared[(conflicts[position].loc[visit] & frame[position].notna()).to_numpy()]
                if len(clashing):
                    problem = f"different measurements for one subject and time. {self._remedy(name, clashing)}"
                    self.reader.report(name, self.order[clashing], problem)
        elif conflicts.any(axis=None):  # sorted, lest the order of rows change a sum
            low = distinct.sort_values(list(distinct.columns)).groupby(level=0).mean().clip(low, high)
        values[shared[self.opens[shared]]] = low.to_numpy()
        dropped["exact duplicate rows"] += len(frame) - len(distinct)
        if not self.reader.layout.test_column:
            dropped["rows merged into one visit"] += len(distinct) - len(low)
        return values[self.opens]

    def signs(self, by_row: np.ndarray) -> np.ndarray | None:
        """(V, K) from (K, rows). The mean of <50 and 70 is <60."""
        low, high = self._extremes(by_row.T)
        signs = np.sign(low + high)
        return signs if signs.any() else None

    def one_value(self, name: str, by_row: np.ndarray) -> np.ndarray:
        """The value of each visit, which any of its rows may hold."""
        low, high = self._extremes(by_row)
        differs = ((low < high) & np.isfinite(high))[np.cumsum(self.opens) - 1]
        self.reader.report(name, self.order[differs], "differs between the rows of one visit. Give it one value.")
        return low

    def _extremes(self, by_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ordered, starts = by_row[self.order], np.flatnonzero(self.opens)
        return np.fmin.reduceat(ordered, starts), np.fmax.reduceat(ordered, starts)

    def _remedy(self, name: str, clashing: np.ndarray) -> str:
        """Averaging suits repeated measurements, but not a wrong column of times or a row for each test."""
        if len(self.times) > FEWEST_SUBJECTS and (np.diff(self.subjects) > 0).all():
            return (
                f"{self.time_column!r} never changes within a subject, so name the time of the visit in `time_column`."
            )
        table, rows, visit = self.reader.table, self.order[clashing], np.cumsum(self.opens)[clashing]
        mentioned = {"", key(name), *map(key, self.reader.layout.columns)}
        for other in table.names if 2 * len(clashing) > len(self.order) else ():
            if key(other) not in mentioned and tells_apart(table.labels(other).codes[rows], visit):
                return (
                    f"They differ in {other!r}. If it names tests, set `test_column` to it and `value_column` to "
                    f"{name!r}. Otherwise choose rows with `keep_rows`, or if they repeat one measurement, "
                    'set duplicates="average".'
                )
        return 'Correct them, or set duplicates="average".'


def tells_apart(codes: np.ndarray, visit: np.ndarray) -> bool:
    """Whether a column has a few values, each of which occurs once in a visit."""
    n_values, n_visits = len(np.unique(codes)), len(np.unique(visit))
    once = pd.DataFrame({"visit": visit, "code": codes}).duplicated().mean() < 0.02
    return bool(once and n_values > 1 and n_values <= 3 * len(codes) / n_visits and n_visits > 2)
