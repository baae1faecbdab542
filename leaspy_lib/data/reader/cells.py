"""Cells as numbers, dates and categories.

In the arrays returned here NaN is a missing value, and infinity is a cell that has already been reported.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key
from leaspy_lib.data.reader.table import Cells, Labels, Table, is_text

NO_CATEGORY = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "missing", ".", "?"]
NO_NUMBER = [*NO_CATEGORY, "none", "-", "--", "–", "—", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz_")]
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
THREADED_ROWS = 100_000

CLOCK = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[AP]M|Z|[+-]\d\d:?\d\d)?)?"
NUMERIC_DATE = rf"^(\d{{1,2}})[/.-](\d{{1,2}})[/.-](\d{{4}})({CLOCK})$"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
PLAIN_DATE = (
    rf"(?:\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}|(?:18|19|20)\d{{6}}|\d{{1,2}}[ /-]?{MONTH}[ /-]?\d{{4}}"
    rf"|{MONTH} \d{{1,2}},? \d{{4}}){CLOCK}"
)


class Spelled(NamedTuple):
    """A text column's distinct values, read with each decimal mark. NaN stands where that mark makes no number."""

    labels: Labels
    missing: np.ndarray
    point: np.ndarray
    comma: np.ndarray

    @property
    def needs_point(self) -> bool:
        return bool((np.isnan(self.comma) & ~np.isnan(self.point)).any())

    @property
    def needs_comma(self) -> bool:
        return bool((np.isnan(self.point) & ~np.isnan(self.comma)).any())

    @property
    def wordy(self) -> np.ndarray:
        return np.isnan(self.point) & np.isnan(self.comma) & ~self.missing


