"""Cross-validation by subject."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import forecast_scores as scores
from leaspy_lib.evaluation import landmarks
from leaspy_lib.evaluation.folds import Fold, columns_for, id_hashes
from leaspy_lib.evaluation.forecast_scores import MODEL
from leaspy_lib.models import ConstantModel, LMEModel, Model
from leaspy_lib.models.settings import FitSettings, choose_device, whole_number

BASELINES: dict[str, type[Model]] = {"last_value": ConstantModel, "lme": LMEModel}
MAX_SCORED = 10_000  # subjects in each fold: more would fill the memory and change no figure


@dataclass(eq=False, repr=False)
class Evaluation:
    """What a model predicted for held-out subjects, and how well. A table is empty where it does not apply."""

    headline: ClassVar[str] = "scaled_crps"  # lower is better; comparable on the same data, folds and known visits

    folds: int
    known_visits: int
    landmark: float | None = None
    horizon: float | None = None
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)  # finite ones only
    overall: pd.DataFrame = field(default_factory=pd.DataFrame)  # in units of each outcome's standard deviation
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)  # model minus baseline, in those units
    errors: pd.DataFrame = field(default_factory=pd.DataFrame)  # by outcome, in own units
    errors_by_horizon: pd.DataFrame = field(default_factory=pd.DataFrame)
    differences_by_outcome: pd.DataFrame = field(default_factory=pd.DataFrame)
    event_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    calibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    forecasts: pd.DataFrame = field(default_factory=pd.DataFrame)  # about individual subjects
    risks: pd.DataFrame = field(default_factory=pd.DataFrame)  # about individual subjects

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={value:.3g}' for name, value in self.metrics.items())})"

    def tables(self) -> dict[str, pd.DataFrame]:
        """The aggregate tables by name. They name no subject."""
        frames = {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)}
        return {name: table for name, table in frames.items() if len(table) and name not in ("forecasts", "risks")}

    def _add_forecasts(self, forecasts: pd.DataFrame, spreads: np.ndarray) -> None:
        own, scaled = scores.losses(forecasts), scores.losses(forecasts, spreads)
        self.forecasts = forecasts
        self.overall, self.differences = scores.mean_losses(scaled, []), scores.paired_differences(scaled)
        self.errors = scores.mean_losses(own, ["outcome"])
        by_horizon = own.assign(ahead=scores.horizon_groups(own["horizon"]))
        self.errors_by_horizon = scores.mean_losses(by_horizon, ["outcome", "ahead"])
        by_outcome = {name: scores.paired_differences(rows) for name, rows in own.groupby("outcome", observed=True)}
        self.differences_by_outcome = pd.concat(by_outcome, names=["outcome"])
        for method, row in self.overall.iterrows():
            prefix = "" if method == MODEL else f"{method}_"
            self._record(prefix, {"scaled_crps": row.crps, "scaled_mae": row.mae, "coverage": row.coverage})
        self._record("", {"n_forecasts": self.overall["n"][MODEL]})

    def _add_risks(self, risks: pd.DataFrame, landmark: float, horizon: float) -> None:
        self.risks, self.landmark, self.horizon = risks, landmark, horizon
        self.event_scores, self.calibration = landmarks.score_landmark(risks, horizon)
        self._record("", {"landmark": landmark, "horizon": horizon, "at_risk": len(risks)})
        for event, row in self.event_scores.iterrows():
            prefix = "" if event == landmarks.ANY_EVENT else f"event_{event}_"
            self._record(prefix, row[["auc", "auc_lower", "auc_upper", "brier", "brier_null"]].to_dict())

    def _record(self, prefix: str, values: dict[Any, Any]) -> None:
        self.metrics |= {prefix + name: float(value) for name, value in values.items() if np.isfinite(value)}


def cross_validate(
    model: Model,
    data: Data,
    folds: int = 5,
    seed: int = 0,
    device: str = "cpu",
    known_visits: int = 2,
    landmark: float | None = None,
    horizon: float | None = None,
    **fit_options: Any,
) -> Evaluation:
    """Fit `model`'s settings and both baselines afresh without each fold, and score what they predict for it.

    Later visits are forecast from the first `known_visits`. With events, the risk by `horizon` is predicted for those
    still free of them at `landmark`; both are times since the first visit. A subject's fold depends on its ID alone.
    """
    folds, known_visits = whole_number("folds", folds, 2, 1000), whole_number("known_visits", known_visits, 1, 10**6)
    if leaky := fit_options.keys() & {"start", "checkpoint"}:
        raise InputError(f"Leave out `{min(leaky)}`: it would carry held-out subjects into a fold's fit.")
    fit_options |= {"seed": seed, "device": device, "progress_bar": False}
    choose_device(FitSettings.of("mcmc_saem", fit_options).device)  # bad options must not pass for a bad fold
    data = columns_for(model, data)
    evaluation = Evaluation(folds, int(np.clip(data.visit_counts.max() - 1, 1, known_visits)))
    notes = evaluation.notes
    if evaluation.known_visits < known_visits:
        notes.append(f"Nobody has over {known_visits} visits, so forecasts start from {evaluation.known_visits}.")
    window = None if data.events is None else landmarks.choose_window(data, landmark, horizon)

    hashes = id_hashes(data.ids)
    fold_of = (hashes % folds).astype(int)
    scored = pd.Series(hashes).groupby(fold_of).rank(method="first").to_numpy() <= MAX_SCORED
    if not scored.all():
        notes.append(f"Every subject took part in the fits; {scored.sum():,}, chosen by their IDs, were scored.")
    forecasts, risks, complete, fold_notes = [], [], True, defaultdict(list)
    for number in np.unique(fold_of).tolist():
        fold = Fold(model, data.take(fold_of != number), data.take((fold_of == number) & scored))
        try:
            fitted = {MODEL: fold.fit(**fit_options)} | {
                name: kind().fit(fold.training) for name, kind in BASELINES.items()
            }
        except InputError as error:
            complete = False
            fold_notes[f"Left out, because the other folds cannot be fitted. {error}"].append(number)
            continue
        for note in fold.notes:
            fold_notes[note].append(number)
        if fold.held_out.visit_counts.max() > evaluation.known_visits:
            later = scores.forecast_later_visits(fitted, fold.held_out, evaluation.known_visits)
            forecasts.append(later.assign(fold=number))
        if window:
            risks.append(fold.risks(*window, landmarks.follow_up(data)[1].max()).assign(fold=number))

    notes += [f"Fold{'s' * (len(at) > 1)} {', '.join(map(str, at))}: {note}" for note, at in fold_notes.items()]
    if forecasts:
        evaluation._add_forecasts(pd.concat(forecasts, ignore_index=True), np.nanstd(data.values, 0))
    if window and sum(map(len, risks)):
        evaluation._add_risks(pd.concat(risks).sort_index(), *window)
    if data.events is not None and "auc" not in evaluation.metrics:
        notes.append("Risks have no AUC: it takes subjects with and without an event between landmark and horizon.")
    if not complete:
        evaluation.metrics.pop(Evaluation.headline, None)
        notes.append("With folds left out, the scores cannot be compared with those of other runs.")
    return evaluation
