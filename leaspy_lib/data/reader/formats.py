"""Every kind of file becomes a Table here."""

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import tidy
from leaspy_lib.data.problems import DataError
from leaspy_lib.data.reader import statistical
from leaspy_lib.data.reader.delimited import read_delimited
from leaspy_lib.data.reader.table import Table, from_frame, to_cells
from leaspy_lib.data.reader.workbooks import read_workbook
from leaspy_lib.errors import InputError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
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
        return read_workbook(_extra("python_calamine"), path, layout)
    if suffix in statistical.KINDS:
        return statistical.read_statistical(_extra("pyreadstat"), path, layout.encoding)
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
