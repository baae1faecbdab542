"""What the reader knows of a cohort beyond its content: where each subject stands, and what looked wrong."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaspy_lib.data.names import key
from leaspy_lib.data.problems import name_rows


@dataclass(frozen=True, eq=False)
class Doubt:
    """Cells that can be read, but can hardly be what they claim. A model that needs them refuses the cohort."""

    column: str  # as `Data.to_dataframe` names it
    message: str
    subjects: np.ndarray | None = None  # positions in `Provenance.ids`; None if it concerns the whole column


@dataclass(frozen=True, eq=False)
class Provenance:
    """It describes the cohort as it was read, and passes unchanged to any part of it."""

    ids: pd.Index
    rows: np.ndarray  # of each subject's first visit, as the user sees them
    doubts: list[Doubt]
    trusted: list[str]  # columns whose unusual values the user has vouched for

    def trusts(self, column: str) -> bool:
        return key(column) in map(key, self.trusted)

    def messages(self, ids: pd.Index, columns: Collection[str]) -> list[str]:
        """The doubts that concern these subjects and columns."""
        wanted = {key(column) for column in columns} if self.doubts else set()
        return [
            doubt.message
            for doubt in self.doubts
            if key(doubt.column) in wanted and (doubt.subjects is None or self.ids[doubt.subjects].isin(ids).any())
        ]

    def place(self, ids: pd.Index) -> str:
        """Some subjects in words, by their rows."""
        rows = self.rows[self.ids.isin(ids)]
        subjects = "the subject" if len(ids) == 1 else f"{len(ids):,} subjects"
        return f"{subjects} first seen in {name_rows(rows)}" if len(rows) else subjects
