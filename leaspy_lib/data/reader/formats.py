"""Every kind of file becomes a Table here."""

import fnmatch
import importlib
import os
import re
import zipfile
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import matches, tidy
from leaspy_lib.data.problems import DataError
from leaspy_lib.data.reader.delimited import read_delimited
from leaspy_lib.data.reader.table import HEAD_ROWS, Table, find_header, from_frame, spell, to_cells
from leaspy_lib.errors import InputError, unknown

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}
UNREAD = {".rds", ".rda", ".rdata", ".pkl", ".pickle", ".json", ".xml", ".pdf", ".docx", ".zip", ".gz", ".feather"}


def load_table(source: Any, layout: Layout) -> Table:
    """The rows of a DataFrame or a file that hold anything."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source, "the DataFrame (rows count from 0)", layout.decimal).without_empty_rows()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a DataFrame or the path of a file, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        return _read(path, layout).without_empty_rows()
    except InputError as error:
        raise DataError(f"Cannot read {path.name}. {error}", [str(error)]) from None
    except MemoryError:
        raise DataError(f"{path.name} does not fit in memory. Keep only the columns that the study needs.") from None
    except UnicodeError:
        raise DataError(f"Cannot read the text in {path.name}. Set its `encoding`, such as cp1250.") from None
    except PermissionError:
        raise DataError(f"Cannot open {path}. Check its permissions, and close it in other programs.") from None
    except Exception as error:  # each library has errors of its own, whose text may quote the data
        raise DataError(
            f"Cannot read {path.name} ({type(error).__name__}). It is damaged, protected by a password, "
            "or not what its extension says. Export it again."
        ) from None


def _read(path: Path, layout: Layout) -> Table:
    if not path.is_file():
        raise DataError(f"There is no file at {path}. Check the path.")
    limits.check_limit(path.stat().st_size, limits.FILE_BYTES, "bytes in the file")
    suffix = path.suffix.lower()
    if suffix in UNREAD:
        raise DataError(f"{suffix} files are not read. Save the table as CSV, Parquet, Excel, SAS, SPSS or Stata.")
    if suffix in WORKBOOKS:
        return _read_workbook(path, layout)
    if suffix in STATISTICAL:
        return _read_statistical(path, layout)
    return _read_parquet(path) if suffix in (".parquet", ".pq") else read_delimited(path, layout)


def _extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f'Its format needs {module}. In the leaspy-flow folder, run: pip install ".[formats]"'
        ) from None


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        limits.check_limit(file.metadata.num_columns, limits.COLUMNS, "columns")
        limits.check_limit(file.metadata.num_rows * file.metadata.num_columns, limits.CELLS, "cells")
        content = file.read([name for name in file.schema_arrow.names if not name.startswith("__index_level_")])
    content.validate(full=True)
    names, cells = [tidy(name) for name in content.column_names], [to_cells(column) for column in content.columns]
    return Table(names, cells, np.arange(len(content)) + 1, path.name, {"format": "Parquet"})


def _read_statistical(path: Path, layout: Layout) -> Table:
    kind = STATISTICAL[path.suffix.lower()]
    frame, about = getattr(_extra("pyreadstat"), f"read_{kind}")(str(path), encoding=layout.encoding)
    labels = {tidy(name): labels for name, labels in about.variable_value_labels.items()}
    return replace(from_frame(frame, path.name, first_row=1), origin={"format": kind}, value_labels=labels)


def _read_workbook(path: Path, layout: Layout) -> Table:
    if zipfile.is_zipfile(path):
        _check_workbook_size(path)
    with _extra("python_calamine").CalamineWorkbook.from_path(str(path)) as book:
        sheet = _choose_sheet(book, layout)
        rows = _rows(book.get_sheet_by_name(sheet, load_merged_cells=False))
    header = find_header(rows[:HEAD_ROWS], layout.columns).position
    if len(rows) <= header + 1:
        raise DataError(f"The sheet {sheet!r} has no rows below a header. Choose another with `sheet`.")
    names = [tidy(spell(name)) for name in rows[header]]
    cells = [to_cells(_of_one_type(column, layout), layout.decimal) for column in zip_longest(*rows[header + 1 :])]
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
                width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(corner[1])))
                where = f"cells in a sheet, up to the last used one at {(corner[1] + corner[2]).decode()}"
                limits.check_limit(width * int(corner[2]), limits.SHEET_CELLS, where)


def _rows(sheet: Any, limit: int | None = None) -> list[list[Any]]:
    """Rows from the top. A formula's error is kept, so that it is not taken for an empty cell."""
    return sheet.to_python(skip_empty_area=False, nrows=limit, preserve_errors=True, empty_as_none=True)


def _of_one_type(column: tuple[Any, ...], layout: Layout) -> list[Any]:
    if len({type(cell) for cell in column} - {type(None)}) <= 1 and not any(hasattr(cell, "value") for cell in column):
        return list(column)
    return [spell(getattr(cell, "value", cell), layout.decimal) for cell in column]


def _choose_sheet(book: Any, layout: Layout) -> str:
    """The sheet that was asked for, or else the one that has the wanted columns."""
    names: list[str] = book.sheet_names
    if layout.sheet is not None:
        if found := matches(str(layout.sheet), names):
            return found[0]
        if isinstance(layout.sheet, int) and 0 <= layout.sheet < len(names):
            return names[layout.sheet]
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
