"""A saved model that answers about new patients. The command and MLflow's pyfunc flavour both use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib import load
from leaspy_lib.data import Data, Layout
from leaspy_lib.data.names import matches
from leaspy_lib.data.reader.formats import load_table
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.base import Model

from .experiment.record import Record

PARAMETERS = {"horizon": 1.0, "level": 0.95, "table": "forecast"}  # of the served model, with their defaults
# Settings of the training file that hold for a new file, if it has the column that the first of them names.
INHERITED = [["id_column"], ["time_column", "time_unit", "baseline_age", "birth_date", "day_first"]]


@dataclass
class Predictor:
    model: Model
    trained_on: dict[str, Any]  # the reader's settings for the training file

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a model file, or a run's folder. The record beside the file gives the training file's columns."""
        file = path / "model.json" if path.is_dir() else path
        model, record = load(file), Record.find(file.parent)
        return cls(model, record.config.data.layout() if record and file.name in record.files else {})

    @property
    def table_names(self) -> list[str]:
        if not isinstance(self.model, ProgressionModel):
            return ["forecast"]
        return ["forecast", "individual_parameters", *["risks"][: self.model.n_events]]

    def read(self, source: Path | pd.DataFrame, **given: Any) -> Data:
        """New visits, in the columns that the model was trained from or in plain ID and TIME."""
        needs = {"data_type": "visit", "outcomes": self.model.outcomes, "covariates": self.model.covariate_columns}
        settings: dict[str, Any] = needs | {name: self.trained_on.get(name) for name in ("missing", "duplicates")}
        groups = [{name: self.trained_on[name] for name in names if name in self.trained_on} for names in INHERITED]
        if any(groups):
            trained = Layout.of(**settings | groups[0] | groups[1] | given)
            columns = load_table(source, trained).names
            for group, column in zip(groups, (trained.id_column, trained.time_column), strict=True):
                settings |= group if matches(column, columns) else {}
        if isinstance(source, pd.DataFrame):
            return Data.from_dataframe(source, **settings | given)
        return Data.read(source, **settings | given)

    def table(self, name: str, data: Data, horizons: Sequence[float], level: float) -> pd.DataFrame:
        """One of `table_names`, at each subject's last visit plus each horizon."""
        if name not in self.table_names:
            raise unknown("table", name, self.table_names)
        if not all(0 <= horizon < np.inf for horizon in horizons):
            raise InputError("A horizon is a time after the last visit: give a number of at least 0.")
        ages = data.last_times[:, None] + np.array(horizons)
        times = pd.DataFrame({"ID": data.ids.repeat(len(horizons)), "TIME": ages.ravel()})
        if name == "forecast" or not isinstance(self.model, ProgressionModel):
            return self.model.forecast(data, times, level)
        if name == "risks":
            return self.model.cumulative_incidence(data, times, level).reset_index()
        return self.model.personalize(data).reset_index()

    def predict(self, visits: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """What MLflow calls."""
        asked: dict[str, Any] = PARAMETERS | (params or {})
        return self.table(asked["table"], self.read(pd.DataFrame(visits)), [asked["horizon"]], asked["level"])


def _load_pyfunc(path: str) -> Predictor:
    """The name under which MLflow looks for a loader."""
    return Predictor.load(Path(path))
