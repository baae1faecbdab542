"""Guesses at who the rows belong to, and at what a row is: a subject, a visit, or one test at a visit."""

import re
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data.inspection.columns import Column
from leaspy_lib.data.inspection.visit_names import columns_by_visit
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key, named
from leaspy_lib.data.reader import conventions
from leaspy_lib.data.reader.table import Table
from leaspy_lib.data.reader.visits import tells_apart

ID_KEYS = r"^#?(u?subj(ect)?|patient|participant|person|record|pt|pat|r|e)?(id|no|nr|number|code)$"
ID_WORDS = r"subj|patient|participant|\bid\b|^ident"
ONE_ROW_EACH = 0.9  # IDs per row
TESTS = r"test|param|variable|measure|analyte|marker|instrument|scale|assessment|outcome|item|^name$|^type$"
VALUES = r"\b(value|result|score|val|measurement|response|obs(ervation)?|y)\b|valuenum"


def guess_id(table: Table, layout: Layout) -> str | None:
    """The column named like an ID, or else the first whose values come in repeats."""
    if found := table.find(layout.id_column, "USUBJID"):
        return found
    names = [name for name in table.names if name]
    if conventions.is_redcap(table):  # only the record's name is in the rows of every form
        own = [name for name in names if not re.search(conventions.REDCAP_BOOKKEEPING, name)]
        return max(own, key=lambda name: conventions.is_filled(table[name]).sum(), default=None)
    likely = [name for name in names if re.search(ID_KEYS, key(name))] + [
        name for name in names if named(name, ID_WORDS)
    ]
    sizes = ((name, len(table.labels(name).texts)) for name in [*likely, *names])
    for position, (name, size) in enumerate(sizes):
        if 1 < size < len(table.rows) or (not position and guess_wide(table, name)[0]):
            return name
    return likely[0] if likely else None


def guess_wide(table: Table, id_column: str) -> tuple[dict[str, dict[str, float]], str | None]:
    """The setting `wide` and the unit of its times, if hardly any subject has a second row."""
    if len(table.labels(id_column).texts) < ONE_ROW_EACH * len(table.rows):
        return {}, None
    return columns_by_visit(name for name in table.names if name not in ("", id_column))


def guess_long(columns: list[Column], time: Column) -> dict[str, Any]:
    """The columns of tests and of their values, if their names say so or each visit has a row for each test."""
    moving = [column for column in columns if column.varies and column is not time]
    occasions = pd.DataFrame({"subject": time.subject, "time": time.values})
    shared = (occasions.duplicated(keep=False) & occasions["time"].notna()).to_numpy()
    visit = occasions.groupby(["subject", "time"], dropna=False).ngroup().to_numpy()
    tests = [column for column in moving if column.kind == "text" or (column.named(TESTS) and not column.named(VALUES))]
    tests = sorted(
        (test for test in tests if len(np.unique(test.seen)) <= len(test.seen) / 4),
        key=lambda test: not test.named(TESTS),
    )
    for test in tests:
        numeric = [column for column in moving if column.kind == "numbers" and column is not test]
        values = [column for column in numeric if column.named(VALUES)]
        if shared.mean() > 1 / 2 and tells_apart(test.values[shared], visit[shared]):
            differing = [c for c in numeric if pd.Series(c.values).groupby(visit).nunique().max() > 1]
            values = [column for column in differing if column.named(VALUES)] or (
                differing if len(differing) == 1 else []
            )
        elif not (test.kind == "text" and test.named(TESTS) and not test.named(r"^type$|^name$")):
            continue
        if values:
            return {"test_column": test.name, "value_column": values[0].name}
    return {}
