"""Which subjects are held out together, and how a model copes with what the others lack."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.data.signature import id_hashes
from leaspy_lib.errors import InputError
from leaspy_lib.models import Model, ProgressionModel
from leaspy_lib.models.landmarks import Window, follow_up, landmark_risks


def sample(data: Data, size: int) -> Data:
    """At most `size` subjects, always the same ones."""
    return data if data.n_subjects <= size else data.take(np.sort(np.argpartition(id_hashes(data.ids), size)[:size]))


def columns_for(model: Model, data: Data) -> Data:
    """What `model`, fitted or not, uses of `data`. Settings that do not suit the whole cohort are refused here."""
    if model.outcomes:
        data = model.prepared(data)
    if not isinstance(model, ProgressionModel):
        return replace(data, events=None, covariates=None)
    return model.training_data(data)


class Contender(NamedTuple):
    """A fitted model, and the subjects that it is to predict."""

    model: Model
    held_out: Data
    causes: np.ndarray  # the cohort's number for each of the model's events
    notes: list[str]

    def risks(self, window: Window, n_events: int) -> pd.DataFrame:
        """The subjects who are event-free at the landmark, their risks and their fate."""
        assert isinstance(self.model, ProgressionModel)
        at_risk = self.held_out.take(follow_up(self.held_out)[0] > window.landmark)
        risks = np.zeros((at_risk.n_subjects, n_events))
        if at_risk.n_subjects and len(self.causes):
            risks[:, self.causes - 1] = landmark_risks(self.model, at_risk, window.landmark, [window.horizon])[:, 0]
        table = pd.DataFrame(risks, at_risk.ids, [f"risk_{event + 1}" for event in range(n_events)])
        return table.assign(**dict(zip(("follow_up", "cause"), follow_up(at_risk), strict=True)))


class Fold:
    """An unfitted model and two sets of subjects, adjusted so that every held-out subject can be predicted."""

    def __init__(self, model: Model, training: Data, held_out: Data) -> None:
        self.training, self.held_out, self.notes = training, held_out, list[str]()
        self.causes = np.zeros(0, int)
        self.settings: dict[str, Any] = dict(model.settings)
        for kind in ("covariates", "visit_covariates"):
            for name in () if (frame := getattr(training, kind)) is None else frame:
                self._adjust_covariate(kind, str(name))
        if training.events is not None:
            self._adjust_events(training.events)
        self.model = type(model)(**self.settings)

    def fit(self, **options: Any) -> Contender:
        if not self.training.n_subjects:
            raise InputError("They hold no subject.")
        if not self.model.fit(self.training, **options).converged:
            self.notes.append("The fit did not converge.")
        return Contender(self.model, self.held_out, self.causes, self.notes)

    def _adjust_covariate(self, kind: str, name: str) -> None:
        known, new = (getattr(data, kind)[name] for data in (self.training, self.held_out))
        if known.nunique() < 2:
            self._keep_covariates(lambda other, target: other != name)
            self.notes.append(f"The covariate {name!r} does not vary in the other folds, and was left out.")
        elif known.dtype.kind != "f" and not (seen := new.isin(known.unique())).all():
            covariates = getattr(self.held_out, kind).assign(**{name: new.where(seen, known.mode()[0])})
            self.held_out = replace(self.held_out, **{kind: covariates})
            self.notes.append(f"A category of {name!r} occurs in no other fold, and was predicted as the commonest.")

    def _adjust_events(self, events: pd.DataFrame) -> None:
        """Number from 1 the causes that are seen while at risk."""
        times, causes = follow_up(self.training)
        at_risk = (times > 0) | (not self.settings["delayed_entry"])
        self.causes = np.unique(causes[at_risk & (causes > 0)])
        codes = pd.Index(self.causes).get_indexer(pd.Index(causes)) + 1
        self.training = replace(self.training, events=events.assign(EVENT_BOOL=codes))
        self.settings["nb_events"] = len(self.causes)
        if not len(self.causes):
            self._keep_covariates(lambda name, target: target != "hazard")
            self.settings |= dict.fromkeys(("association", "baseline_hazard", "hazard_time"))
        for cause in np.setdiff1d(follow_up(self.held_out)[1], [0, *self.causes]):
            self.notes.append(f"Event {cause} is not seen in the other folds, so its predicted risk is 0.")

    def _keep_covariates(self, keep: Callable[[str, str | None], bool]) -> None:
        listed = self.settings["covariates"] or []
        if isinstance(listed, dict):
            self.settings["covariates"] = {
                target: [name for name in names if keep(name, target)] for target, names in listed.items()
            }
        else:
            self.settings["covariates"] = [name for name in listed if keep(name, None)]
