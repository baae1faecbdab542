"""A saved model that answers about new patients. The command and MLflow's pyfunc flavour both use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib import load
from leaspy_lib.data import Data, Timeline
from leaspy_lib.data.reader.inheritance import inherited
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.base import Model

from .experiment.record import Record

PARAMETERS = {"horizon": 1.0, "unit": "", "level": 0.95, "table": "forecast"}  # of the served model, with defaults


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
        needs = {
            "data_type": "visit",
            "outcomes": self.model.outcomes,
            "covariates": self.model.covariate_columns,
            "visit_covariates": self.model.visit_covariate_columns,
        }
        settings = inherited(source, self.trained_on, needs | given)
        if isinstance(source, pd.DataFrame):
            return Data.from_dataframe(source, **settings)
        return Data.read(source, **settings)

    def durations(self, data: Data, horizons: Sequence[tuple[float, str | None]] | None) -> list[float]:
        """Amounts with or without a unit, on the scale of the model's times. The default is one step of that scale."""
        if not horizons:
            return [1.0]
        interval = self.model.scope.interval if self.model.scope else 1.0
        return sorted({self._timeline(data).duration(amount, unit, interval) for amount, unit in horizons})

    def _timeline(self, data: Data) -> Timeline:
        """The new table's, unless the model knows better."""
        own, trained = data.timeline, self.model.timeline
        return own if not self.model.scope or (own.unit and own.is_age == trained.is_age) else trained

    def table(self, name: str, data: Data, horizons: Sequence[float], level: float) -> pd.DataFrame:
        """One of `table_names`, at each subject's last visit plus each horizon."""
        if name not in self.table_names:
            raise unknown("table", name, self.table_names)
        if not all(0 <= horizon < np.inf for horizon in horizons):
            raise InputError("A horizon is a time after the last visit: give a number of at least 0.")
        ages = data.last_times[:, None] + np.array(horizons)
        times = pd.DataFrame({"ID": data.ids.repeat(len(horizons)), "TIME": ages.ravel()})
        if name == "forecast" or not isinstance(self.model, ProgressionModel):
            table = self.model.forecast(data, times, level)
        elif name == "risks":
            table = self.model.cumulative_incidence(data, times, level).reset_index()
        else:
            return self.model.personalize(data).reset_index()
        if (timeline := self._timeline(data)).shown_per_time != 1:
            table.insert(2, str(timeline.shown_unit), (table["TIME"] * timeline.shown_per_time).round(9))
        return self.model.marked(data, table)

    def predict(self, visits: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """What MLflow calls."""
        asked: dict[str, Any] = PARAMETERS | (params or {})
        data, horizon = self.read(pd.DataFrame(visits)), (asked["horizon"], asked["unit"] or None)
        durations = self.durations(data, None if horizon == (PARAMETERS["horizon"], None) else [horizon])
        return self.table(asked["table"], data, durations, asked["level"])


def _load_pyfunc(path: str) -> Predictor:
    """The name under which MLflow looks for a loader."""
    return Predictor.load(Path(path))
