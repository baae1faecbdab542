"""Which subjects are held out together, and how a model copes with what the others lack."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.landmarks import follow_up, landmark_risks
from leaspy_lib.models import Model, ProgressionModel
from leaspy_lib.models.planning import plan


def id_hashes(ids: pd.Index) -> np.ndarray:
    """SipHash with a fixed key: the same on every machine, whoever else is in the cohort."""
    return pd.util.hash_array(ids.astype(str).to_numpy(object), categorize=False)


def sample(data: Data, size: int) -> Data:
    """At most `size` subjects, always the same ones."""
    return data if data.n_subjects <= size else data.take(np.sort(np.argpartition(id_hashes(data.ids), size)[:size]))


def columns_for(model: Model, data: Data) -> Data:
    """What `model`, fitted or not, uses of `data`. Settings that do not suit the whole cohort are refused here."""
    if model.outcomes:
        data = model.prepared(data)
    if not isinstance(model, ProgressionModel):
        return replace(data, events=None, covariates=None)
    blueprint, data, _ = plan(model.resolved_settings, model.curve, model.shared_speed, data)
    return data if blueprint.n_events else data.without_events()


class Fold:
    """An unfitted model and two sets of subjects, adjusted so that every held-out subject can be predicted."""

    def __init__(self, model: Model, training: Data, held_out: Data) -> None:
        # The cohort has been screened as a whole, and its extremes are bound to be outside some fold's range.
        self.training, self.held_out, self.notes = training, replace(held_out, provenance=None), list[str]()
        self.settings: dict[str, Any] = dict(model.settings)
        for name in () if training.covariates is None else training.covariates:
            self._adjust_covariate(str(name))
        if training.events is not None:
            self._adjust_events(training.events)
        self.model = type(model)(**self.settings)

    def fit(self, **options: Any) -> Model:
        if not self.training.n_subjects:
            raise InputError("They hold no subject.")
        if not self.model.fit(self.training, **options).converged:
            self.notes.append("The fit did not converge.")
        return self.model

    def _adjust_covariate(self, name: str) -> None:
        assert self.training.covariates is not None and self.held_out.covariates is not None
        known, new = self.training.covariates[name], self.held_out.covariates[name]
        if known.nunique() < 2:
            self._keep_covariates(lambda other, target: other != name)
            self.notes.append(f"The covariate {name!r} does not vary in the other folds, and was left out.")
        elif known.dtype.kind != "f" and not (seen := new.isin(known.unique())).all():
            covariates = self.held_out.covariates.assign(**{name: new.where(seen, known.mode()[0])})
            self.held_out = replace(self.held_out, covariates=covariates)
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

    def risks(self, landmark: float, horizon: float, n_events: int) -> pd.DataFrame:
        """Once the model is fitted: the held-out subjects who are event-free at the landmark, their risks and fate."""
        assert isinstance(self.model, ProgressionModel)
        at_risk = self.held_out.take(follow_up(self.held_out)[0] > landmark)
        risks = np.zeros((at_risk.n_subjects, n_events))
        if at_risk.n_subjects and len(self.causes):
            risks[:, self.causes - 1] = landmark_risks(self.model, at_risk, landmark, [horizon])[:, 0]
        table = pd.DataFrame(risks, at_risk.ids, [f"risk_{event + 1}" for event in range(n_events)])
        return table.assign(**dict(zip(("follow_up", "cause"), follow_up(at_risk), strict=True)))
