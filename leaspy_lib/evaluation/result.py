"""What an evaluation returns, and how its tables follow from the predictions."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from leaspy_lib.data.signature import Overlap
from leaspy_lib.evaluation import forecast_scores as scores
from leaspy_lib.evaluation.forecast_scores import MODEL
from leaspy_lib.evaluation.landmarks import ANY_EVENT, score_landmark
from leaspy_lib.models.landmarks import Window

RISK_METRICS = {name: name for name in ("auc", "auc_lower", "auc_upper", "brier", "brier_null")} | {
    "predicted": "predicted_risk",
    "observed": "observed_risk",
}


@dataclass(eq=False, repr=False)
class Evaluation:
    """What a model predicted for held-out subjects, and how well. A table is empty where it does not apply."""

    headline: ClassVar[str] = "scaled_crps"  # lower is better; comparable on the same data, folds, visits and `basis`

    folds: int
    known_visits: int
    landmark: float | None = None
    horizon: float | None = None
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)  # finite ones only
    overall: pd.DataFrame = field(default_factory=pd.DataFrame)  # in units of each outcome's standard deviation
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)  # model minus baseline, in those units
    errors: pd.DataFrame = field(default_factory=pd.DataFrame)  # by outcome, in own units or their logarithm
    errors_by_horizon: pd.DataFrame = field(default_factory=pd.DataFrame)
    differences_by_outcome: pd.DataFrame = field(default_factory=pd.DataFrame)
    event_scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # from `landmark` to `horizon`
    calibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    forecasts: pd.DataFrame = field(default_factory=pd.DataFrame)  # about individual subjects
    risks: pd.DataFrame = field(default_factory=pd.DataFrame)  # about individual subjects
    event_scores_by_landmark: pd.DataFrame = field(default_factory=pd.DataFrame)
    calibration_by_landmark: pd.DataFrame = field(default_factory=pd.DataFrame)
    log_outcomes: list[str] = field(default_factory=list)  # those whose errors are of the natural logarithm
    sample_size: int | None = None  # the subjects among whom forecasts were scored, if not all
    # Only `validate` fills these.
    cohort_differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    overlap: Overlap | None = None  # with the training cohort; None if the model does not know it
    degraded: list[str] = field(default_factory=list)  # each sign of it, in words

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={value:.3g}' for name, value in self.metrics.items())})"

    @property
    def basis(self) -> dict[str, Any]:
        """What else two headlines must share to be compared. It is empty if all were scored, and in own units."""
        return {name: value for name in ("log_outcomes", "sample_size") if (value := getattr(self, name))}

    def tables(self) -> dict[str, pd.DataFrame]:
        """The aggregate tables by name. They name no subject."""
        frames = {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)}
        return {name: table for name, table in frames.items() if len(table) and name not in ("forecasts", "risks")}

    def add_forecasts(self, forecasts: pd.DataFrame, spreads: np.ndarray) -> None:
        """Score them. `spreads` are the outcomes' standard deviations, on the scale on which they are scored."""
        self.forecasts = forecasts
        own = scores.losses(forecasts.assign(ID=pd.factorize(forecasts["ID"])[0]))
        scaled = scores.in_units(own, spreads)
        self.overall, self.differences = scores.mean_losses(scaled, []), scores.paired_differences(scaled)
        self.errors = scores.mean_losses(own, ["outcome"])
        by_horizon = own.assign(ahead=scores.horizon_groups(own["horizon"]))
        self.errors_by_horizon = scores.mean_losses(by_horizon, ["outcome", "ahead"])
        by_outcome = {name: scores.paired_differences(rows) for name, rows in own.groupby("outcome", observed=True)}
        self.differences_by_outcome = pd.concat(by_outcome, names=["outcome"])
        for method, row in self.overall.iterrows():
            prefix = "" if method == MODEL else f"{method}_"
            self._record(prefix, {"scaled_crps": row.crps, "scaled_mae": row.mae, "coverage": row.coverage})
        ours = own.loc[own["method"] == MODEL, ["coverage", "ID"]].to_numpy(int)
        _, lower, upper = np.clip(scores.clustered_mean(*ours.T), 0, 1)
        self._record("", {"coverage_lower": lower, "coverage_upper": upper, "n_forecasts": len(ours)})

    def add_risks(self, risks: dict[Window, pd.DataFrame]) -> None:
        """Score those of each window. The first is the main one."""
        scored = {window: score_landmark(table, window.horizon) for window, table in risks.items()}
        self.event_scores_by_landmark, self.calibration_by_landmark = (
            pd.concat({window: scored[window][at] for window in sorted(scored)}, names=[*Window._fields])
            for at in (0, 1)
        )
        main = next(iter(risks))
        self.risks, (self.landmark, self.horizon) = risks[main], main
        self.event_scores, self.calibration = scored[main]
        self._record("", main._asdict() | {"at_risk": len(self.risks)})
        for event, row in self.event_scores.iterrows():
            prefix = "" if event == ANY_EVENT else f"event_{event}_"
            self._record(prefix, {metric: row[column] for column, metric in RISK_METRICS.items()})

    def _record(self, prefix: str, values: dict[Any, Any]) -> None:
        self.metrics |= {prefix + name: float(value) for name, value in values.items() if np.isfinite(value)}
