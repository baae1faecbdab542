"""Workbooks of Excel and OpenDocument."""

import fnmatch
import posixpath
import re
import zipfile
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

import numpy as np

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import matches, tidy
from leaspy_lib.data.problems import DataError
from leaspy_lib.data.reader.table import HEAD_ROWS, UNCOMPUTED, Table, find_header, spell, to_cells
from leaspy_lib.errors import unknown

# <c r="B2"><f>A2+1</f><v>3</v></c>: the cell's attributes, and its stored result if it has one
FORMULA_CELL = re.compile(rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?")
CELL_ADDRESS = re.compile(rb'\br="([A-Z]+)(\d+)"')


def read_workbook(calamine: ModuleType, path: Path, layout: Layout) -> Table:
    if zipfile.is_zipfile(path):
        _check_workbook_size(path)
    with calamine.CalamineWorkbook.from_path(str(path)) as book:
        sheets = [about.name for about in book.sheets_metadata if about.typ == calamine.SheetTypeEnum.WorkSheet]
        sheet = _choose_sheet(book, sheets, layout)
        rows = _rows(book.get_sheet_by_name(sheet, load_merged_cells=False))
    if path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path):
        _mark_uncomputed(rows, path, sheet)
    header = find_header(rows[:HEAD_ROWS], layout.columns).position
    if len(rows) <= header + 1:
        raise DataError(f"The sheet {sheet!r} has no rows below a header. Choose another with `sheet`.")
    columns = list(zip_longest(*rows[header:]))
    names = [tidy(spell(column[0])) for column in columns]
    cells = [to_cells(_of_one_type(column[1:], layout), layout.decimal) for column in columns]
    origin = {"format": "workbook", "sheet": sheet, "header row": header + 1}
    return Table(names, cells, np.arange(header + 1, len(rows)) + 1, f"{path.name}, sheet {sheet!r}", origin)


def _check_workbook_size(path: Path) -> None:
    """A small workbook can unpack to a vast one, and one stray cell makes a sheet as large as its far corner."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        limits.check_limit(unpacked, limits.WORKBOOK_BYTES, "bytes in the unpacked workbook")
        for part in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(part) as sheet:
                corner = re.search(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', sheet.read(4096))
            if corner:
                where = f"cells in a sheet, up to the last used one at {(corner[1] + corner[2]).decode()}"
                limits.check_limit(_column_number(corner[1]) * int(corner[2]), limits.SHEET_CELLS, where)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _mark_uncomputed(rows: list[list[Any]], path: Path, sheet: str) -> None:
    """Put UNCOMPUTED where a program wrote a formula and no result, which would read as an empty cell or as 0."""
    with zipfile.ZipFile(path) as archive:
        book, links = (archive.read(part) for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
        entry = next(each for each in ElementTree.fromstring(book).iterfind(".//{*}sheet") if each.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(each.attrib["Target"] for each in ElementTree.fromstring(links) if each.get("Id") == link)
        content = archive.read(posixpath.join("/xl", target).lstrip("/"))
    formulas = FORMULA_CELL.findall(content) if b"</f>" in content or b":f>" in content else []
    never_computed = b'fullCalcOnLoad="1"' in book and all(result in (b"", b"0") for *_, result in formulas)
    for attributes, result in formulas:
        is_empty_text = b't="str"' in attributes and not never_computed
        if (never_computed or not result) and not is_empty_text and (at := CELL_ADDRESS.search(attributes)):
            row, column = int(at[2]) - 1, _column_number(at[1]) - 1
            limits.check_limit((row + 1) * (column + 1), limits.SHEET_CELLS, "cells in a sheet")
            rows.extend([] for _ in range(row + 1 - len(rows)))
            rows[row].extend([None] * (column + 1 - len(rows[row])))
            rows[row][column] = UNCOMPUTED


def _rows(sheet: Any, limit: int | None = None) -> list[list[Any]]:
    """Rows from the top. A formula's error is kept, so that it is not taken for an empty cell."""
    return sheet.to_python(skip_empty_area=False, nrows=limit, preserve_errors=True, empty_as_none=True)


def _of_one_type(column: tuple[Any, ...], layout: Layout) -> list[Any]:
    types = set(map(type, column)) - {type(None)}
    if len(types) <= 1 and not any(hasattr(kind, "value") for kind in types):  # which a formula's error has
        return list(column)
    return [spell(getattr(cell, "value", cell), layout.decimal) for cell in column]


def _choose_sheet(book: Any, names: list[str], layout: Layout) -> str:
    """The sheet that was asked for, or else the one that has the wanted columns."""
    if layout.sheet is not None:
        if found := matches(str(layout.sheet), names):
            return found[0]
        if isinstance(layout.sheet, int) and 0 <= layout.sheet < len(book.sheet_names):
            if book.sheet_names[layout.sheet] in names:
                return str(book.sheet_names[layout.sheet])
            raise DataError(f"Sheet {layout.sheet} is a chart. Choose one of {names} with `sheet`.")
        raise unknown("sheet", layout.sheet, names)
    if len(names) == 1:
        return names[0]
    claims = {}
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = _rows(sheet, HEAD_ROWS)
        header = rows[find_header(rows, layout.columns).position] if rows else []
        keyed = find_header([header], [layout.id_column, layout.time_column]).matched
        claims[name] = (keyed, find_header([header], layout.columns).matched, sheet.height)
    best = max(claims, key=claims.__getitem__)
    rivals = [name for name, claim in claims.items() if claim[0] == 2]
    if len(rivals) > 1:
        raise DataError(f"The sheets {rivals} could each hold the visits. Choose one with `sheet`.")
    return best
