"""How this project uses Prefect: what is retried, what is stored, and what becomes of killed runs."""

import os
import signal
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import httpx
import prefect
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext, SyncClientContext, TagsContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed, Failed, State

from ..runtime import home, links, liveness, terminal
from ..runtime.failures import Failure, HeldBack, Transient, confidential, reason, unnamed
from . import server

if TYPE_CHECKING:
    from ..tracking.runs import Tracked

HELD_BACK = "HeldBack"
WORKER_LEASE = "LEASPY_WORKER_LEASE"  # how a worker tells the runs it starts what to end with
UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
P = ParamSpec("P")
R = TypeVar("R")


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), Transient)


def _print_failure(flow: Any, flow_run: Any, state: Any) -> None:
    if flow_run.deployment_id and state.name == "Failed":  # no command is there to print it
        terminal.line("Failed", reason(state.result(raise_on_failure=False)))


def task(function: Callable[P, R], name: str | None = None, title: str = "") -> prefect.Task[P, R]:
    """A task that stores no result and no text from the data: results are about patients, and would be pickled."""
    name = name or function.__name__

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        with unnamed(name), confidential(name):
            return function(*arguments, **options)

    return prefect.Task(
        guarded,
        name=name,
        task_run_name=(lambda: f"{name} {title}"[:200]) if title else None,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_condition_fn=_is_transient,
    )


def flow(function: Callable[P, State | None]) -> prefect.Flow[P, State | None]:
    """A flow whose parameters, which Prefect stores, are configuration only. A worker may start it."""

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> State | None:
        if is_scheduled():
            _claim()
        try:
            # Only the flow run needs the marks: a task with tags first asks the server for their concurrency limits.
            with TagsContext(), confidential(function.__name__):
                return function(*arguments, **options)
        except HeldBack as error:
            if not is_scheduled():
                raise
            return ending(str(error), held=True)

    return prefect.Flow(guarded, name=f"leaspy-{function.__name__}", persist_result=False, on_failure=[_print_failure])


def is_scheduled() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def ending(message: str, held: bool) -> State:
    """Nobody reads what a schedule prints, so one that held back fails, under a name of its own."""
    if held and is_scheduled():
        terminal.line("Held back", message)
        return Failed(name=HELD_BACK, message=message)
    return Completed(message=message)


def log(message: str) -> None:
    prefect.get_run_logger().info("%s", message)


def announce(heading: str, message: str) -> None:
    """Tell the terminal and Prefect."""
    terminal.line(heading, message)
    log(message)


def rename(name: str) -> None:
    with prefect.get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=name)


def summarize(tracked: "Tracked", lines: list[tuple[str, str]], table: str = "") -> None:
    """Show the outcome in both interfaces, each with a link to the other."""
    text = "\n".join([*(terminal.headed(*each) for each in lines), "", table]).strip()
    wrapped = (part for row in text.splitlines() for part in ([row] if row in table else _wrapped(row)))
    verbatim = "".join(f"    {row}\n" for row in wrapped)  # names from the user's files are not Markdown
    if server.is_private() and not links.own_mlflow():
        experiment = tracked.describe(f"[Prefect flow run]({links.PREFECT_ROUTE}/{flow_run.id})\n\n{verbatim}")
        address = f"{links.MLFLOW_ROUTE}/{experiment}/{tracked.run_id}"
    else:
        page = links.to_prefect(flow_run.id) if server.is_private() else flow_run.ui_url
        experiment = tracked.describe(f"[Prefect flow run]({page})\n\n{verbatim}" if page else verbatim)
        address = links.to_mlflow(experiment, str(tracked.run_id))
    create_markdown_artifact(f"[MLflow run]({address})\n\n{verbatim}", "summary")


def _wrapped(row: str) -> list[str]:
    return textwrap.wrap(row, 76, subsequent_indent=terminal.headed("", ""), break_on_hyphens=False)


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
        with SyncClientContext.get_or_create() as shared, prefect.tags(*_marks()):
            close_orphans(shared.client)
            yield shared.client
    except httpx.HTTPError as error:
        private = f"Its log is {server.log_file()}." if server.is_private() else "Check PREFECT_API_URL."
        raise Failure(f"Prefect's server failed: {str(error).splitlines()[0]}. {private}") from None
    finally:
        EventsWorker.drain_all(timeout=20)
        APILogHandler().flush()


def _claim() -> None:
    """Mark a scheduled run as this process's, and end it if its worker ends."""
    terminal.use_utf8()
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
