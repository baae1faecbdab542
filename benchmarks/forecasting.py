"""Forecast errors, interval coverage, risk scores, and the size of the trial's test.

LEASPY_SHARED=folder python -m benchmarks.forecasting [part ...]
"""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import Rows, clean, main
from benchmarks.real import raw
from benchmarks.truths import KINDS, truth
from leaspy_lib.data import Data
from leaspy_lib.evaluation import cross_validate, validate
from leaspy_lib.evaluation.forecast_scores import forecast_later_visits, losses
from leaspy_lib.models import (
    AutoModel,
    ConstantModel,
    JointModel,
    LMEModel,
    LogisticModel,
    Model,
    ProgressionModel,
)
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.studies import trial_power

SEVEN = ("paquid", "pbc", "aids", "armd", "renal", "prothro", "btheb")
WITH_EVENTS = {
    "pbc": partial(clean, "pbc-events"),
    "paquid": partial(raw, "paquid", event_time_column="agedem", event_column="dem"),
    **{name: partial(raw, name) for name in ("aids", "prothro", "renal")},
}
WINDOWS: dict[str, dict[str, Any]] = {"pbc": {"landmark": 5, "horizon": 8}}  # the others take the default
REAL = {"paquid": (1, 0.1000), "pbc": (2, 0.0694)}  # sources, and the error of Leaspy's forecasts


def error_of_the_mode(model: ProgressionModel, data: Data) -> float:
    """Of the trajectory at the posterior mode, which is Leaspy's forecast. Later events go with the later visits."""
    known = visit_ranks(data) < 2
    later = data.keep_visits(~known)
    estimates = model.estimate(later.to_dataframe(), model.personalize(data.keep_visits(known)))
    return float(np.nanmean(np.abs(estimates.to_numpy() - later.values)))


def forecasts(options: Namespace) -> Rows:
    """Later visits from the first two, on the model's scale: fitted to the whole cohort, and cross-validated."""
    for name, (sources, leaspy) in REAL.items():
        models: dict[str, Model] = {
            "Gaussian": LogisticModel(source_dimension=sources),
            "Student": LogisticModel(source_dimension=sources, obs_models="student"),
            "age at first visit": LogisticModel(source_dimension=sources, covariates=["age_at_first_visit"]),
            "one more source": LogisticModel(source_dimension=sources + 1),
            "one more, Student": LogisticModel(source_dimension=sources + 1, obs_models="student"),
            "last value": ConstantModel(),
            "linear mixed": LMEModel(),
        }
        if name == "pbc":
            models["joint"] = JointModel(source_dimension=sources)
            models["joint, Student"] = JointModel(source_dimension=sources, obs_models="student")
        for label, model in models.items():
            data = clean("pbc-events" if isinstance(model, JointModel) else name)
            whole = losses(forecast_later_visits({label: model.fit(data)}, data, 2))
            held_out = losses(cross_validate(model, data).forecasts.query("method == 'model'"))
            row = {"cohort": name, "model": label, "mae": whole["mae"].mean(), "coverage": whole["coverage"].mean()}
            row["over Leaspy's"] = row["mae"] / leaspy
            row["mae of the mode"] = error_of_the_mode(model, data) if isinstance(model, ProgressionModel) else np.nan
            yield row | held_out[["mae", "crps", "coverage"]].mean().add_prefix("held-out ").to_dict()


def baselines(options: Namespace) -> Rows:
    """The three baselines on every real cohort, cross-validated: the mean absolute error, and coverage."""
    for name in options.names:
        scored = losses(
            cross_validate(ConstantModel(), clean(name), boosting=True).forecasts.query("method != 'model'")
        )
        means = scored.groupby("method", observed=True)[["mae", "coverage"]].mean().stack()
        yield {"cohort": name} | {" ".join(key): value for key, value in means.items()}


def auto(options: Namespace) -> Rows:
    """AutoModel in five folds, by the position of the ID as text."""
    for name in options.names:
        data, scored, converged = clean(name), [], 0
        for fold in range(5):
            held_out = np.arange(data.n_subjects) % 5 == fold
            model = AutoModel().fit(data.take(~held_out))
            scored.append(losses(forecast_later_visits({"auto": model}, data.take(held_out), 2)))
            converged += model.converged
        yield {"cohort": name, "converged": converged, **pd.concat(scored)[["mae", "coverage"]].mean()}


