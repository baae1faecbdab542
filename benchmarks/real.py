"""The real cohorts in their own columns and units, each with the models that a user would try."""

import pandas as pd

from benchmarks.common import shared
from leaspy_lib import Data, Outcome

LAYOUTS = {
    "paquid": {
        "time_column": "age",
        "outcomes": {"MMSE": (30, 0), "IST": (40, 0), "BVRT": (15, 0)},
        "covariates": ["CEP", "male"],
    },
    "aids": {
        "id_column": "patient",
        "time_column": "obstime",
        "outcomes": {"CD4": (25, 0)},
        "covariates": ["drug"],
        "event_time_column": "Time",
        "event_column": "death",
    },
    "prothro": {
        "id_column": "id",
        "time_column": "time",
        "outcomes": {"pro": (180, 0)},
        "covariates": ["treat"],
        "event_time_column": "Time",
        "event_column": "death",
        "duplicates": "average",
    },
    "armd": {"outcomes": {"visual": (85, 0)}, "covariates": ["arm"]},
    "renal": {"outcomes": {"gfr": (180, 0), "haematocrit": (70, 10)}},
    "pbcseq": {
        "time_column": "day",
        "time_unit": "days",
        "baseline_age": "age",
        "outcomes": {"bili": (0.1, 50, True), "albumin": (9, 1), "protime": (8, 40, True)},
        "event_time_column": "futime",
        "event_column": "status",
    },
    "btheb": {
        "wide": {"bdi": {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}},
        "time_unit": "months",
        "outcomes": {"bdi": (0, 63)},
    },
    "uti": {
        "id_column": "Patid",
        "time_column": "Fup",
        "outcomes": {"RNA": (1, 1e7, True)},
        "limit_columns": {"RNA": "RNAcens"},
        "limit_labels": {0: 0, 1: -1, 2: 1},
    },
    "cav": {"outcomes": {"grade": (1, 3)}},
}


def raw(name: str, **changes: str) -> Data:
    layout = LAYOUTS[name] | changes
    outcomes = {column: Outcome(*ends) for column, ends in layout["outcomes"].items()}
    return Data.from_dataframe(pd.read_csv(shared("cohorts", "raw", f"{name}.csv")), **layout | {"outcomes": outcomes})
