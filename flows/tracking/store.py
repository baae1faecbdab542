"""Reaching MLflow's store, and finding runs in it."""

import os
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from leaspy_lib.errors import InputError

from ..runtime import home, liveness
from ..runtime.failures import Failure, Transient
from . import database

OWNER = "leaspy.owner"
TRANSIENT_CODES = {"INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED"}


def own_store() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def store_uri() -> str:
    return own_store() or database.uri(home.root() / "mlflow.db")


def _is_database(address: str) -> bool:
    return bool(re.match(r"sqlite|postgres|mysql|mssql", address))


@contextmanager
def reaching() -> Iterator[None]:
    """Turn MLflow's errors into ours, by whether another try could help."""
    try:
        yield
    except MlflowException as error:
        failure = Transient if error.error_code in TRANSIENT_CODES else Failure
        without_password = re.sub(r"://[^/\s]*@", "://", str(error).splitlines()[0])
        raise failure(f"MLflow failed: {without_password[:400]}") from None
    except (SQLAlchemyError, sqlite3.Error) as error:
        raise Failure(f"MLflow's database failed: {str(error).splitlines()[0][:400]}") from None
    except BrokenPipeError:  # our own output was closed
        raise
    except OSError as error:
        raise Transient(f"MLflow's files cannot be reached: {error}") from None


@cache
def client() -> MlflowClient:
    """The first use in a process closes the runs that killed processes left open."""
    if not own_store():
        database.prepare(home.root() / "mlflow.db")
    for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if _is_database(address := os.environ.get(variable, "")):
            database.check(address, variable)
    store = MlflowClient(store_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or store_uri())
    close_orphans(store)
    return store


def close_orphans(store: MlflowClient) -> None:
    experiments = [experiment.experiment_id for experiment in every(store.search_experiments)]
    mine = f"attributes.status = 'RUNNING' and tags.`{OWNER}` like '{home.token('id')}.%'"
    for run in list(every(store.search_runs, experiments, mine)):
        if liveness.has_died(run.data.tags[OWNER]) and store.get_run(run.info.run_id).info.status == "RUNNING":
            store.set_terminated(run.info.run_id, "KILLED")


def every(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """The results of an MLflow search, from all its pages."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        yield from (page := search(*arguments, **options, page_token=page.token))


def experiment_id(name: str) -> str:
    if (experiment := client().get_experiment_by_name(name)) is None:
        # A server keeps its own artifacts. A bare database would put them in the current folder.
        artifacts = (home.folder("artifacts") / name).as_uri() if _is_database(store_uri()) else None
        with unless_it_exists():
            client().create_experiment(name, artifacts)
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
            raise InputError(
                f"The run {run_id} has no {artifact}: it is no finished fit, or its model was not uploaded."
            )
        yield Path(client().download_artifacts(run_id, artifact, folder))
