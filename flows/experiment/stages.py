"""The science of a run, stage by stage. It needs neither Prefect nor MLflow, so a sweep's workers import only this."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from leaspy_lib import load
from leaspy_lib.data import Data
from leaspy_lib.data.names import matches
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import Evaluation, cross_validate
from leaspy_lib.examples import example_path
from leaspy_lib.models import ProgressionModel, VisitDesign
from leaspy_lib.models.base import Model

from ..config.schema import ComputeSettings, Config, DataSettings, SimulationSettings
from ..runtime import home
from ..runtime.failures import confidential
from .record import Record, digest, environment

_DRAWING = threading.Lock()  # Matplotlib is not safe across the threads of a Dask worker


@dataclass
class Results:
    """All that a run leaves behind."""

    record: Record
    model: Model
    aggregates: dict[str, pd.DataFrame]
    individuals: dict[str, pd.DataFrame]
    figures: dict[str, bytes]
    report: bytes | None  # it shows sample patients


def ingest(settings: DataSettings) -> Data:
    with confidential("ingest"):
        return Data.read(settings.path or example_path(str(settings.example)), **settings.layout())


def prepare(compute: ComputeSettings) -> None:
    if compute.device == "cuda" and not torch.cuda.is_available():
        raise InputError("This run asks for a GPU, and PyTorch finds none here. Use compute=cpu or compute=auto.")
    if compute.threads:
        torch.set_num_threads(compute.threads)


def fit_options(config: Config) -> dict[str, Any]:
    return {"device": config.compute.device, **config.algorithm.given()}


def design(settings: SimulationSettings) -> dict[str, Any]:
    """The keywords of `simulate`."""
    return settings.given("n_visits", "interval") | {"visits": VisitDesign(settings.n_visits, settings.interval)}


def score(config: Config, data: Data) -> Evaluation:
    with confidential("evaluate"):
        return cross_validate(config.model.build(), data, **config.evaluation.given(), **fit_options(config))


def forget_fit(key: str) -> None:
    for path in home.folder("checkpoints").glob(f"{key}.*"):
        path.unlink(missing_ok=True)


class Analysis:
    """One configuration on one cohort. Call its stages in order. (Prefect would walk through a dataclass.)"""

    def __init__(self, config: Config, data: Data, key: str) -> None:
        self.config, self.data, self.key = config, data, key
        self.model = config.model.build()
        self.individuals: dict[str, pd.DataFrame] = {}
        self.notes: list[str] = []
        self.seconds: dict[str, float] = {}

    def fit(self, progress_bar: bool = False) -> None:
        """Fit, or take up what an interrupted run with this key left: a checkpoint, or the whole fit."""
        fitted, checkpoint = (home.folder("checkpoints") / f"{self.key}.{kind}" for kind in ("json", "checkpoint"))
        with self._stage("fit"):
            if fitted.exists():
                self.model = load(fitted)
                self.notes.append("The fit was taken from an interrupted run.")
                return
            if checkpoint.exists():
                self.notes.append("The fit went on from the checkpoint of an interrupted run.")
            options: dict[str, Any] = {"seed": self.config.seed, "checkpoint": checkpoint, "progress_bar": progress_bar}
            self.model.fit(self.data, **options, **fit_options(self.config))
            self.model.save(fitted)

    def personalize(self) -> None:
        if isinstance(self.model, ProgressionModel):
            with self._stage("personalize"), self._optional("individual parameters"):
                self.individuals["individual_parameters"] = self.model.personalize(self.data)

    def simulate(self) -> None:
        if not isinstance(self.model, ProgressionModel):
            return
        settings = self.config.simulation
        options: dict[str, Any] = {"n_subjects": self.data.n_subjects} | design(settings)
        if not settings.given("dropout", "missing"):
            options["visits"] = self.data
        with self._stage("simulate"), self._optional("simulated cohort"):
            simulation = self.model.simulate(seed=self.config.seed, **options)
            self.individuals["simulated_cohort"] = simulation.data.to_dataframe()
            self.individuals["simulated_parameters"] = simulation.individual_parameters

    def evaluate(self) -> Results:
        evaluation = None
        if self.config.evaluation.folds:
            with self._stage("evaluate"), self._optional("cross-validation"):
                evaluation = score(self.config, self.data)
        report, figures = self._report(evaluation) if self.config.report else (None, {})
        aggregates = {f"evaluation_{name}": each for name, each in evaluation.tables().items()} if evaluation else {}
        if isinstance(self.model, ProgressionModel):
            aggregates |= {"parameters": self.model.summary().rename_axis("parameter"), "traces": self.model.traces}
        return Results(self._record(evaluation), self.model, aggregates, self.individuals, figures, report)

    def _report(self, evaluation: Evaluation | None) -> tuple[bytes, dict[str, bytes]]:
        with _DRAWING, self._stage("report"), tempfile.TemporaryDirectory() as folder:
            from leaspy_lib.report import write_report

            path = Path(folder) / "report.html"
            figures = write_report(path, self.model, self.data, evaluation, title=self.config.name)
            return path.read_bytes(), figures

    def _record(self, evaluation: Evaluation | None) -> Record:
        model, data, fingerprint = self.model, self.data, self.data.fingerprint()
        outcomes = {name: outcome.definition for name, outcome in model.outcomes.items()}
        metrics = {"n_subjects": float(data.n_subjects), "n_visits": float(data.n_visits)}
        comparable = {}
        if evaluation:
            metrics |= evaluation.metrics
            folds = self.config.evaluation.given("landmark", "horizon")
            comparable[evaluation.headline] = digest(fingerprint, outcomes, folds)
        if isinstance(model, ProgressionModel):
            metrics |= {name: value for name, value in model.fit_metrics.items() if math.isfinite(value)}
            comparable["bic"] = digest(fingerprint, outcomes, _likelihood(model))
        left_out = [f"Left out, {reason}: {number:,}." for reason, number in data.dropped.items()]
        declared = [] if data.covariates is None else list(data.covariates.columns)
        if unused := [name for name in declared if not matches(name, model.covariate_columns)]:
            left_out.append(
                f"The model does not use {', '.join(unused)}: covariates act once listed in model.covariates."
            )
        return Record(
            config=self.config,
            key=self.key,
            fingerprint=fingerprint,
            environment=environment(),
            threads=torch.get_num_threads(),
            outcomes=outcomes,
            converged=model.converged,
            verdict=model.verdict,
            notes=[*left_out, *model.notes, *self.notes, *(evaluation.notes if evaluation else [])],
            metrics=metrics,
            comparable={name: group for name, group in comparable.items() if name in metrics},
            seconds=self.seconds,
        )

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with confidential(name):
            yield
        self.seconds[name] = round(time.perf_counter() - start, 3)

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A cohort that could be fitted keeps its fit, even if it is too small for the rest."""
        try:
            yield
        except InputError as error:
            self.notes.append(f"No {what}: {error}")


def _likelihood(model: ProgressionModel) -> list[Any]:
    """What a likelihood is the probability of. Densities and probabilities cannot be compared."""
    discrete = {name: law in ("bernoulli", "ordinal") for name, law in model.noise_laws.items()}
    return [discrete, model.n_events, model.n_events and model.settings.get("delayed_entry")]


def analyse(config: Config, data: Data, key: str) -> Results:
    """Every stage at once, for a member of a sweep."""
    prepare(config.compute)
    analysis = Analysis(config, data, key)
    analysis.fit()
    analysis.personalize()
    analysis.simulate()
    results = analysis.evaluate()
    forget_fit(key)
    return results
