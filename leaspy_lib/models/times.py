"""The subjects and ages that a prediction is asked for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.errors import InputError

Times = Mapping[Any, Iterable[float] | float] | pd.DataFrame | pd.MultiIndex


def as_table(times: Times) -> pd.DataFrame:
    """`{id: ages}`, or a frame with ID and TIME as columns or index, as the columns ID (text) and TIME."""
    if isinstance(times, pd.MultiIndex):
        times = times.to_frame(index=False)
    elif isinstance(times, Mapping):
        ages = [np.ravel(each if np.isscalar(each) else list(each)) for each in times.values()]  # type: ignore[arg-type]
        ids = np.repeat(np.array(list(times), dtype=object), [len(each) for each in ages])
        times = pd.DataFrame({"ID": ids, "TIME": np.concatenate([np.empty(0), *ages])})
    if not isinstance(times, pd.DataFrame) or {"ID", "TIME"} - {*times.columns, *times.index.names}:
        raise InputError("Give `times` as {id: [ages]}, or as a frame with ID and TIME.")
    id_column, time_column = (times[n] if n in times else times.index.get_level_values(n) for n in ("ID", "TIME"))
    numbers = np.asarray(pd.to_numeric(np.asarray(time_column), errors="coerce"), dtype=float)
    if not np.isfinite(numbers).all():
        raise InputError(f"Entry {np.argmin(np.isfinite(numbers)) + 1} of `times` is not an age: give finite numbers.")
    return pd.DataFrame({"ID": pd.Index(id_column).astype(str), "TIME": numbers})


def positions_in(ids: pd.Index, table: pd.DataFrame, source: str = "the data") -> np.ndarray:
    """Where each row's subject stands in `ids`."""
    positions = ids.get_indexer(pd.Index(table["ID"]))
    if (positions < 0).any():
        raise InputError(
            f"Entry {np.argmin(positions) + 1} of `times` names a subject that is not in {source}, "
            "or that has no observed value of the model's outcomes. Ask only for subjects that were measured."
        )
    return positions
