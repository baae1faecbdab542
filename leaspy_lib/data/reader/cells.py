"""Cells as numbers, dates and categories.

In the arrays returned here NaN is a missing value, and infinity is a cell that has already been reported.
"""

import re
from collections.abc import Mapping, Sequence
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
from leaspy_lib.data.reader import dates
from leaspy_lib.data.reader.table import UNCOMPUTED, Cells, Labels, Table, is_text, only_where, spell
from leaspy_lib.data.strays import is_among

NO_CATEGORY = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "missing", ".", "?"]
NO_NUMBER = [*NO_CATEGORY, "none", "-", "--", "–", "—", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz_")]
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
THREADED_ROWS = 100_000

MISSING_LABEL = (
    r"missing|unknown|refus|don.?t know|not (applicable|available|done|known|assessed|answered|asked)|^n/?a$"
)
BOUND = r"^(?:[<>]=?|[≤≥])\s*"
UNQUANTIFIED = r"^(?:[<>≤≥]|(?:b[lq]{2}|bloq|aloq|[lu]?lo[dq]|bdl|undetect\w*|not detected)$)"


class Spelled(NamedTuple):
    """A text column's distinct values, read with each decimal mark. NaN stands where that mark makes no number."""

    labels: Labels
    missing: np.ndarray
    point: np.ndarray
    comma: np.ndarray
    signs: np.ndarray  # −1 for <50, +1 for >1700, else 0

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

    def __post_init__(self) -> None:
        """Empty the labelled cells that hold a code for a missing value, lest its label become a category."""
        for name in self.table.value_labels:
            exempt = key(name) in (key(self.layout.id_column), key(self.layout.event_column))
            if not exempt and name in self.table.names and (codes := self._numeric_codes(name)):
                cells = self.table[name]
                if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
                    coded = is_among(np.asarray(cells.cast(pa.float64(), safe=False)), codes)
                    self.table = self.table.with_columns({name: only_where(cells, ~coded)})

    def describe(self, name: str, where: np.ndarray, problem: str) -> str:
        return f"Column {name!r}, {self.table.place(where)}{self.suffix}: {problem}"

    def report(self, name: str, where: np.ndarray, problem: str) -> None:
        """Note a problem in the rows under a mask or at some positions, if there are any."""
        if where.any() if where.dtype == bool else len(where):
            self.problems.append(self.describe(name, where, problem))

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
            self._day_first = dates.day_comes_first(pd.concat([self._date_texts(name)[1] for name in dated]))

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        values, signs = self.bounded_numbers(name, remedy)
        if signs is None:
            return values
        self.report(name, signs != 0, "not a number, since only an outcome can be a bound such as <50. Correct it.")
        return np.where(signs != 0, np.inf, values)

    def bounded_numbers(self, name: str, remedy: str = "") -> tuple[np.ndarray, np.ndarray | None]:
        """Numbers, and if any is written like <50 or >1700, a sign for each: −1, 0 or +1."""
        values, signs = self._plain.get(name), None
        if values is None or (self._has_commas and is_text(self.table[name])):
            values, spelled = self._spelled_numbers(name, remedy), self.spelled(name)
            signs = spelled.labels.spread(spelled.signs, 0).astype(np.int8) if spelled.signs.any() else None
        elif max(-np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)) > limits.MAGNITUDE:
            self.report(name, absurd := np.abs(values) > limits.MAGNITUDE, _ABSURD)
            values = np.where(absurd, np.inf, values)
        labels = self.table.value_labels.get(name, {})
        codes = [
            value
            for value, label in labels.items()
            if isinstance(value, int | float) and re.search(MISSING_LABEL, label.lower())
        ]
        if codes := [*codes, *self._numeric_codes(name)]:
            values = np.where(is_among(values, codes), np.nan, values)
        return values, signs

    def holds_numbers(self, name: str, bounds: bool = False) -> bool:
        """Whether a column is numeric, perhaps with slips, and not a set of categories such as <65 and ≥65."""
        if self._plain.get(name) is not None:
            return True
        spelled = self.spelled(name)
        wordy = spelled.wordy if bounds else spelled.wordy | (spelled.signs != 0)
        return bool(2 * wordy.sum() < (~wordy & ~spelled.missing).sum() or not wordy.any())

    def categories(self, name: str) -> Labels:
        labels = self.table.labels(name)
        self._report_uncomputed(name, labels)
        codes = np.where(self._missing(name, labels, NO_CATEGORY), -1, np.arange(len(labels.texts)))
        return Labels(labels.spread(codes, -1), labels.texts)

    def coded(self, name: str, mapping: Mapping[str, float], setting: str) -> np.ndarray:
        """The numbers that a setting gives to a column's labels."""
        known = {label.strip().casefold(): code for label, code in mapping.items()}
        for value, label in self.table.value_labels.get(name, {}).items():  # either may be mapped
            for one, other in ((spell(value), label.casefold()), (label.casefold(), spell(value))):
                known = ({other: known[one]} if one in known else {}) | known
        labels = self.table.labels(name)
        texts = [text.casefold() for text in labels.texts.to_pylist()]
        as_numbers = [spell(TRUTH[text]) if text in TRUTH else re.sub(r"[.,]0+$", "", text) for text in texts]
        mapped = np.array([known.get(a, known.get(b, np.inf)) for a, b in zip(texts, as_numbers, strict=True)], float)
        mapped[np.isinf(mapped) & self._missing(name, labels, NO_CATEGORY)] = np.nan
        codes = labels.spread(mapped, np.nan)
        self.report(name, np.isinf(codes), f"a label that is not in `{setting}`. Add it there, or correct it.")
        return codes

    def holds_dates(self, name: str) -> bool:
        if pa.types.is_temporal(self.table[name].type):
            return True
        if not is_text(self.table[name]) or self.holds_numbers(name):
            return False
        return dates.look_like_dates(self._date_texts(name)[1])

    def days(self, name: str) -> np.ndarray:
        """Dates as days since 1970."""
        labels, texts = self._date_texts(name)
        days, ambiguous = dates.to_days(texts, self._day_first)
        missing = self._missing(name, labels, NO_NUMBER)
        if codes := self._codes(name):
            coded = dates.to_days(dates.respelled(codes), self._day_first)[0]
            missing = missing | np.isin(days, coded)
        ambiguous = ambiguous & ~missing
        uncomputed = self._report_uncomputed(name, labels)
        invalid = np.isnan(days) & ~missing & ~ambiguous
        self.report(
            name,
            labels.spread(ambiguous, False),
            "ambiguous date, since the table does not show whether the day or the month comes first. "
            "Set `day_first` to true or false.",
        )
        self.report(
            name,
            labels.spread(invalid & ~uncomputed, False),
            "not a date with a month and a four-digit year. Write it like 2020-03-04, or list it in `missing`.",
        )
        return labels.spread(np.select([missing, ambiguous | invalid], [np.nan, np.inf], days), np.nan)

    def spelled(self, name: str) -> Spelled:
        if name not in self._spelled:
            labels = self.table.labels(name)
            missing = self._missing(name, labels, NO_NUMBER)
            bare, signs = _without_bounds(labels.texts)
            point, comma = (np.where(missing, np.nan, _read_numbers(bare, mark)) for mark in ".,")
            signs *= ~(np.isnan(point) & np.isnan(comma))
            truth = pc.index_in(pc.utf8_lower(labels.texts), pa.array(TRUTH)).fill_null(-1).to_numpy()
            if ((truth >= 0) | missing).all():
                point = comma = np.array([*TRUTH.values(), np.nan])[truth]
            self._spelled[name] = Spelled(labels, missing, point, comma, signs)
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
        labels, missing, point, comma, _ = spelled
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
        unquantified = wordy = unread
        if unread.any():
            unquantified = unread & np.asarray(pc.match_substring_regex(labels.texts, UNQUANTIFIED, ignore_case=True))
            wordy = unread & ~unquantified & ~self._report_uncomputed(name, labels)
            if self.holds_dates(name):
                remedy = " Dates are read only as times, counted from `birth_date` or from `entry_date`."
        mark = f" with the decimal mark {self.layout.decimal!r}" if self.layout.decimal else ""
        for where, problem in (
            (unquantified, _UNQUANTIFIED),
            (wordy, f"not a number{mark}. Correct it, or list the code in `missing`.{remedy}"),
            (ambiguous, "ambiguous number, since a mark may separate decimals or thousands. Set `decimal` to . or ,"),
            (absurd, _ABSURD),
        ):
            if where.any():
                self.report(name, labels.spread(where, False), problem)
        return labels.spread(np.where(unread | ambiguous | absurd, np.inf, values), np.nan)

    def _date_texts(self, name: str) -> tuple[Labels, pd.Series]:
        labels = self.table.labels(name)
        return labels, dates.respelled(labels.texts.to_pylist())

    def _report_uncomputed(self, name: str, labels: Labels) -> np.ndarray:
        uncomputed = np.asarray(pc.equal(labels.texts, UNCOMPUTED))
        if uncomputed.any():
            problem = "a formula with no stored result. Open the workbook in a spreadsheet program, and save it."
            self.report(name, labels.spread(uncomputed, False), problem)
        return uncomputed

    def _numeric_codes(self, name: str) -> list[float]:
        codes = self._codes(name)
        return [code for code in _read_numbers(pa.array(codes), ".") if np.isfinite(code)] if codes else []

    def _codes(self, name: str) -> list[str]:
        if isinstance(self.layout.missing, list):
            return self.layout.missing
        return [code for column, codes in self.layout.missing.items() if key(column) == key(name) for code in codes]

    def _missing(self, name: str, labels: Labels, usual: list[str]) -> np.ndarray:
        spellings = [*usual, *(code.strip().lower().removesuffix(".0") for code in self._codes(name))]
        return np.asarray(pc.is_in(pc.utf8_lower(labels.texts), pa.array(spellings)))


