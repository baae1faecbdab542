"""A saved model that answers about new patients. The command and MLflow's pyfunc flavour both use this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib import load
from leaspy_lib.data import Data, Timeline
from leaspy_lib.data.names import matches
from leaspy_lib.data.reader.inheritance import inherited
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.base import Model

from .experiment.record import MODEL, RECORD, Record, digest

PARAMETERS = {"horizon": 1.0, "unit": "", "level": 0.95, "table": "forecast"}  # of the served model, with defaults


@dataclass
class Predictor:
    model: Model
    trained_on: dict[str, Any]  # the reader's settings for the training file
    digest: str = ""  # of the model's file
    is_withheld: bool = False  # as in the record of its run

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a model file, or a run's folder. The record beside the file says how the training file was read."""
        file = path / MODEL if path.is_dir() else path
        model, content = load(file), digest(file.read_bytes().hex())
        if file.name != MODEL or not (file.parent / RECORD).exists():
            return cls(model, {}, content)
        try:
            record = Record.read(file.parent)
        except InputError as error:
            raise InputError(
                f"{error} It should give the columns, units and missing codes that the model was trained with. "
                "Restore it, or move it away and give those as data.* settings."
            ) from None
        return cls(model, record.config.data.layout(), content, record.is_withheld)

    @property
    def needs(self) -> list[str]:
        """The columns that new visits must have, besides their outcomes."""
        return [*self.model.covariate_columns, *self.model.visit_covariate_columns]

    @property
    def answers(self) -> list[str]:
        answers = [f"forecasts of {name}" for name in self.model.outcomes]
        if isinstance(self.model, ProgressionModel):
            risks = [f"risks of event {cause + 1}" for cause in range(self.model.n_events)]
            answers += ["individual parameters", *risks, *["clusters"] * (self.model.n_clusters > 1)]
            answers += ["disease ages"] * ("stage" in self.table_names)
        return answers

    def shortfall(self, other: Self) -> str | None:
        """What those who ask `other` today would lose by asking this model."""
        if lost := [answer for answer in other.answers if answer not in self.answers]:
            return f"this model gives no {', '.join(lost)}"
        if needed := [name for name in self.needs if not matches(name, other.needs)]:
            return f"this model also needs {', '.join(needed)} of each patient"
        if {self.model.timeline.origin, other.model.timeline.origin} == {"birth", "entry"}:
            return "one model takes ages, and the other times since entry"
        return None

    @property
    def table_names(self) -> list[str]:
        if not isinstance(self.model, ProgressionModel):
            return ["forecast"]
        optional = {"stage": self.model.blueprint.curve, "risks": self.model.n_events}
        return ["forecast", "individual_parameters", *(name for name, applies in optional.items() if applies)]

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
        elif name == "stage":
            return self.model.stage(data, level).reset_index()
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
    _explain_refusals()
    return Predictor.load(Path(path))


@cache
def _explain_refusals() -> None:
    """MLflow drops a misspelt parameter before a model sees it, and offers no hook: `horizn=5` would forecast 1.

    Its server also hides the message of every error but its own.
    """
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
    from mlflow.pyfunc import PyFuncModel

    class BadRequest(MlflowException, InputError): ...

    predict = PyFuncModel.predict

    @wraps(predict)
    def strict(self: PyFuncModel, data: Any, params: dict[str, Any] | None = None) -> Any:
        if self.loader_module != __name__:
            return predict(self, data, params)
        known = [each.name for each in self.metadata.get_params_schema().params]
        try:
            if isinstance(params, dict) and (misspelt := [name for name in params if name not in known]):
                raise unknown("parameter", misspelt[0], known)
            return predict(self, data, params)
        except InputError as error:
            raise BadRequest(str(error), INVALID_PARAMETER_VALUE) from None

    PyFuncModel.predict = strict  # type: ignore[method-assign]
