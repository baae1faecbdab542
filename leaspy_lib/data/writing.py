"""Tables written for spreadsheets, in which text stays text."""

import os
from numbers import Real

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.files import replacing

# An apostrophe goes before whatever could start a formula, and before text that already looks protected.
FORMULA = r"('*[=+\-@\t\r\n])"
LONG = 1000  # rows, from which Arrow spells numbers sooner than pandas


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a UTF-8 table, whole or not at all. Named index levels become columns; an unnamed index is left out."""
    table = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, _protect(table.iloc[:, position]).array)
        elif dtype == "float64" and len(table) >= LONG:
            table.isetitem(position, _spelled(table.iloc[:, position]).array)
    table.columns = pd.Index(_protect(table.columns.to_series()))
    with replacing(path) as temporary:
        table.to_csv(temporary, index=False, lineterminator="\r\n")


def _spelled(numbers: pd.Series) -> pd.Series:
    """The shortest texts that read back as these numbers, and not as integers."""
    texts = pc.cast(pa.array(numbers), pa.string())
    return pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0").to_pandas()


def _protect(cells: pd.Series) -> pd.Series:
    protected = cells.astype("string").str.replace("^" + FORMULA, r"'\1", regex=True)
    if cells.dtype == object:  # a negative number among text is still a number
        return protected.mask(cells.map(lambda cell: isinstance(cell, Real)).astype(bool), cells.astype("string"))
    return protected
