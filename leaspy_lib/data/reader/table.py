"""A table of raw cells that remembers where each came from."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data import limits
from leaspy_lib.data.names import INVISIBLE, key, matches, tidy
from leaspy_lib.data.problems import name_rows
from leaspy_lib.data.writing import FORMULA

HEAD_ROWS = 100  # the header is among these
UNCOMPUTED = "#FORMULA"  # stands for a formula whose result the workbook does not hold

Cells: TypeAlias = pa.Array | pa.ChunkedArray


class Labels(NamedTuple):
    """A column as text: `texts` holds each value once, sorted, and `codes` points into it, or is −1 if empty."""

    codes: np.ndarray
    texts: pa.Array

    def spread(self, by_text: np.ndarray, empty: Any) -> np.ndarray:
        """One value per row from one value per text."""
        return np.append(by_text, empty)[self.codes]

    def to_pandas(self) -> Any:
        return self.texts.take(pa.array(self.codes, mask=self.codes < 0)).to_pandas().array


@dataclass(frozen=True)
class Table:
    names: list[str]  # empty for a column without one
    cells: list[Cells]
    rows: np.ndarray  # the numbers under which the user sees the rows
    title: str
    origin: dict[str, Any] = field(default_factory=dict)  # format, encoding, delimiter, sheet, header row
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)  # of SPSS and Stata, by column

    def __getitem__(self, name: str) -> Cells:
        return self.cells[self.names.index(name)]

    def place(self, where: np.ndarray) -> str:
        """The rows under a mask or at some positions, in words."""
        return name_rows(self.rows[where])

    def find(self, *names: str | None) -> str | None:
        """The column that the first of these names to be present stands for."""
        return next((found for name in names if name for found in matches(name, self.names)), None)

    def with_columns(self, columns: Mapping[str, Cells], without: Collection[str | None] = ()) -> Self:
        """With these columns in place of those of the same name, or else at the end."""
        pairs = [
            (name, columns.get(name, cells))
            for name, cells in zip(self.names, self.cells, strict=True)
            if name not in without
        ]
        pairs += [(name, cells) for name, cells in columns.items() if name in without or name not in self.names]
        return replace(self, names=[name for name, _ in pairs], cells=[cells for _, cells in pairs])

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, cells=[column.take(positions) for column in self.cells], rows=self.rows[positions])

    def without_empty_rows(self) -> Self:
        empty = np.ones(len(self.rows), dtype=bool)
        for name, column in sorted(zip(self.names, self.cells, strict=True), key=lambda pair: not pair[0]):
            if name and empty.any():
                empty[empty] = is_blank(column.filter(empty))
        return self.take(np.flatnonzero(~empty)) if empty.any() else self

    def is_labelled(self, name: str) -> bool:
        """Whether every value of a column stands for a category."""
        named = self.value_labels.get(name)
        return bool(named and set(self[name].drop_null().unique().to_pylist()) <= named.keys())

    def labels(self, name: str) -> Labels:
        """A column as clean text, at a cost that depends on its distinct values."""
        column = self[name].combine_chunks() if isinstance(self[name], pa.ChunkedArray) else self[name]
        encoded = column.dictionary_encode()
        if self.is_labelled(name):
            named = [self.value_labels[name][value] for value in encoded.dictionary.to_pylist()]
            texts = self._clean(pa.array(named, pa.large_string()))
        else:
            texts = self._clean(as_text(encoded.dictionary))
        ranks = pc.rank(texts, tiebreaker="dense").to_numpy().astype(np.int64) - 1
        first = np.zeros(ranks.max(initial=-1) + 1, dtype=np.int64)
        first[ranks] = np.arange(len(ranks))
        texts = texts.take(first)
        if len(texts) and not texts[0].as_py():  # empty text sorts first
            texts, ranks = texts[1:], ranks - 1
        return Labels(np.append(ranks, -1)[encoded.indices.fill_null(-1).to_numpy()], texts)

    def _clean(self, texts: pa.Array) -> pa.Array:
        if "delimiter" in self.origin and pc.any(pc.starts_with(texts, "'")).as_py():
            texts = pc.replace_substring_regex(texts, "^'" + FORMULA, r"\1")
        texts = pc.utf8_trim(texts, INVISIBLE)
        if pc.all(pc.string_is_ascii(texts)).as_py():
            return texts
        return pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()], pa.large_string())


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_blank(cells: Cells) -> np.ndarray:
    if is_text(cells):
        return np.asarray(pc.equal(pc.binary_length(pc.utf8_trim(cells, INVISIBLE)), 0).fill_null(True))
    return np.asarray(pc.is_null(cells, nan_is_null=True))


def as_text(cells: pa.Array) -> pa.Array:
    """Values without nulls as text, with the number 7.0 as "7" and NaN as nothing."""
    if pa.types.is_floating(cells.type):
        return pa.array([spell(value) for value in cells.to_pylist()], pa.large_string())
    return cells.cast(pa.large_string())


def only_where(cells: Cells, kept: np.ndarray) -> Cells:
    """The cells under a mask, with the others emptied."""
    return pc.if_else(kept, cells, pa.scalar(None, cells.type))


def of_one_type(columns: Sequence[Cells], decimal: str | None) -> list[pa.Array]:
    """Columns that are to become one: as they are if their types agree, or else as text."""
    whole = [column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column for column in columns]
    if len({column.type for column in whole}) == 1:
        return whole
    return [pa.array([spell(cell, decimal) for cell in column.to_pylist()], pa.large_string()) for column in whole]


def spell(value: Any, decimal: str | None = None) -> str:
    """One cell of any type as it would be typed."""
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        text = "" if np.isnan(value) else str(int(value)) if float(value).is_integer() else str(float(value))
        return text.replace(".", decimal or ".")
    return value.isoformat() if isinstance(value, date) else str(value)


def to_cells(values: Any, decimal: str | None = None) -> Cells:
    """A column as numbers, truth values, dates or text. One that mixes them, or holds anything else, becomes text."""
    try:
        cells = values if isinstance(values, Cells) else pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        kinds = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_timestamp, pa.types.is_date)
        if any(is_kind(cells.type) for is_kind in kinds):
            return cells
        return cells.cast(pa.float64() if pa.types.is_floating(cells.type) else pa.large_string())
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        texts = [spell(value, decimal) for value in (values.to_pylist() if isinstance(values, Cells) else values)]
        return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def from_frame(frame: pd.DataFrame, title: str, decimal: str | None = None, first_row: int = 0) -> Table:
    """A DataFrame's columns, after the named levels of its index."""
    limits.check_limit(frame.shape[1], limits.COLUMNS, "columns")
    levels = [(name, level) for level, name in enumerate(frame.index.names) if name and name not in list(frame)]
    columns: list[tuple[Any, Any]] = [
        *((name, frame.index.get_level_values(level)) for name, level in levels),
        *frame.items(),
    ]
    categories = {
        tidy(name): {value: spell(value) for value in column.dtype.categories}
        for name, column in columns
        if isinstance(column.dtype, pd.CategoricalDtype)
    }
    names, cells = [tidy(name) for name, _ in columns], [to_cells(column, decimal) for _, column in columns]
    return Table(names, cells, np.arange(len(frame)) + first_row, title, value_labels=categories)


class Header(NamedTuple):
    """A row's claim to be the header. Of two, the greater has the better claim."""

    matched: int  # how many of the wanted names it holds
    aligned: bool  # whether it is about as wide as most rows
    worded: int  # how many different words it holds
    earliness: int

    @property
    def position(self) -> int:
        return -self.earliness


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> Header:
    """The row of column names, below any titles."""
    keys = {key(name) for name in wanted}
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    usual = max(widths, key=widths.__getitem__, default=0)
    claims = [Header(0, False, 0, 0)]
    for position, row in enumerate(rows):
        words = {key(tidy(cell)) for cell in row if isinstance(cell, str) and any(map(str.isalpha, cell))}
        claims.append(Header(len(words & keys), usual > 1 and abs(len(row) - usual) <= 1, len(words), -position))
    return max(claims)
