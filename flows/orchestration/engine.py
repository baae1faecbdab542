"""How this project uses Prefect: what is retried, what is stored, and what becomes of killed runs."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import httpx
import prefect
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment, flow_run
from prefect.states import Crashed

from ..runtime import home, liveness, terminal
from ..runtime.failures import Failure, Transient
from . import server

WORKER_LEASE = "LEASPY_WORKER_LEASE"  # how a worker tells the runs it starts what to end with
UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
P = ParamSpec("P")
R = TypeVar("R")


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), Transient)


def _announce(flow: Any, flow_run: Any, state: Any) -> None:
    if flow_run.deployment_id:  # no command is there to print it
        terminal.line("Failed", state.result(raise_on_failure=False))


def task(function: Callable[P, R]) -> prefect.Task[P, R]:
    """A task that stores no result, since results are about patients and Prefect would pickle them."""
    return prefect.Task(
        function, cache_policy=NO_CACHE, persist_result=False, retries=2, retry_condition_fn=_is_transient
    )


def flow(function: Callable[P, R]) -> prefect.Flow[P, R]:
    """A flow whose parameters, which Prefect stores, are configuration only."""
    return prefect.Flow(function, name=f"leaspy-{function.__name__}", persist_result=False, on_failure=[_announce])


def pages(read: Callable[..., list[Any]], **filters: Any) -> list[Any]:
    """Everything that a Prefect query finds: the server answers 200 at a time."""
    found: list[Any] = []
    while page := read(**filters, offset=len(found)):
        found += page
    return found


@contextmanager
def connected() -> Iterator[SyncPrefectClient]:
    """A client, once the runs of killed processes are closed. Flows called in the block get this process's mark."""
    try:
        with prefect.get_client(sync_client=True) as client, prefect.tags(*_marks()):
            close_orphans(client)
            yield client
    except httpx.HTTPError as error:
        private = f"Its log is {server.log_file()}." if server.is_private() else "Check PREFECT_API_URL."
        raise Failure(f"Prefect's server failed: {str(error).splitlines()[0]}. {private}") from None
    finally:
        EventsWorker.drain_all(timeout=20)
        APILogHandler().flush()


def claim() -> None:
    """Call first in a flow that a worker may start: it is marked as this process's, and ends if the worker does."""
    if not deployment.id:
        return
    with prefect.get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, tags=[*flow_run.tags, *_marks()])
    if worker := os.environ.get(WORKER_LEASE):
        liveness.on_end(worker, lambda: os.kill(os.getpid(), signal.SIGTERM))


def _marks() -> list[str]:
    return [home.token("id"), liveness.owner()]


def close_orphans(client: SyncPrefectClient) -> None:
    mine = FlowRunFilter.model_validate({"state": UNFINISHED, "tags": {"all_": [home.token("id")]}})
    for run in pages(client.read_flow_runs, flow_run_filter=mine):
        if any(map(liveness.has_died, run.tags)):
            its_tasks = TaskRunFilter.model_validate({"state": UNFINISHED, "flow_run_id": {"any_": [run.id]}})
            for task_run in pages(client.read_task_runs, task_run_filter=its_tasks):
                client.set_task_run_state(task_run.id, Crashed(message="Its process was killed."), force=True)
            client.set_flow_run_state(run.id, Crashed(message="Its process was killed."), force=True)
