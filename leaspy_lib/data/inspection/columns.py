"""A table's columns as the guesses see them: values by row, beside each row's subject."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaspy_lib.data import names
from leaspy_lib.data.checks import Trend, trend
from leaspy_lib.data.reader.cells import Reader


@dataclass
class Column:
    name: str
    kind: str  # numbers, dates, text or empty
    values: np.ndarray  # by row, NaN if missing; days for dates, and positions in `texts` for text
    subject: np.ndarray  # by row
    texts: list[str]
    changing: float  # the share, among subjects with several values, in whom it changes

    @property
    def varies(self) -> bool:
        """Whether it changes within more than a few subjects."""
        return self.changing > 0.1

    @property
    def seen(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    def named(self, pattern: str) -> bool:
        return names.named(self.name, pattern)

    def over(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Subject, time and value of the rows that have all three, in that order."""
        known = np.flatnonzero((self.subject >= 0) & ~np.isnan(times) & ~np.isnan(self.values))
        rows = known[np.lexsort((times[known], self.subject[known]))]
        return self.subject[rows], times[rows], self.values[rows]

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The changes from one time to the next within subjects."""
        subject, times, values = self.over(times)
        return np.diff(values)[(np.diff(subject) == 0) & (np.diff(times) > 0)]

    def change(self, times: np.ndarray) -> Trend:
        return trend(*self.over(times))

    def by_subject(self, how: str) -> np.ndarray:
        return pd.Series(self.values).groupby(self.subject).agg(how).dropna().to_numpy()

    def count_occasions(self) -> int:
        """How many visits there would be, if this were the time."""
        return len(pd.DataFrame({"subject": self.subject, "value": self.values}).dropna().drop_duplicates())


def read_columns(reader: Reader, id_column: str, subject: np.ndarray) -> list[Column]:
    listed = [name for name in dict.fromkeys(reader.table.names) if name not in ("", id_column)]
    reader.survey(listed, [])
    dated = [name for name in listed if reader.holds_dates(name)]
    reader.survey([name for name in listed if name not in dated], dated)
    return [_column(reader, name, name in dated, subject) for name in listed]


def _column(reader: Reader, name: str, dated: bool, subject: np.ndarray) -> Column:
    kind, texts = "dates" if dated else "numbers" if reader.holds_numbers(name, bounds=True) else "text", []
    if kind == "numbers":
        values = reader.bounded_numbers(name)[0]
    elif kind == "text" or np.isinf(values := reader.days(name)).mean() > 0.1:
        labels = reader.categories(name)
        values, texts = np.where(labels.codes < 0, np.nan, labels.codes), labels.texts.to_pylist()
    values = np.where(np.isinf(values), np.nan, values)
    within = pd.Series(values).groupby(subject).agg(["min", "max", "count"])
    several = within[within["count"] > 1]
    changing = float((several["min"] < several["max"]).mean()) if len(several) else 0.0
    return Column(name, "empty" if np.isnan(values).all() else kind, values, subject, texts, changing)