@dataclass
class Reader:
    """Reads a table's columns, and adds what it cannot read to `problems`."""

    table: Table
    layout: Layout
    problems: list[str]
    suffix: str = ""  # names the table in messages, if there are two
    _plain: dict[str, np.ndarray | None] = field(default_factory=dict)
    _spelled: dict[str, Spelled] = field(default_factory=dict)
    _has_commas: bool = False
    _day_first: bool | None = None

    def report(self, name: str, where: np.ndarray, problem: str) -> None:
        """Note a problem in the rows under a mask or at some positions, if there are any."""
        if where.any() if where.dtype == bool else len(where):
            self.problems.append(f"Column {name!r}, {self.table.place(where)}{self.suffix}: {problem}")

    def survey(self, numeric: Sequence[str], dated: Sequence[str]) -> None:
        """Look at all the columns of one kind together, to learn the table's decimal mark and order of dates."""
        if len(self.table.rows) < THREADED_ROWS:
            self._plain = {name: self._cast(name) for name in numeric}
        else:
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                self._plain = dict(zip(numeric, pool.map(self._cast, numeric), strict=True))
        self._has_commas = any(self.spelled(name).needs_comma for name in numeric if self._plain[name] is None)
        self._day_first = self.layout.day_first
        if dated and self._day_first is None:
            parts = pd.concat([self._date_texts(name)[1].str.extract(NUMERIC_DATE) for name in dated])
            day_first, month_first = ((parts[position].astype(float) > 12).any() for position in (0, 1))
            self._day_first = bool(day_first) if day_first != month_first else None

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        values = self._plain.get(name)
        if values is None or (self._has_commas and is_text(self.table[name])):
            values = self._spelled_numbers(name, remedy)
        elif (absurd := np.abs(values) > limits.MAGNITUDE).any():
            self.report(name, absurd, _ABSURD)
            values = np.where(absurd, np.inf, values)
        if codes := self._codes(name):
            return np.where(np.isin(values, _read_numbers(pa.array(codes), ".")), np.nan, values)
        return values

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is numeric, perhaps with slips, and not a set of categories."""
        if self._plain.get(name) is not None:
            return True
        spelled = self.spelled(name)
        return bool(2 * spelled.wordy.sum() < (~spelled.wordy & ~spelled.missing).sum() or not spelled.wordy.any())

    def categories(self, name: str) -> Labels:
        labels = self.table.labels(name)
        codes = np.where(self._missing(name, labels, NO_CATEGORY), -1, np.arange(len(labels.texts)))
        return Labels(labels.spread(codes, -1), labels.texts)

    def holds_dates(self, name: str) -> bool:
        if pa.types.is_temporal(self.table[name].type):
            return True
        if not is_text(self.table[name]) or self.holds_numbers(name):
            return False
        return bool(self._date_texts(name)[1].str.match(rf"\d+[/.-]\d+[/.-]\d+|{PLAIN_DATE}", case=False).mean() > 0.5)

    def days(self, name: str) -> np.ndarray:
        """Dates as days since 1970."""
        labels, texts = self._date_texts(name)
        missing = self._missing(name, labels, NO_NUMBER)
        first, second, year, clock = (part for _, part in texts.str.extract(NUMERIC_DATE).items())
        day, month = (second, first) if self._day_first is False else (first, second)
        ambiguous = (first.notna() & (first.astype(float) != second.astype(float))).to_numpy() & ~missing
        ambiguous &= self._day_first is None
        plain = texts.where(texts.str.fullmatch(PLAIN_DATE, case=False), year + "-" + month + "-" + day + clock)
        dates = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
        days = ((dates - pd.Timestamp(0, tz="UTC", unit="s")) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
        invalid = np.isnan(days) & ~missing & ~ambiguous
        self.report(
            name,
            labels.spread(ambiguous, False),
            "ambiguous date, since the table does not show whether the day or the month comes first. "
            "Set `day_first` to true or false.",
        )
        self.report(
            name,
            labels.spread(invalid, False),
            "not a date with day, month and four-digit year. Write it like 2020-03-04, or list it in `missing`.",
        )
        return labels.spread(np.select([missing, ambiguous | invalid], [np.nan, np.inf], days), np.nan)

    def spelled(self, name: str) -> Spelled:
        if name not in self._spelled:
            labels = self.table.labels(name)
            missing = self._missing(name, labels, NO_NUMBER)
            point, comma = (np.where(missing, np.nan, _read_numbers(labels.texts, mark)) for mark in ".,")
            truth = pc.index_in(pc.utf8_lower(labels.texts), pa.array(TRUTH)).fill_null(-1).to_numpy()
            if ((truth >= 0) | missing).all():
                point = comma = np.array([*TRUTH.values(), np.nan])[truth]
            self._spelled[name] = Spelled(labels, missing, point, comma)
        return self._spelled[name]

    def _cast(self, name: str) -> np.ndarray | None:
        """The quick way, for a column that holds nothing but plain numbers."""
        cells: Cells = self.table[name]
        try:
            if is_text(cells):
                if self.layout.decimal == ",":
                    return None
                if pc.any(absent := pc.equal(cells, "NA")).as_py():
                    cells = pc.if_else(absent, None, cells)
                cells[:100].cast(pa.float64())  # failing is slow, so fail early
            elif pa.types.is_temporal(cells.type):
                return None
            return np.asarray(cells.cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            return None

    def _spelled_numbers(self, name: str, remedy: str) -> np.ndarray:
        spelled = self.spelled(name)
        labels, missing, point, comma = spelled
        ambiguous = np.zeros(len(point), dtype=bool)
        if self.layout.decimal:
            values = point if self.layout.decimal == "." else comma
        else:  # 1,234 and 1.234 are fractions where other cells show that this is the decimal mark
            values = np.where(np.isnan(point) | (abs(comma) < abs(point)), comma, point)
            if spelled.needs_point or not self._has_commas:
                ambiguous |= abs(comma) < abs(point)
            if spelled.needs_comma or (self._has_commas and not spelled.needs_point):
                ambiguous |= abs(point) < abs(comma)
        unread, absurd = np.isnan(values) & ~missing, abs(values) > limits.MAGNITUDE
        if unread.any() and self.holds_dates(name):
            remedy = " Dates are read only as times, with the column of birth dates named in `birth_date`."
        mark = f" with the decimal mark {self.layout.decimal!r}" if self.layout.decimal else ""
        for where, problem in (
            (unread, f"not a number{mark}. Correct it, or list the code in `missing`.{remedy}"),
            (ambiguous, "ambiguous number, since a mark may separate decimals or thousands. Set `decimal` to . or ,"),
            (absurd, _ABSURD),
        ):
            self.report(name, labels.spread(where, False), problem)
        return labels.spread(np.where(unread | ambiguous | absurd, np.inf, values), np.nan)

    def _date_texts(self, name: str) -> tuple[Labels, pd.Series]:
        labels = self.table.labels(name)
        return labels, pd.Series(labels.texts.to_pylist(), dtype="string[python]")

    def _codes(self, name: str) -> list[str]:
        if isinstance(self.layout.missing, list):
            return self.layout.missing
        return [code for column, codes in self.layout.missing.items() if key(column) == key(name) for code in codes]

    def _missing(self, name: str, labels: Labels, usual: list[str]) -> np.ndarray:
        spellings = [*usual, *(code.strip().lower().removesuffix(".0") for code in self._codes(name))]
        return np.asarray(pc.is_in(pc.utf8_lower(labels.texts), pa.array(spellings)))


_ABSURD = "infinite, or too large for a measurement. Correct it, or leave the cell empty."


def _read_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Texts as numbers with this decimal mark and optional groups of thousands, or NaN."""
    group = "[" + ("," if decimal == "." else ".") + " \u00a0\u202f]"
    number = rf"^[+−-]?((\d+|[1-9]\d?\d?({group}\d\d\d)+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
    valid = pc.match_substring_regex(texts, number)
    digits = pc.replace_substring_regex(texts.filter(valid), group, "")
    values = np.full(len(texts), np.nan)
    values[np.asarray(valid)] = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-").cast("double")
    return values
