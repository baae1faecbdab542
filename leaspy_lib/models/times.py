"""The subjects and ages that a prediction is asked for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.errors import InputError

Times = Mapping[Any, Iterable[float] | float] | pd.DataFrame | pd.MultiIndex


def as_table(times: Times) -> pd.DataFrame:
    """`{id: ages}`, or a frame with ID and TIME as columns or index, as the columns ID and TIME."""
    if isinstance(times, pd.MultiIndex):
        times = times.to_frame(index=False)
    elif isinstance(times, Mapping):
        ages = [np.ravel(list(each) if np.iterable(each) else each) for each in times.values()]
        ids = pd.Index(list(times)).repeat([len(each) for each in ages])
        times = pd.DataFrame({"ID": ids, "TIME": np.concatenate([each for each in ages if len(each)] or [np.empty(0)])})
    if not isinstance(times, pd.DataFrame) or {"ID", "TIME"} - {*times.columns, *times.index.names}:
        raise InputError("Give `times` as {id: [ages]}, or as a frame with ID and TIME.")
    ids, given = (pd.Index(times[n] if n in times else times.index.get_level_values(n)) for n in ("ID", "TIME"))
    numbers = np.asarray(pd.to_numeric(given.to_numpy(), errors="coerce"), dtype=float)
    if not (valid := np.isfinite(numbers) & (given.dtype.kind not in "mM")).all():
        raise InputError(f"Entry {np.argmin(valid) + 1} of `times` is not an age: give finite numbers.")
    return pd.DataFrame({"ID": ids, "TIME": numbers})


def locate(ids: pd.Index, wanted: pd.Series) -> np.ndarray:
    """Positions in `ids`, or −1. The IDs 7, 7.0 and "7" are the same subject."""
    return _as_text(ids).get_indexer(_as_text(pd.Index(wanted)))


def _as_text(ids: pd.Index) -> pd.Index:
    return ids.astype(str).str.removesuffix(".0") if ids.dtype.kind == "f" else ids.astype(str)


def positions_in(ids: pd.Index, table: pd.DataFrame, source: str = "the data") -> np.ndarray:
    """Where each row's subject stands in `ids`."""
    positions = locate(ids, table["ID"])
    if (positions < 0).any():
        raise InputError(
            f"Entry {np.argmin(positions) + 1} of `times` names a subject that is not in {source}, "
            "or that has no observed value of the model's outcomes. Ask only for subjects that were measured."
        )
    return positions
