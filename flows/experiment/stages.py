"""The science of a run: pure stages, and their one chain."""

import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import pandas as pd
import torch

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.evaluation.cross_validation import begin_cross_validation
from leaspy_lib.evaluation.protocol import SAMPLE_SIZE, Protocol
from leaspy_lib.examples import example_path
from leaspy_lib.models import Model, ProgressionModel, VisitDesign
from leaspy_lib.workers import one_thread

from ..config.schema import ComputeSettings, Config, DataSettings, SimulationSettings
from ..runtime.failures import confidential
from . import checkpoints
from .record import environment

T = TypeVar("T")
Tables = dict[str, pd.DataFrame]
FEW_VALUES = 16_000  # so many fill one block, whose operations are too short to share between threads
_DRAWING = threading.Lock()  # Matplotlib is not safe across the threads of a Dask worker


class Report(NamedTuple):
    page: bytes  # it shows sample patients
    figures: dict[str, bytes]  # the aggregate ones


def ingest(settings: DataSettings) -> Data:
    return Data.read(settings.path or example_path(str(settings.example)), **settings.layout())


def fit(data: Data, config: Config, key: str | None = None, progress_bar: bool = False) -> Model:
    """With a run's `key`, it takes up what an interrupted run left: a checkpoint, or the whole fit."""
    if key and (finished := checkpoints.finished_fit(key)):
        return finished
    options: dict[str, Any] = {"checkpoint": checkpoints.unfinished_fit(key)} if key else {}
    with threads_for(data):
        model = config.model.build()
        model.fit(data, seed=config.seed, progress_bar=progress_bar, **options, **fit_options(config))
        if key:
            model.summary()  # standard errors are worked out on demand, and that should be here and not in `keep`
    return model


def personalize(model: Model, data: Data) -> Tables:
    return {"individual_parameters": model.personalize(data)} if isinstance(model, ProgressionModel) else {}


def simulate(model: Model, data: Data, config: Config) -> Tables:
    if not isinstance(model, ProgressionModel):
        return {}
    options: dict[str, Any] = {"n_subjects": data.n_subjects} | design(config.simulation)
    if not config.simulation.given("dropout", "missing"):
        options["visits"] = data
    cohort, truth = model.simulate(seed=config.seed, **options)
    return {"simulated_cohort": cohort.to_dataframe(), "simulated_parameters": truth}


def evaluate(data: Data, config: Config) -> Evaluation | None:
    return begin_evaluation(data, config)()


def begin_evaluation(data: Data, config: Config) -> Callable[[], Evaluation | None]:
    if not (settings := config.evaluation).folds:
        return lambda: None
    protocol = Protocol(**settings.model_dump(exclude={"sample_size"}), sample_size=settings.sample_size or SAMPLE_SIZE)
    return begin_cross_validation(config.model.build(), data, protocol, **fit_options(config))


def report(model: Model, data: Data, evaluation: Evaluation | None, config: Config) -> Report | None:
    if not config.report:
        return None
    with _DRAWING, tempfile.TemporaryDirectory() as folder:
        from leaspy_lib.report import write_report

        path = Path(folder) / "report.html"
        figures = write_report(path, model, data, evaluation, title=config.name)
        return Report(path.read_bytes(), figures)


def prepare(compute: ComputeSettings) -> None:
    if compute.device == "cuda" and not torch.cuda.is_available():
        raise InputError("This run asks for a GPU, and PyTorch finds none here. Use compute=cpu or compute=auto.")
    if compute.threads:
        torch.set_num_threads(compute.threads)


def threads_for(data: Data) -> AbstractContextManager[None]:
    return one_thread() if data.values.size <= FEW_VALUES else nullcontext()


def fit_options(config: Config) -> dict[str, Any]:
    return {"device": config.compute.device, **config.algorithm.given()}


def design(settings: SimulationSettings) -> dict[str, Any]:
    """The keywords of `simulate`."""
    return settings.given("n_visits", "interval") | {"visits": VisitDesign(settings.n_visits, settings.interval)}


# A cohort that could be fitted keeps its fit, even if it is too small for these.
OPTIONAL = {"personalize": "individual parameters", "simulate": "simulated cohort", "evaluate": "cross-validation"}


class Done(Generic[T]):
    """What a stage returned, and where and how fast. Prefect follows it from task to task, and does not look inside."""

    def __init__(self, value: T, seconds: float, notes: list[str]) -> None:
        self.value, self.seconds, self.notes = value, seconds, notes
        self.environment, self.threads = environment(), torch.get_num_threads()


def perform(config: Config, stage: Callable[..., Any], *inputs: Any) -> Done:
    """Carry out one stage in this process."""
    prepare(config.compute)
    start, value, notes = time.perf_counter(), None, []
    try:
        with confidential(stage.__name__):
            value = stage(*(each.value if isinstance(each, Done) else each for each in inputs))
    except InputError as error:
        if stage.__name__ not in OPTIONAL:
            raise
        notes.append(f"No {OPTIONAL[stage.__name__]}: {error}")
    return Done(value, round(time.perf_counter() - start, 3), notes)


class Analysis(NamedTuple):
    fit: Done[Model]
    personalize: Done[Tables | None]
    simulate: Done[Tables | None]
    evaluate: Done[Evaluation | None]
    report: Done[Report | None]


def analyse(data: Data, config: Config, key: str, run: Callable[..., Done], progress_bar: bool = False) -> Analysis:
    """The chain of a run and of a sweep's member. `run(stage, message, *inputs)` has a stage performed somewhere."""
    folds, resumed = config.evaluation.folds, checkpoints.notes(key)
    model = run(fit, f"{config.model.kind} model", data, config, key, progress_bar)
    model.notes += resumed
    checkpoints.keep(key, model.value)
    effects = run(personalize, "individual parameters", model, data)
    simulation = run(simulate, "a cohort from the fitted model", model, data, config)
    evaluation = run(evaluate, f"{folds} folds" if folds else "without cross-validation", data, config)
    page = run(report, "figures and tables" if config.report else "none", model, data, evaluation, config)
    return Analysis(model, effects, simulation, evaluation, page)
