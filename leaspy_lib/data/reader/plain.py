"""Tables that are not cohorts, such as individual parameters, through the same reader."""

import os
from collections.abc import Sequence

import pandas as pd

from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key
from leaspy_lib.data.problems import refuse
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.formats import load_table


def read_table(path: str | os.PathLike[str], text_columns: Sequence[str] = ("ID",)) -> pd.DataFrame:
    """A file's named columns, as numbers if they hold numbers and else as text. It undoes `write_csv`."""
    layout = Layout(covariates=list(text_columns))
    reader = Reader(load_table(path, layout), layout, [])
    names = [name for name in reader.table.names if name]
    if len(set(names)) < len(names):
        reader.problems.append("Two columns have the same name. Rename one.")
    others = [name for name in names if key(name) not in map(key, text_columns)]
    reader.survey(others, [])
    columns = {
        name: reader.numbers(name)
        if name in others and reader.holds_numbers(name)
        else reader.table.labels(name).to_pandas()
        for name in names
    }
    refuse(f"Cannot read {reader.table.title}", reader.problems)
    return pd.DataFrame(columns)
