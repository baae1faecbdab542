"""MLflow's store and its runs."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing

from ..experiment.record import as_text
from ..runtime import home, liveness
from ..runtime.failures import Failure, Transient

OWNER = "leaspy.owner"
PARENT = "mlflow.parentRunId"
LONGEST_PARAMETER = 6000
TRANSIENT_CODES = {"INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED"}


def own_store() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def store_uri() -> str:
    return own_store() or _sqlite(home.root() / "mlflow.db")


def _sqlite(path: Path) -> str:
    return f"sqlite:///{quote(path.as_posix(), safe='/:')}"


@contextmanager
def reaching() -> Iterator[None]:
    """Turn MLflow's errors into ours, by whether another try could help."""
    try:
        yield
    except MlflowException as error:
        failure = Transient if error.error_code in TRANSIENT_CODES else Failure
        without_password = re.sub(r"://[^/\s]*@", "://", str(error).splitlines()[0])
        raise failure(f"MLflow failed: {without_password[:400]}") from None
    except BrokenPipeError:  # our own output was closed
        raise
    except OSError as error:
        raise Transient(f"MLflow's files cannot be reached: {error}") from None


@cache
def client() -> MlflowClient:
    """The first use in a process closes the runs that killed processes left open."""
    if not own_store():
        _create_store()
    store = MlflowClient(store_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or store_uri())
    close_orphans(store)
    return store


def close_orphans(store: MlflowClient) -> None:
    experiments = [experiment.experiment_id for experiment in every(store.search_experiments)]
    mine = f"attributes.status = 'RUNNING' and tags.`{OWNER}` like '{home.token('id')}.%'"
    for run in list(every(store.search_runs, experiments, mine)):
        if liveness.has_died(run.data.tags[OWNER]) and store.get_run(run.info.run_id).info.status == "RUNNING":
            store.set_terminated(run.info.run_id, "KILLED")


def _create_store() -> None:
    """Migrated aside and moved in: MLflow cannot open a store whose first migration was raced or killed."""
    path = home.root() / "mlflow.db"
    with home.lock("mlflow"):
        if not path.exists():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, replacing(path) as temporary:
                MlflowClient(_sqlite(Path(folder) / path.name))
                shutil.copyfile(Path(folder) / path.name, temporary)


def every(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """The results of an MLflow search, from all its pages."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        yield from (page := search(*arguments, **options, page_token=page.token))


def experiment_id(name: str) -> str:
    if (experiment := client().get_experiment_by_name(name)) is None:
        # A server keeps its own artifacts. A bare database would put them in the current folder.
        is_database = re.match(r"sqlite|postgresql|mysql|mssql", store_uri())
        with unless_it_exists():
            client().create_experiment(name, (home.folder("artifacts") / name).as_uri() if is_database else None)
        return experiment_id(name)
    if experiment.lifecycle_stage != "active":
        raise InputError(f"The MLflow experiment {name!r} was deleted. Restore it, or give another `name`.")
    return experiment.experiment_id


@contextmanager
def unless_it_exists() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def find_runs(experiments: Iterable[str], tags: Mapping[str, str]) -> Iterator[Run]:
    """The experiments' runs with these tags, which are digests or IDs, newest first."""
    condition = " and ".join(f"tags.`{tag}` = '{value}'" for tag, value in tags.items())
    return every(client().search_runs, [*map(experiment_id, experiments)], condition)


def get_run(run_id: str) -> Run:
    if re.fullmatch(r"[0-9a-f]{32}", run_id):
        try:
            return client().get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    raise InputError(f"There is no run {run_id!r}. A run prints its ID, and `leaspy-flow models list` shows them too.")


@contextmanager
def downloaded(run_id: str, artifact: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if not client().list_artifacts(run_id, artifact):
            raise InputError(f"The run {run_id} has no {artifact}: it is a sweep or a study, or it did not finish.")
        yield Path(client().download_artifacts(run_id, artifact, folder))


def _params(settings: Mapping[str, Any]) -> list[Param]:
    return [Param(name, text[:LONGEST_PARAMETER]) for name, text in as_text(settings).items()]


class Tracked:
    """An MLflow run that ends with its `with` block. While the store is away, work goes on without it."""

    def __init__(self, experiment: str, title: str, settings: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        self.experiment, self.title, self.tags, self._unlogged = experiment, title, dict(tags), settings
        self.run_id: str | None = None
        self._is_open = False

    def __enter__(self) -> Self:
        with suppress(Transient):
            self.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(Failure):  # the next command closes it, once the store is back
            self.close("FAILED" if kind is None or issubclass(kind, Exception) else "KILLED")

    def resume(self, run_id: str) -> None:
        """Go on with an earlier run, which keeps the settings that it was logged with."""
        self.run_id, self._unlogged = run_id, {}

    def open(self) -> str:
        from prefect.runtime import flow_run  # not above: the commands that only read need no Prefect

        with reaching():
            if self.run_id is None:
                origin = {"prefect.flow_run": flow_run.id, "prefect.worker": os.environ.get("PREFECT__WORKER_NAME")}
                tags = self.tags | as_text(origin) | {OWNER: liveness.owner()}
                self.run_id = client().create_run(experiment_id(self.experiment), None, tags, self.title).info.run_id
            elif not self._is_open:
                client().set_tag(self.run_id, OWNER, liveness.owner())
                client().update_run(self.run_id, "RUNNING")
            self._is_open = True
            if self._unlogged:
                client().log_batch(self.run_id, params=_params(self._unlogged))
                self._unlogged = {}
        return self.run_id

    def close(self, status: str = "FINISHED") -> None:
        if self._is_open:
            with reaching():
                client().set_terminated(str(self.run_id), status)
            self._is_open = False

    def log(
        self, params: Mapping[str, Any], metrics: Mapping[str, float], curves: Mapping[str, Mapping[int, float]]
    ) -> None:
        now = int(time.time() * 1000)
        series = {name: {0: value} for name, value in metrics.items()} | dict(curves)
        points = [
            Metric(re.sub(r"[^\w/-]+", "_", name).strip("_"), float(value), now, int(step))
            for name, values in series.items()
            for step, value in values.items()
        ]
        with reaching():
            client().log_batch(self.open(), points, _params(params))

    def upload(self, *files: Path) -> None:
        with reaching():
            for file in files:
                client().log_artifact(self.open(), str(file))

    @contextmanager
    def artifacts(self) -> Iterator[Path]:
        """A folder whose content is uploaded at the end of the block."""
        with reaching(), tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
            client().log_artifacts(self.open(), folder)
