"""From a table of rows to the fields of a cohort."""

from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data.outcome import Outcome
from leaspy_lib.errors import InputError


def assemble(frame: pd.DataFrame, data_type: str | None, outcomes: Any = None, covariates: Any = ()) -> dict[str, Any]:
    frame = frame.reset_index(drop=not any(frame.index.names))
    if lacking := {"ID", "TIME", *(outcomes or ()), *covariates} - set(frame):
        raise InputError(f"The table lacks the columns {sorted(lacking)}.")
    frame = frame.astype({"ID": str}).sort_values(["ID", "TIME"])
    event = ["EVENT_TIME", "EVENT_BOOL"]
    outcomes = outcomes or {name: Outcome() for name in frame if name not in ["ID", "TIME", *event, *covariates]}
    subjects = frame.groupby("ID")
    first = subjects.first()
    joint = data_type == "joint" or (data_type is None and "EVENT_TIME" in frame)
    numeric = {name: float for name in covariates if first[name].dtype.kind in "biuf"}
    return {
        "ids": first.index,
        "starts": np.concatenate([[0], subjects.size().cumsum()]),
        "times": frame["TIME"].to_numpy(float),
        "values": frame[list(outcomes)].to_numpy(float),
        "outcomes": {name: o if isinstance(o, Outcome) else Outcome(**o) for name, o in outcomes.items()},
        "events": first[event].astype({"EVENT_TIME": float, "EVENT_BOOL": int}) if joint else None,
        "covariates": first[list(covariates)].astype(numeric) if covariates else None,
    }
