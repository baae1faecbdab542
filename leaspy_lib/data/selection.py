"""The columns of a cohort that a model needs, found by name."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from leaspy_lib.data.names import matches
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.problems import count

if TYPE_CHECKING:
    from leaspy_lib.data.cohort import Data


class Selection:
    """Each method gives one column, or None after adding to `problems`."""

    def __init__(self, data: "Data") -> None:
        self.data = data
        self.problems: list[str] = []

    def outcome(self, name: str, wanted: Outcome) -> Any:
        """Its values, and its column of `Data.beyond`."""
        data, found = self.data, matches(name, self.data.outcomes)
        if len(found) != 1:
            self.problems.append(
                f"The model needs the outcome {name!r}, and the data have {list(data.outcomes)}. "
                "Add that column, empty if it was not measured."
            )
            return None
        own, position = data.outcomes[found[0]], list(data.outcomes).index(found[0])
        values = data.values[:, position]
        beyond = np.zeros(len(values), np.int8) if data.beyond is None else data.beyond[:, position]
        if own.declared and not wanted.declared:
            return own.scale(values), -beyond if own.falls else beyond
        if own.limits != wanted.limits and (outside := int(wanted.excludes(values).sum())):
            self.problems.append(
                f"Column {name!r} has {count(outside, 'value')} outside the model's range, {wanted.limits[0]:g} to "
                f"{wanted.limits[1]:g}. Check its units, or list the codes for a missing value in `missing`. "
                "Reading with the model's `outcomes` names the rows."
            )
        return values, beyond

    def covariate(self, name: str) -> Any:
        data = self.data
        if (column := _column(data.covariates, name)) is None:
            if (by_visit := self._undeclared_outcome(name)) is None:
                self.problems.append(
                    f"The model needs the covariate {name!r}. Add that column, and list it in `covariates`."
                )
                return None
            column = np.fmin.reduceat(by_visit, data.starts[:-1])
            if changing := int((column < np.fmax.reduceat(by_visit, data.starts[:-1])).sum()):
                self.problems.append(
                    f"The covariate {name!r} changes within {count(changing, 'subject')}. "
                    "Give each subject one value, such as the one at the first visit."
                )
        if lacking := int(pd.isna(column).sum()):
            self.problems.append(
                f"The covariate {name!r} is missing for {lacking:,} of {count(data.n_subjects, 'subject')}. "
                'Fill it in, or leave them out by reading it in `covariates` with incomplete="drop".'
            )
        return column

    def visit_covariate(self, name: str) -> Any:
        data = self.data
        column = _column(data.visit_covariates, name)
        if column is None and (by_subject := _column(data.covariates, name)) is not None:
            column = by_subject[data.subject_of_visit]
        if column is None and (column := self._undeclared_outcome(name)) is None:
            self.problems.append(
                f"The model needs the covariate {name!r}. Add that column, and list it in `visit_covariates`."
            )
        elif lacking := int(pd.isna(column).sum()):
            self.problems.append(
                f"The covariate {name!r} is missing at {lacking:,} of {count(data.n_visits, 'visit')}. "
                'Fill it in, or leave them out by reading it in `visit_covariates` with incomplete="drop".'
            )
        return column

    def _undeclared_outcome(self, name: str) -> np.ndarray | None:
        """A table that is read without settings has its numeric covariates among the outcomes."""
        found = matches(name, self.data.outcomes)
        if len(found) != 1 or self.data.outcomes[found[0]].declared:
            return None
        return self.data.values[:, list(self.data.outcomes).index(found[0])]


def _column(frame: pd.DataFrame | None, name: str) -> Any:
    found = [] if frame is None else matches(name, list(frame.columns))
    return frame[found[0]].array if frame is not None and len(found) == 1 else None
