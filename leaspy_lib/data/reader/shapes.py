"""Tables of other shapes become tables with a column for each outcome and a time in every row."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.problems import DataError
from leaspy_lib.data.reader import conventions
from leaspy_lib.data.reader.table import Labels, Table, of_one_type, only_where, spell
from leaspy_lib.data.reader.visits import subject_labels
from leaspy_lib.errors import unknown


def reshape(table: Table, layout: Layout, dropped: Counter[str]) -> tuple[Table, Layout]:
    """The table of visits, and the settings that read it now. Rows at one time are merged later."""
    table = keep_rows(table, layout, dropped)
    if layout.wide:
        table = _stacked(table, layout)
    if layout.other_time_columns:
        table = _with_one_time_column(table, layout)
    if layout.conventions:
        if (derived := conventions.derived_rows(table)).all() and derived.any():
            raise _refusal(table, "Every row has a DTYPE, so none was measured. To read them, set conventions=false.")
        table = _rows_under(~derived, table, layout, dropped, "derived rows, such as LOCF")
        table, layout = conventions.apply(table, layout)
    return _spread(table, layout, dropped) if layout.test_column else (table, layout)


def keep_rows(table: Table, layout: Layout, dropped: Counter[str]) -> Table:
    """The rows that `keep_rows` asks for, by those of its columns that this table has."""
    for name, values in layout.keep_rows.items():
        if column := table.find(name):
            labels, wanted = table.labels(column), {value.strip().casefold() for value in values}
            wanted |= {
                label.casefold()
                for value, label in table.value_labels.get(column, {}).items()
                if spell(value) in wanted
            }
            listed = np.array(
                [text.casefold() in wanted or text.removesuffix(".0") in wanted for text in labels.texts.to_pylist()],
                bool,
            )
            if not (kept := labels.spread(listed, "" in wanted)).any():
                raise _refusal(table, f"No row of {column!r} has a value that `keep_rows` lists. Check their spelling.")
            table = _rows_under(kept, table, layout, dropped, "rows that `keep_rows` does not list")
    return table


def _rows_under(kept: np.ndarray, table: Table, layout: Layout, dropped: Counter[str], reason: str) -> Table:
    if kept.all():
        return table
    if id_column := table.find(layout.id_column):  # a row that goes may be the only one with its subject's ID
        ids = subject_labels(table.labels(id_column))
        table = table.with_columns({id_column: table[id_column].take(_first_rows(ids))})
    dropped[reason] += int((~kept).sum())
    return table.take(np.flatnonzero(kept))


def _first_rows(ids: Labels) -> np.ndarray:
    """For each row, the first one of the same subject."""
    _, first, subject = np.unique(ids.codes, return_index=True, return_inverse=True)
    return first[subject]


def _column(table: Table, name: str, setting: str) -> str:
    if (found := table.find(name)) is None:
        raise _refusal(table, f"{unknown('column', name, filter(None, table.names))} Correct it in `{setting}`.")
    return found


def _refusal(table: Table, problem: str) -> DataError:
    return DataError(f"Cannot read {table.title}. {problem}", [problem])


def _stacked(table: Table, layout: Layout) -> Table:
    """From a column for each visit to a row for each."""
    by_time = {
        stem: {time: _column(table, name, "wide") for name, time in visits.items()}
        for stem, visits in layout.wide.items()
    }
    times, n_rows = sorted({time for columns in by_time.values() for time in columns}), len(table.rows)
    used = {name for columns in by_time.values() for name in columns.values()}
    limits.check_limit(n_rows * len(times) * (len(table.names) - len(used) + len(by_time)), limits.CELLS, "cells")
    stacked, labels = {}, dict(table.value_labels)
    for stem, columns in by_time.items():
        cells = dict(zip(columns, of_one_type([table[name] for name in columns.values()], layout.decimal), strict=True))
        empty = pa.nulls(n_rows, next(iter(cells.values())).type)
        stacked[stem] = pa.concat_arrays([cells.get(time, empty) for time in times])
        labels[stem] = {value: label for name in columns.values() for value, label in labels.get(name, {}).items()}
    if not matches(layout.time_column, list(stacked)):
        stacked[layout.time_column] = pa.array(np.repeat(times, n_rows))
    rest = table.with_columns({}, without=used)
    if clash := next((name for name in stacked if name in rest.names), None):
        raise _refusal(table, f"There already is a column {clash!r}. Choose another name in `wide` or `time_column`.")
    return replace(rest.take(np.tile(np.arange(n_rows), len(times))).with_columns(stacked), value_labels=labels)


def _with_one_time_column(table: Table, layout: Layout) -> Table:
    main = _column(table, layout.time_column, "time_column")
    others = [_column(table, name, "other_time_columns") for name in layout.other_time_columns]
    columns = of_one_type([table[name] for name in (main, *others)], layout.decimal)
    merged = pc.coalesce(*(only_where(cells, conventions.is_filled(cells)) for cells in columns))
    return table.with_columns({main: merged}, without=[name for name in others if name != main])


def _spread(table: Table, layout: Layout, dropped: Counter[str]) -> tuple[Table, Layout]:
    """From a row for each test to a column for each, which is empty in the rows of other tests."""
    assert layout.test_column and layout.value_column
    test_column, value_column = (
        _column(table, layout.test_column, "test_column"),
        _column(table, layout.value_column, "value_column"),
    )
    tests, measured = _spelled_one_way(table.labels(test_column)), conventions.is_filled(table[value_column])
    if (nameless := measured & (tests.codes < 0)).any():
        raise _refusal(table, f"Column {test_column!r}, {table.place(nameless)}: a value has no test. Name its test.")
    texts = tests.texts.to_pylist()
    codes = {_test_name(value_column, texts[code]): code for code in np.unique(tests.codes[measured])}
    others = [*layout.covariates, *layout.visit_covariates]
    outcomes = layout.outcomes or {name: Outcome() for name in codes if not matches(name, others)}
    limits.check_limit(len(outcomes), limits.OUTCOMES, "outcomes")
    if not any(matches(name, codes) for name in outcomes):
        if len(codes) <= 1:
            return table.with_columns({}, without=[test_column] if test_column not in others else []), replace(
                layout, test_column=None, value_column=None
            )
        raise _refusal(
            table,
            f"It has a row for each test: {test_column!r} tells apart {len(codes)} tests in {value_column!r}, which "
            f"must not be read as one outcome. Name those to read in `outcomes`, such as {list(codes)[:10]}.",
        )
    wanted = {found: codes[found] for name in (*outcomes, *others) for found in matches(name, codes)}
    absent = {
        name: -2 for name in outcomes if not matches(name, [*codes, *table.names])
    }  # not measured in these subjects
    unread = measured & ~np.isin(tests.codes, list(wanted.values()))
    values = table[value_column]
    columns = {name: only_where(values, tests.codes == code) for name, code in (wanted | absent).items()}
    labels = table.value_labels | dict.fromkeys(columns, table.value_labels.get(value_column, {}))
    spread = replace(table.with_columns(columns, without=[test_column, value_column]), value_labels=labels)
    layout = replace(
        layout,
        outcomes=outcomes,
        missing=layout.missing
        if isinstance(layout.missing, list)
        else _missing_by_test(layout.missing, value_column, list(columns)),
        limit_columns={
            test: flags
            for name, flags in layout.limit_columns.items()
            for test in (columns if key(name) == key(value_column) else [name])
        },
    )
    return _rows_under(~unread, spread, layout, dropped, "rows of other tests"), layout


def _spelled_one_way(tests: Labels) -> Labels:
    """Names of tests match as names of columns do, so "adas" and "ADAS." are the commoner "ADAS"."""
    uses = np.bincount(tests.codes + 1, minlength=len(tests.texts) + 1)[1:]
    keys = [key(text).rstrip(".") for text in tests.texts.to_pylist()]
    commonest = {keys[code]: code for code in np.argsort(uses, kind="stable")}
    return Labels(tests.spread(np.array([commonest[each] for each in keys], dtype=int), -1), tests.texts)


def _test_name(value_column: str, test: str) -> str:
    """A test that has only a number is named after the column of values, as in DV_2."""
    return test if any(map(str.isalpha, test)) else f"{value_column}_{test.removesuffix('.0')}"


def _missing_by_test(missing: dict[str, list[str]], value_column: str, tests: list[str]) -> dict[str, list[str]]:
    """The codes of the column of values hold for every test."""
    shared = [code for name in matches(value_column, missing) for code in missing[name]]
    own = {name: codes for name, codes in missing.items() if key(name) != key(value_column)}
    return own | {test: [*own.get(test, []), *shared] for test in tests}
