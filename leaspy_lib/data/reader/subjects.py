"""Who the rows belong to, and the columns that hold one value for each subject."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from leaspy_lib.data.names import matches
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.roles import Places
from leaspy_lib.data.reader.visits import subject_labels

FILL = 'Fill it in, or set incomplete="drop" to leave it out.'

Read = Callable[[Reader, str], np.ndarray]


class Subjects:
    """Those who have a row in the table of visits, in the order of their IDs."""

    def __init__(self, ids: Places, observed: np.ndarray, dropped: Counter[str]) -> None:
        self.visits, self.id_column = ids[0]
        self.labels = subject_labels(self.visits.table.labels(self.id_column))
        self.count = len(self.labels.texts)
        self.complete = np.ones(self.count, dtype=bool)  # whether each has all that is asked of a subject
        measured = np.zeros(self.count + 1, dtype=bool)
        measured[self.labels.codes[observed]] = True
        self.measured = measured[:-1]
        for reader, name in ids[1:]:
            labels = reader.table.labels(name)
            positions = pc.index_in(labels.texts, self.labels.texts).fill_null(-1).to_numpy()
            dropped["subjects with no visit"] += int((positions < 0).sum())
            dropped["rows with no ID or time"] += int((labels.codes < 0).sum())
            self._linked = labels.spread(positions, -1)

    def of(self, reader: Reader) -> np.ndarray:
        """Each row's subject, or −1."""
        return self.labels.codes if reader is self.visits else self._linked

    def spread(self, reader: Reader, by_subject: np.ndarray, nobody: float | bool = False) -> np.ndarray:
        """One value per row from one value per subject."""
        return np.append(by_subject, nobody)[self.of(reader)]

    def reduce(self, extreme: np.ufunc, by_visit: np.ndarray) -> np.ndarray:
        """Each subject's `np.fmin` or `np.fmax` over their rows in the table of visits."""
        found = np.full(self.count + 1, np.nan)
        extreme.at(found, self.labels.codes, by_visit)
        return found[:-1]

    def optional(self, places: Places, read: Read) -> np.ndarray:
        """The one value that each subject has in a column, on any of its rows and in either table; or NaN."""
        if not places:
            return np.full(self.count, np.inf)
        low, high = np.full((2, self.count + 1), np.nan)
        for reader, name in places:
            values, subject = read(reader, name), self.of(reader)
            np.fmin.at(low, subject, values)
            np.fmax.at(high, subject, values)
            differs = np.isfinite(high) & (high - low > 1e-9 * abs(low))
            differs[-1] = False
            if differs.any():
                reader.report(name, differs[subject] & ~np.isnan(values), _differs(reader, name))
        return low[:-1]

    def required(self, places: Places, read: Read) -> np.ndarray:
        return self.require(places, self.optional(places, read))

    def require(self, places: Places, values: np.ndarray) -> np.ndarray:
        """Report the subjects who lack a value, or mark them as incomplete if the settings say so."""
        if not places:
            return values
        (reader, name), lacking = places[-1], np.isnan(values) & self.measured
        if np.isnan(values).all():
            problem = f"Column {name!r}{reader.suffix} is missing for every subject. Fill it in, or leave it out."
            reader.problems.append(problem)
        elif reader.layout.incomplete == "drop":
            self.complete &= ~lacking
        elif lacking.any():
            reader.report(name, self.spread(reader, lacking), f"missing for the subject. {FILL}")
            rowless = lacking & ~np.isin(np.arange(self.count), self.of(reader))
            problem = f"the subject has no row{reader.suffix}, so its {name!r} is missing. {FILL}"
            self.visits.report(self.id_column, self.spread(self.visits, rowless), problem)
        return values


def _differs(reader: Reader, name: str) -> str:
    layout, remedy = reader.layout, ""
    if matches(name, layout.covariates):
        remedy = ", or list it in `visit_covariates`"
    elif matches(name, [layout.event_column]):
        remedy = ", or if it is the status at each visit, set `event_time_column` to the column of visit times"
    return f"differs between the rows of one subject. Give each subject one value{remedy}."
