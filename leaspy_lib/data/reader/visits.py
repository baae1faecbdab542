"""Rows become visits: each gets its subject, they are sorted, and those at one time are merged."""

import numpy as np
import pandas as pd

from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.table import Labels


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


def sort_visits(subject: np.ndarray, times: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The positions of the kept rows, by subject and then by time."""
    rows = np.flatnonzero(kept)
    packed = np.sort(subject[rows] << 32 | rows)  # several times quicker than a stable argsort
    rows, subject = packed & 0xFFFFFFFF, packed >> 32
    times = times[rows]
    if not ((times[1:] < times[:-1]) & (subject[1:] == subject[:-1])).any():
        return rows
    return rows[np.argsort(subject + 1j * times, kind="stable")]  # complex numbers sort by one part, then the other


def merge_duplicates(
    reader: Reader,
    columns: list[str],
    rows: np.ndarray,
    subject: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    dropped: dict[str, int],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Subject, time and values of the sorted `rows`, with one row per visit. Counts what went in `dropped`."""
    subject, times, values = subject[rows], times[rows], values[rows]
    repeats = np.zeros(len(rows), dtype=bool)
    repeats[1:] = (subject[1:] == subject[:-1]) & (times[1:] == times[:-1])
    if not repeats.any():
        return subject, times, values
    shared = np.flatnonzero(repeats | np.roll(repeats, -1))
    visit = np.cumsum(~repeats)[shared]
    frame = pd.DataFrame(values[shared], index=visit)
    distinct = frame[~frame.reset_index().duplicated().to_numpy()]
    low, high = distinct.groupby(level=0).min(), distinct.groupby(level=0).max()
    conflicts = (low < high) & np.isfinite(high)
    if reader.layout.duplicates == "error":
        for position, name in enumerate(columns):
            reader.report(
                name,
                rows[shared[(conflicts[position].loc[visit] & frame[position].notna()).to_numpy()]],
                'different measurements for one subject and time. Correct them, or set duplicates="average".',
            )
    averaged = (
        distinct.sort_values(list(distinct.columns)).groupby(level=0).mean()
    )  # sorted, lest row order change the sum
    values[shared[~repeats[shared]]] = averaged.clip(low, high).to_numpy()
    counts = {
        "exact duplicate rows": len(frame) - len(distinct),
        "rows merged into one visit": len(distinct) - len(low),
    }
    dropped.update({reason: number for reason, number in counts.items() if number})
    return subject[~repeats], times[~repeats], values[~repeats]