def hazards(options: Namespace) -> Rows:
    """AutoModel on the cohorts with events, cross-validated: its risks, and its forecasts in the outcomes' units."""
    for name in filter(WITH_EVENTS.__contains__, options.names):
        evaluation = cross_validate(AutoModel(), WITH_EVENTS[name](), landmarks=[], **WINDOWS.get(name, {}))
        means = losses(evaluation.forecasts.query("method == 'model'"))[["mae", "coverage"]].mean()
        scores = evaluation.event_scores.iloc[0][["predicted", "observed", "auc", "brier", "brier_null"]]
        yield {"cohort": name, "from": evaluation.landmark, "to": evaluation.horizon, **scores, **means}


def risks(options: Namespace) -> Rows:
    """Death or transplant in pbc-events between 5 and 8 years after entry, cross-validated."""
    robust = {"covariates": ["age_at_first_visit"], "obs_models": "student"}
    on_outcomes = robust | {"covariates": {"tau": ["age_at_first_visit"], "hazard": ["age_at_first_visit"]}}
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "no delayed entry": {"delayed_entry": False},
        "age at first visit": {"covariates": ["age_at_first_visit"]},
        "that, and Student noise": robust,
        **{f"those, and a hazard on {kind}": on_outcomes | {"association": kind} for kind in ("value", "latest")},
    }
    for name, settings in variants.items():
        evaluation = cross_validate(JointModel(**settings), clean("pbc-events"), **WINDOWS["pbc"])
        yield {"joint model": name, **evaluation.event_scores.iloc[0].to_dict()}


def coverage(options: Namespace) -> Rows:
    """Fitted to 200 simulated subjects; 95% intervals for the later visits of 50 new ones, from their first two."""
    for name in KINDS:
        true, shares, converged = truth(name), [], 0
        for seed in range(options.cohorts):
            model = true.clone().fit(true.simulate(200, seed=2 * seed).data, seed=seed, progress_bar=False)
            new = true.simulate(50, seed=2 * seed + 1).data
            shares.append(losses(forecast_later_visits({name: model}, new, 2))["coverage"].mean())
            converged += model.converged
        error = pd.Series(shares).sem()
        yield {
            "model": name,
            "cohorts": options.cohorts,
            "converged": converged,
            "coverage": np.mean(shares),
            "error": error,
        }


def alarms(options: Namespace) -> Rows:
    """Validations on 200 new subjects that find a joint model of 200 degraded, or find its own data in them."""
    true = truth("joint")
    changes = {"nothing": {}, "noise × 1.5": {"noise_std": 0.075}, "later events": {"nu": true.parameters["nu"] * 1.5}}
    rows = []
    for seed in range(options.cohorts):
        data = true.simulate(200, seed=2 * seed).data
        model, reference = JointModel().fit(data, progress_bar=False), cross_validate(JointModel(), data, landmarks=[])
        for name, change in changes.items():
            other = JointModel.from_parameters(true.parameters | change, true.outcomes)
            new = other.simulate(200, seed=2 * seed + 1, visits=true.visit_design).data
            found = validate(model, new, reference=reference, landmarks=[])
            rows.append({"change": name, "degraded": bool(found.degraded), "own data": found.metrics["own_share"] > 0})
    yield from pd.DataFrame(rows).groupby("change", sort=False).mean().reset_index().to_dict("records")


def trials(options: Namespace) -> Rows:
    """Rejections in 10,000 trials of a treatment that does nothing, by subjects per arm, with 10% dropout."""
    for name in KINDS:
        table = trial_power(truth(name), slowing=0, sample_sizes=(25, 100, 400), dropout=0.1, trials=10_000)
        yield {"model": name} | {f"{row.enrolment} {row.per_arm}": row.power for row in table.itertuples()}


if __name__ == "__main__":
    main(__doc__, [forecasts, baselines, auto, hazards, risks, coverage, alarms, trials], cohorts=200, names=[*SEVEN])