_ABSURD = "infinite, or too large for a measurement. Correct it, or leave the cell empty."
_UNQUANTIFIED = (
    "beyond a detection limit that the cell does not give. Write the limit, as in <50: "
    "taking such values as missing would bias the fit."
)


def _without_bounds(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Sorted texts without a leading < or >, and for each −1, 0 or +1 to say which it had."""
    if not len(texts) or texts[-1].as_py() < "<":  # digits sort before these signs
        return texts, np.zeros(len(texts), np.int8)
    below, above = (np.asarray(pc.match_substring_regex(texts, sign)) for sign in ("^[<≤]", "^[>≥]"))
    signs = above.astype(np.int8) - below
    return pc.replace_substring_regex(texts, BOUND, "") if signs.any() else texts, signs


def _read_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Texts as numbers with this decimal mark and optional groups of thousands, or NaN."""
    group = "[" + ("," if decimal == "." else ".") + " \u00a0\u202f]"
    number = rf"^[+−-]?((\d+|[1-9]\d?\d?({group}\d\d\d)+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
    valid = pc.match_substring_regex(texts, number)
    digits = pc.replace_substring_regex(texts.filter(valid), group, "")
    values = np.full(len(texts), np.nan)
    values[np.asarray(valid)] = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-").cast("double")
    return values
