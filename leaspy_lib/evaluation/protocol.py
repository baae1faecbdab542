"""What cross-validation and validation share: who is predicted from what, and beside which baselines."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.data.portrait import FEWEST_DESCRIBED
from leaspy_lib.data.signature import id_hashes
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.folds import Contender, sample
from leaspy_lib.evaluation.forecast_scores import MODEL, Forecaster, forecast_later_visits, spreads
from leaspy_lib.evaluation.result import Evaluation
from leaspy_lib.models import ConstantModel, LMEModel
from leaspy_lib.models.landmarks import Window, choose_windows
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.models.settings import whole_number
from leaspy_lib.workers import begin

BASELINES = {"last_value": ConstantModel, "lme": LMEModel}
BOOSTING = "boosting"
SAMPLE_SIZE = 10_000
BASELINE_SAMPLE = 2000  # ample for six parameters an outcome
SCARCE, MOST_GROWTH = 0.05, 10  # what a smaller share of the subjects have makes a sample grow, up to this many times
SUBJECTS_PER_COVARIATE = 200

Enter = Callable[[Data, Data], Contender]  # from the training and the held-out subjects of a fold
Unfinished = Callable[[], Evaluation]  # other processes work on its folds until it is called


class Predictions(NamedTuple):
    """Of one fold."""

    forecasts: pd.DataFrame | None
    risks: dict[Window, pd.DataFrame]
    notes: list[str]
    refused: dict[str, str]  # by baseline, why it could not be fitted


@dataclass
class Protocol:
    """The settings of `cross_validate` that say how predictions are tested."""

    folds: int
    known_visits: int
    landmark: float | None
    horizon: float | None
    landmarks: Sequence[float] | None
    boosting: bool
    sample_size: int | None
    seed: int

    def __post_init__(self) -> None:
        self.folds = whole_number("folds", self.folds, 2, 1000)
        self.known_visits = whole_number("known_visits", self.known_visits, 1, 10**6)
        self.seed = whole_number("seed", self.seed or 0, 0, 2**63 - 1)
        if self.sample_size is not None:
            self.sample_size = whole_number("sample_size", self.sample_size, 10, 10**9)
        if self.boosting not in (True, False):
            raise InputError(f"boosting must be true or false, not {self.boosting!r}.")

    def begin(self, enter: Enter, data: Data, n_events: int, device: object, progress_bar: bool) -> Unfinished:
        """Start to score a contender in each fold of `data`, which has just its columns."""
        evaluation = Evaluation(self.folds, int(np.clip(data.visit_counts.max() - 1, 1, self.known_visits)))
        evaluation.log_outcomes = [name for name, outcome in data.outcomes.items() if outcome.log]
        notes, known = evaluation.notes, evaluation.known_visits
        if known < self.known_visits:
            notes.append(f"Nobody has over {self.known_visits} visits, so forecasts start from {known}.")
        windows = [] if data.events is None else choose_windows(data, self.landmark, self.horizon, self.landmarks)

        growth = _growth(_forecast_counts(data, known), data.n_subjects)
        used, forecast = self._samples(data, growth)
        if forecast.n_subjects < data.n_subjects:
            evaluation.sample_size = forecast.n_subjects
            among = f", and forecasts on {forecast.n_subjects:,}" if forecast.n_subjects < used.n_subjects else ""
            notes.append(
                f"The evaluation rests on {used.n_subjects:,} of the {data.n_subjects:,} subjects{among}, chosen by "
                "their IDs. Raise `sample_size` for narrower intervals."
            )
        folds = _Folds(
            enter,
            used,
            (id_hashes(used.ids) % self.folds).astype(int),
            used.ids.isin(forecast.ids) & (used.visit_counts > known),
            known,
            windows,
            n_events,
            self._baselines(round(BASELINE_SAMPLE * growth)),
        )
        numbers = np.unique(folds.fold_of).tolist()
        outcomes = begin(folds.predict, numbers, "folds" if progress_bar else None, device)
        return lambda: _gather(evaluation, dict(zip(numbers, outcomes(), strict=True)), data)

    def _samples(self, data: Data, growth: float) -> tuple[Data, Data]:
        """Who takes part, and who among them is forecast. Only the first depends on the model, by its columns."""
        if self.sample_size is None:
            return data, data
        events = np.bincount([0] if data.events is None else data.events["EVENT_BOOL"])[1:]
        n_covariates = sum(frame.shape[1] for frame in (data.covariates, data.visit_covariates) if frame is not None)
        size = round(self.sample_size * max(growth, _growth(events, data.n_subjects)))
        used = sample(data, max(size, SUBJECTS_PER_COVARIATE * n_covariates))
        return used, sample(used, round(self.sample_size * growth))

    def _baselines(self, size: int) -> dict[str, Callable[[Data], Forecaster]]:
        def fitted(kind: Any, training: Data) -> Forecaster:
            return kind().fit(sample(training, size))

        baselines: dict[str, Callable] = {name: partial(fitted, kind) for name, kind in BASELINES.items()}
        if self.boosting:
            from leaspy_lib.evaluation.boosting import Boosting  # scikit-learn is slow to import

            baselines[BOOSTING] = partial(Boosting, seed=self.seed)
        return baselines


@dataclass(frozen=True)
class _Folds:
    """All that a worker needs to predict any fold."""

    enter: Enter
    data: Data
    fold_of: np.ndarray
    is_forecast: np.ndarray
    known_visits: int
    windows: list[Window]
    n_events: int
    baselines: dict[str, Callable[[Data], Forecaster]]

    def predict(self, number: int) -> Predictions:
        # The cohort has been screened as a whole, and its extremes are bound to be outside some fold's range.
        held_out = replace(self.data.take(self.fold_of == number), provenance=None)
        training = self.data.take(self.fold_of != number)
        contender, forecasts, refused = self.enter(training, held_out), None, {}
        if (wanted := self.is_forecast[self.fold_of == number]).any():
            methods: dict[str, Forecaster] = {MODEL: contender.model}
            for name, fit in self.baselines.items():
                try:
                    methods[name] = fit(_unless_empty(training))
                except InputError as error:
                    refused[name] = str(error)
            later = forecast_later_visits(methods, contender.held_out.take(wanted), self.known_visits)
            forecasts = later.assign(fold=number)
        risks = {window: contender.risks(window, self.n_events).assign(fold=number) for window in self.windows}
        return Predictions(forecasts, risks, contender.notes, refused)


def _gather(evaluation: Evaluation, outcomes: dict[int, Predictions | InputError], data: Data) -> Evaluation:
    done = [outcome for outcome in outcomes.values() if isinstance(outcome, Predictions)]
    notes = evaluation.notes
    notes += _fold_notes(outcomes)
    refused = {name: reason for each in done for name, reason in each.refused.items()}
    notes += [f"The baseline {name} is left out, as a fold's fit was refused. {why}" for name, why in refused.items()]
    if tables := [each.forecasts for each in done if each.forecasts is not None]:
        methods = [name for name in tables[0]["method"].cat.categories if name not in refused]
        kept = (table[table["method"].isin(methods)] for table in tables)
        alike = [table.assign(method=table["method"].cat.set_categories(methods)) for table in kept]
        evaluation.add_forecasts(pd.concat(alike, ignore_index=True), spreads(data))
        if evaluation.log_outcomes:
            notes.append(f"Errors of {', '.join(evaluation.log_outcomes)} are those of the natural logarithm.")

    windows = list(done[0].risks) if done else []
    risks = {window: pd.concat([each.risks[window] for each in done]).sort_index() for window in windows}
    for window in windows[1:]:
        if len(risks[window]) < FEWEST_DESCRIBED:
            notes.append(
                f"The landmark {window.landmark:g} is left out: under {FEWEST_DESCRIBED} subjects are at risk."
            )
            del risks[window]
    if windows and len(risks[windows[0]]):
        evaluation.add_risks(risks)
        if data.events is not None and "EVENT_AFTER" in data.events and data.events["EVENT_AFTER"].notna().any():
            notes.append("In the scores of risks, an event that lies between two visits counts from the second.")
    if data.events is not None and "auc" not in evaluation.metrics:
        notes.append("Risks have no AUC: it takes subjects with and without an event between landmark and horizon.")
    if len(done) < len(outcomes):
        evaluation.metrics.pop(Evaluation.headline, None)
        notes.append("With folds left out, the scores cannot be compared with those of other runs.")
    return evaluation


def _fold_notes(outcomes: dict[int, Predictions | InputError]) -> list[str]:
    folds_by_note = defaultdict(list)
    for number, outcome in outcomes.items():
        if isinstance(outcome, InputError):
            folds_by_note[f"Left out, because the other folds cannot be fitted. {outcome}"].append(number)
        else:
            for note in outcome.notes:
                folds_by_note[note].append(number)
    return [f"Fold{'s' * (len(at) > 1)} {', '.join(map(str, at))}: {note}" for note, at in folds_by_note.items()]


def _unless_empty(training: Data) -> Data:
    if not training.n_subjects:
        raise InputError("The other folds hold no subject.")
    return training


def _forecast_counts(data: Data, known_visits: int) -> np.ndarray:
    """By outcome, the subjects who have a value to forecast."""
    later = ~np.isnan(data.values) & (visit_ranks(data) >= known_visits)[:, None]
    return np.logical_or.reduceat(later, data.starts[:-1]).sum(0)


def _growth(counts: np.ndarray, n_subjects: int) -> float:
    """How much larger a sample must be to hold enough of the scarcest thing that some subjects have."""
    return float(np.clip(SCARCE * n_subjects / counts[counts > 0].min(initial=n_subjects), 1, MOST_GROWTH))
