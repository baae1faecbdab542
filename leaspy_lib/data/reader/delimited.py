"""CSV, TSV and their regional kin, read as text."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import INVISIBLE, tidy
from leaspy_lib.data.problems import NO_ROWS, DataError
from leaspy_lib.data.reader.table import HEAD_ROWS, Table, find_header
from leaspy_lib.data.writing import FORMULA

DELIMITERS = "\t;,| "
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # too little of a table is prose to tell code pages apart
BLOCK = 2**22


def read_delimited(path: Path, layout: Layout) -> Table:
    content, encoding = _as_utf8(path.read_bytes(), layout.encoding)
    lines = list(islice(io.StringIO(content[:BLOCK].decode(errors="ignore"), newline=""), 10 * HEAD_ROWS))
    delimiters = layout.delimiter or [mark for mark in DELIMITERS if mark in "".join(lines)] or DELIMITERS[0]
    heads = {delimiter: _head(lines, delimiter) for delimiter in delimiters}
    claims = {delimiter: find_header(rows, layout.columns) for delimiter, (rows, _) in heads.items()}
    delimiter = max(claims, key=claims.__getitem__)
    (rows, ends), header = heads[delimiter], claims[delimiter].position
    if not claims[delimiter].worded or (claims[delimiter].matched == 0 and "\0" in "".join(rows[header])):
        raise DataError("No row of column names was found. Check the file's extension, and its `encoding`.")
    names = [tidy(re.sub("^'" + FORMULA, r"\1", name)) for name in _aligned(rows[header], rows[header + 1 :])]
    limits.check_limit(len(names), limits.COLUMNS, "columns")
    start = len("".join(lines[: ends[header]]).encode())
    cells, skipped = _parse(content, start, delimiter, len(names))
    numbers = np.arange(len(cells) + len(skipped)) + header + 2
    origin = {"format": "text", "encoding": encoding, "delimiter": delimiter, "header row": header + 1}
    table = Table(names, cells.columns, np.delete(numbers, list(skipped)), path.name, origin)
    if ragged := [position for position, text in skipped.items() if text.strip(INVISIBLE + delimiter + '"')]:
        raise DataError(
            f"The header has {len(names)} cells, but not {Table([], [], numbers, '').place(np.array(ragged))}. "
            f"Delete notes and totals, complete short rows, and put quotes around text that holds a {delimiter!r}."
        )
    if b'"' in content:
        _check_quotes(table, delimiter)
    return table


def _as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    if encoding:
        return content.decode(encoding).removeprefix("\ufeff").encode(), encoding
    readings = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    if not readings:
        raise DataError("It is not text in UTF-8, UTF-16 or Windows-1252. Check its extension, or set `encoding`.")
    reading = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding))
    converted = content if reading.encoding == "utf_8" else str(reading).encode()
    return converted.removeprefix(codecs.BOM_UTF8), reading.encoding


def _head(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows, ends = [], []
    try:
        for row in islice(reader, HEAD_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # a cell of endless length: the rows before it decide
        pass
    return rows, ends


def _aligned(header: list[str], rows: list[list[str]]) -> list[str]:
    """The header, as wide as its rows despite a trailing delimiter or R's row numbers, which have no header cell."""
    rows = [row for row in rows if "".join(row).strip()]
    excess = {len(row) - len(header) for row in rows}
    if excess == {-1} and not header[-1].strip():
        return header[:-1]
    if excess == {1} and not any(row[-1].strip() for row in rows):
        return [*header, ""]
    if excess == {1} and len({row[0] for row in rows if row[0].isdigit()}) == len(rows) > 2:
        return ["", *header]
    return header


def _parse(content: bytes, start: int, delimiter: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """The rows from `start` on, and by position the text of those that have another width."""
    names = [str(position) for position in range(width)]
    if start >= len(content):
        raise DataError(NO_ROWS)
    body = pa.allocate_buffer(len(content) - start)  # Arrow's threads must not hold Python's memory when it exits
    pa.FixedSizeBufferWriter(body).write(memoryview(content)[start:])
    skipped: dict[int, str] = {}

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped[row.number - 1] = row.text
        return "skip"

    def read(careful: bool) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=not careful, block_size=BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=skip if careful else None,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    try:
        return read(careful=False), skipped
    except pa.ArrowInvalid:  # only a single thread knows the rows' numbers
        return read(careful=True), skipped


def _check_quotes(table: Table, delimiter: str) -> None:
    """A quote that is never closed swallows the rows below it into one cell."""
    mark = f"\\x{ord(delimiter):02x}"
    whole_row = rf"[\r\n]([^\r\n{mark}]*{mark}){{{min(len(table.names) - 1, 100)}}}"
    for column in table.cells:
        if any(np.any(np.frombuffer(chunk.buffers()[2] or b"", np.uint8) <= ord("\r")) for chunk in column.chunks):
            swallowing = np.asarray(pc.match_substring_regex(column, whole_row).fill_null(False))
            if swallowing.any():
                raise DataError(f"A quote in {table.place(swallowing)} runs on over other rows. Close or remove it.")
