"""What progression models and baselines share: settings, the forecast table, and the saved file."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Outcome, Scope, Timeline
from leaspy_lib.data.problems import refuse
from leaspy_lib.errors import InputError, unknown
from leaspy_lib.files import replacing
from leaspy_lib.models.times import Times, as_table, positions_in

FORMAT, FORMAT_VERSION = "leaspy-flow", 2
KINDS: dict[str, type["Model"]] = {}


def interval_probabilities(level: float) -> list[float]:
    """The median, then the two ends of a central interval."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return [0.5, (1 - level) / 2, (1 + level) / 2]


class Model(ABC):
    """A model that is fitted to a cohort and forecasts in the outcomes' own units."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.outcomes: dict[str, Outcome] = {}
        self.scope: Scope | None = None  # None if it was given or imported, or its file does not say
        self.converged = False
        self.verdict = "Not fitted."
        self.notes: list[str] = []

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.settings.items() if value is not None)
        return f"{type(self).__name__}({given})"

    @property
    def covariate_columns(self) -> list[str]:
        """The covariates that new data must have."""
        return []

    @property
    def visit_covariate_columns(self) -> list[str]:
        """The covariates that new data must have at every visit."""
        return []

    @property
    def timeline(self) -> Timeline:
        """What time means to the model, and the unit of its training table."""
        return self.scope.timeline if self.scope else Timeline()

    @property
    def event_names(self) -> dict[int, str]:
        """The names of those causes that have one."""
        return dict(self.scope.event_names) if self.scope else {}

    def clone(self) -> Self:
        """An unfitted model with the same settings."""
        return type(self)(**self.settings)

    @abstractmethod
    def fit(self, data: Data, algorithm: str = "mcmc_saem", **settings: Any) -> Self:
        """Fit in place."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Estimates on the model's scale, with standard errors and 95% intervals where there are any."""

    def meanings(self) -> pd.Series:
        """What each row of the summary is, in words."""
        return pd.Series("", self.summary().index)

    @abstractmethod
    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        """Quantiles of a future measurement in own units, shaped (rows of `times`, outcomes, probabilities)."""

    def forecast(self, data: Data, times: Times, level: float = 0.95) -> pd.DataFrame:
        """The median and central interval of future measurements, given each subject's visits in `data`."""
        table = as_table(times)
        quantiles = self.forecast_quantiles(data, table, interval_probabilities(level))
        return self._forecast_table(self.marked(data, table), quantiles)

    def marked(self, data: Data, table: pd.DataFrame) -> pd.DataFrame:
        """A table of ID and TIME, with a column `extrapolated` if any row is beyond the follow-up that was seen."""
        if self.scope is None:
            return table
        beyond = self.scope.is_beyond(data.first_times[positions_in(data.ids, table)], table["TIME"].to_numpy())
        return table.assign(extrapolated=beyond) if beyond.any() else table

    def prepared(self, data: Data) -> Data:
        """The model's columns of `data`, matched by name. Subjects whose values it cannot believe are refused."""
        self._require_fitted()
        if not isinstance(data, Data):
            raise InputError(f"Expected a Data, not a {type(data).__name__}: use Data.from_dataframe or Data.read.")
        data = data.select(self.outcomes, self.covariate_columns, self.visit_covariate_columns)
        if data.provenance is not None:
            n_events = getattr(self, "n_events", 0)
            used = data if n_events or data.events is None else data.without_events()
            refuse("These data do not suit the model", used.doubts or (self.scope.problems(used) if self.scope else []))
        return data

    def save(self, path: str | Path) -> None:
        """Write the model as versioned JSON. It holds nothing about any one subject."""
        self._require_fitted()
        document = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "settings": self.settings,
            "outcomes": {name: asdict(outcome) for name, outcome in self.outcomes.items()},
            "scope": self.scope and asdict(self.scope),
            "converged": self.converged,
            "verdict": self.verdict,
            "notes": self.notes,
            "state": self._state(),
        }
        with replacing(Path(path)) as temporary:
            temporary.write_text(json.dumps(document, allow_nan=False), encoding="utf-8")

    def restore(self, document: dict[str, Any]) -> Self:
        """Undo `save`, on a model of the document's kind and settings."""
        self.outcomes = {name: Outcome(**fields) for name, fields in document["outcomes"].items()}
        self._restore(document["state"])
        self._require_fitted()
        self.scope = Scope.from_json(document["scope"]) if document.get("scope") else None
        self.converged, self.verdict = document["converged"] is True, str(document["verdict"])
        self.notes = [str(note) for note in document["notes"]]
        return self

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """What the fit found, as JSON values."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """Undo `_state`, once `outcomes` is set. A KeyError, TypeError or ValueError marks the file as damaged."""

    def _remember(self, data: Data) -> None:
        """Keep what the model must know of the cohort that it was fitted on. Every fit ends with this."""
        self.outcomes = dict(data.outcomes)
        self.scope = Scope.of(data)

    def _require_fitted(self) -> None:
        if not self.outcomes:
            raise InputError("This model is not fitted yet: call fit(data) first.")

    def _forecast_table(self, table: pd.DataFrame, quantiles: np.ndarray) -> pd.DataFrame:
        rows = table.take(np.repeat(np.arange(len(table)), len(self.outcomes))).reset_index(drop=True)
        estimate, lower, upper = quantiles.reshape(-1, 3).T
        names = pd.Index(list(self.outcomes)).take(np.tile(np.arange(len(self.outcomes)), len(table)))
        answers = rows[["ID", "TIME"]].assign(outcome=names, estimate=estimate, lower=lower, upper=upper)
        return answers.join(rows.drop(columns=["ID", "TIME"])) if rows.shape[1] > 2 else answers


def build_model(kind: str, **settings: Any) -> Model:
    """An unfitted model, by the name that configurations and saved files use."""
    if kind not in KINDS:
        raise unknown("kind of model", kind, KINDS)
    return KINDS[kind](**settings)
