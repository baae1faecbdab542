"""Forecast errors, interval coverage, risk scores, the size of the trial's test, and the cost of evaluation.

    LEASPY_SHARED=folder python benchmarks/forecasting.py [--cohorts 200] [part ...]

The parts `forecasts` and `risks` read LEASPY_SHARED/cohorts/clean, and are skipped without it.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import torch
from truths import truth

from leaspy_lib.data import Data
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.evaluation.forecast_scores import forecast_later_visits, losses, visit_ranks
from leaspy_lib.models import (
    ConstantModel,
    JointModel,
    LMEModel,
    LogisticModel,
    Model,
    ProgressionModel,
)
from leaspy_lib.report import write_report
from leaspy_lib.studies import trial_power

Rows = Iterator[dict[str, Any]]
REAL = {"paquid": (1, 0.1000), "pbc": (2, 0.0694)}  # sources, and the error of Leaspy's forecasts
KINDS = ("logistic", "linear", "shared speed", "student", "covariates", "joint", "mixture", "ordinal")


def clean(name: str) -> Data:
    return Data.read(Path(os.environ["LEASPY_SHARED"], "cohorts", "clean", f"{name}.csv"))


def error_of_the_mode(model: ProgressionModel, data: Data) -> float:
    """Of the trajectory at the posterior mode, which is Leaspy's forecast."""
    known = visit_ranks(data) < 2
    later = data.keep_visits(~known)
    estimates = model.estimate(later.to_dataframe(), model.personalize(data.keep_visits(known)))
    return float(np.nanmean(np.abs(estimates.to_numpy() - later.values)))


def forecasts(cohorts: int) -> Rows:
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
        for label, model in models.items():
            data = clean("pbc-events" if label == "joint" else name)
            whole = losses(forecast_later_visits({label: model.fit(data)}, data, 2))
            held_out = losses(cross_validate(model, data).forecasts.query("method == 'model'"))
            row = {"cohort": name, "model": label, "mae": whole["mae"].mean(), "coverage": whole["coverage"].mean()}
            row["over Leaspy's"] = row["mae"] / leaspy
            row["mae of the mode"] = error_of_the_mode(model, data) if isinstance(model, ProgressionModel) else np.nan
            yield row | held_out[["mae", "crps", "coverage"]].mean().add_prefix("held-out ").to_dict()


def risks(cohorts: int) -> Rows:
    """Death or transplant in pbc-events between 5 and 8 years after entry, cross-validated."""
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "no delayed entry": {"delayed_entry": False},
        "age at first visit": {"covariates": ["age_at_first_visit"]},
        "that, and Student noise": {"covariates": ["age_at_first_visit"], "obs_models": "student"},
    }
    for name, settings in variants.items():
        evaluation = cross_validate(JointModel(**settings), clean("pbc-events"), landmark=5, horizon=8)
        yield {"joint model": name, **evaluation.event_scores.iloc[0].to_dict()}


def coverage(cohorts: int) -> Rows:
    """Fitted to 200 simulated subjects; 95% intervals for the later visits of 50 new ones, from their first two."""
    for name in KINDS:
        true, shares, converged = truth(name), [], 0
        for seed in range(cohorts):
            model = true.clone().fit(true.simulate(200, seed=2 * seed).data, seed=seed, progress_bar=False)
            new = true.simulate(50, seed=2 * seed + 1).data
            shares.append(losses(forecast_later_visits({name: model}, new, 2))["coverage"].mean())
            converged += model.converged
        error = pd.Series(shares).sem()
        yield {"model": name, "cohorts": cohorts, "converged": converged, "coverage": np.mean(shares), "error": error}


def trials(cohorts: int) -> Rows:
    """Rejections in 10,000 trials of a treatment that does nothing, by subjects per arm, with 10% dropout."""
    for name in KINDS:
        table = trial_power(truth(name), slowing=0, sample_sizes=(25, 100, 400), dropout=0.1, trials=10_000)
        yield {"model": name} | {f"{row.enrolment} {row.per_arm}": row.power for row in table.itertuples()}


def cost(cohorts: int) -> Rows:
    """Processor seconds of a logistic fit, of its default evaluation, and of its report."""

    def seconds(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        began = process_time()
        return work(*arguments), process_time() - began

    true = truth("logistic")
    for n_subjects in (50, 500, 10_000, 100_000):
        data = true.simulate(n_subjects).data
        model, fit = seconds(true.clone().fit, data)
        model.summary(), model.fit_metrics
        evaluation, evaluate = seconds(cross_validate, model, data)
        with TemporaryDirectory() as folder:
            _, report = seconds(write_report, Path(folder, "report.html"), model, data, evaluation)
            size = Path(folder, "report.html").stat().st_size / 1e6
        if n_subjects > 50:  # the first round pays for imports
            times = {"fit": fit, "evaluation": evaluate, "evaluation / fit": evaluate / fit, "report": report}
            yield {"subjects": n_subjects, **times, "report MB": size}


def main() -> None:
    parts = {part.__name__: part for part in (forecasts, risks, coverage, trials, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cohorts", type=int, default=200, help="simulated cohorts for each kind of model")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.parts:
        if name in ("forecasts", "risks") and "LEASPY_SHARED" not in os.environ:
            continue
        table = pd.DataFrame(parts[name](arguments.cohorts))
        print(parts[name].__doc__, table.round(4).to_string(index=False), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
