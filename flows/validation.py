"""The flow that scores a model as it stands on other data, and notes the result on its registered version."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities.model_registry import ModelVersion
from prefect.states import Completed, Failed, State

from leaspy_lib import evaluation as library
from leaspy_lib.data import Data, write_csv
from leaspy_lib.data.portrait import FEWEST_DESCRIBED
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.models import ProgressionModel

from .config.schema import DataSettings, Validation
from .experiment import outputs, stages
from .experiment.record import MODEL, PLACES, Record, digest, environment, figures
from .orchestration import engine, workers
from .orchestration.tasks import ingest
from .prediction import Predictor
from .runtime import terminal
from .tracking import addresses, registry, store, validations
from .tracking.runs import Tracked
from .tracking.validations import Verdict

VALIDATES = "leaspy.validates"


class Frozen:
    """A saved model, with the record of its run and its registered version where it has them."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.version: ModelVersion | None = None
        if address.startswith("models:/"):
            with store.reaching():
                self.version = version = registry.find(address)
                with registry.fit_of(version) as folder:
                    self.predictor, self.record = Predictor.load(folder), Record.find(folder)
            self.address = f"models:/{version.name}/{version.version}"  # an alias may move meanwhile
        else:
            self.predictor, path = addresses.predictor(address), Path(address)
            folder = path.parent if path.name == MODEL else path
            self.record = Record.find(folder)

    def reading(self, data: DataSettings) -> DataSettings:
        """A file that comes with no settings is read as the training file was, but never with its table of subjects."""
        inherited = self.predictor.trained_on | {"subjects": None}
        return data if data.layout() else DataSettings(**data.given(), **inherited)

    def as_at_registration(self) -> dict[str, Any]:
        """The keywords of `validate` that set it beside the run's own cross-validation."""
        if self.record is None:
            return {}
        metrics = self.record.metrics
        # The first release, whose coverage had no interval, scored log-scaled outcomes in their own units.
        if "coverage_lower" not in metrics and any(log for *_, log in self.record.scales.values()):
            metrics = {name: value for name, value in metrics.items() if "scaled_" not in name}
        return {"reference": metrics, "known_visits": self.record.config.evaluation.known_visits}


@engine.task
def load(address: str) -> Frozen:
    frozen = Frozen(address)
    engine.announce("load", frozen.address)
    return frozen


@engine.task
def score(job: Validation, frozen: Frozen, data: Data) -> Evaluation:
    engine.announce("validate", "the model as it stands, beside baselines fitted to these data")
    model, options = frozen.predictor.model, frozen.as_at_registration() | job.evaluation.given()
    if isinstance(model, ProgressionModel):
        model.to(job.compute.device)
    with workers.for_jobs(job):
        return library.validate(model, data, seed=job.seed, **options)


@engine.task
def publish(job: Validation, evaluation: Evaluation, folder: Path) -> list[Path]:
    metrics = pd.Series(evaluation.metrics, name="value").rename_axis("metric").to_frame()
    tables = {
        folder / f"validation_{name}.csv": each for name, each in (evaluation.tables() | {"metrics": metrics}).items()
    }
    for path, table in tables.items():
        outputs.check_table(path, table.columns, job.data.files)
    for path, table in tables.items():
        write_csv(table, path)
    return list(tables)


@engine.task
def upload(tracked: Tracked, frozen: Frozen, key: str, verdict: Verdict, metrics: dict, files: list[Path]) -> None:
    tracked.log({}, metrics, {})
    tracked.upload(*files)
    if frozen.version:
        validations.keep(frozen.version, key, verdict)


@engine.flow
def validate(job: Validation, model: str) -> State:
    stages.prepare(job.compute)
    frozen = load(model)
    data = ingest(frozen.reading(job.data))
    sources = {"model": frozen.address, "model.digest": frozen.predictor.digest, "data.fingerprint": data.fingerprint()}
    key = digest(job.model_dump(exclude=PLACES), sources, environment())[:8]
    engine.rename(f"{job.name} {(label := f'validate-{key}')}")
    if engine.is_scheduled() and frozen.version and (earlier := validations.of(frozen.version).get(key)):
        terminal.line("Skipped", message := f"model, data, settings and code are as on {earlier.date[:10]}")
        return _ending(earlier) if earlier.degraded else Completed(name="Skipped", message=message)

    with Tracked(job.name, label, job.flat() | sources, {VALIDATES: frozen.address}) as tracked:
        evaluation = score(job, frozen, data)
        files = publish(job, evaluation, job.folder(label))
        lines = [*figures(evaluation.metrics), *(("Note", note) for note in evaluation.notes)]
        is_aggregate = _fewest_scored(evaluation) >= FEWEST_DESCRIBED
        metrics = evaluation.metrics | {"degraded": float(bool(evaluation.degraded))} if is_aggregate else {}
        verdict = Verdict.of(tracked.open(), data, metrics, evaluation.degraded if is_aggregate else [])
        is_shared = is_aggregate and not frozen.predictor.is_withheld
        upload(tracked, frozen, key, verdict, metrics, files if is_shared else [])
        ending = [("Verdict", verdict.sentence), ("Results", str(terminal.short(job.folder(label))))]
        engine.summarize(tracked, [*(lines if is_shared else []), *ending])
        tracked.close()
    terminal.say()
    terminal.lines([*lines, *ending, ("MLflow run", verdict.run_id)])
    return _ending(verdict)


def _fewest_scored(evaluation: Evaluation) -> int:
    """The subjects behind the forecasts' scores, or behind those of the risks. Scores of a handful describe them."""
    return min(count for count in (len(set(evaluation.forecasts.get("ID", ()))), len(evaluation.risks)) if count)


def _ending(verdict: Verdict) -> State:
    """Nobody reads what a schedule prints, so one that finds its model degraded fails, under a name of its own."""
    failed = verdict.degraded and engine.is_scheduled()
    return Failed(name="Degraded", message=verdict.sentence) if failed else Completed(message=verdict.sentence)
