"""`up`, `worker` and `schedule`: the pipeline left to itself."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from leaspy_lib.errors import InputError

from ..config.schema import Config, Job, Sweep, check
from ..orchestration import server
from ..runtime import terminal
from . import validation
from .arguments import MODEL, Commands, command, jobs, with_settings

PREFECT_PORT = 4200


def declare(commands: Commands) -> None:
    parser = command(commands, "up", up, "serve the Prefect and MLflow interfaces on this machine")
    parser.add_argument("--prefect-port", type=port, default=PREFECT_PORT, help="any free one if it is taken (4200)")
    parser.add_argument("--mlflow-port", type=port, default=5000, help="any free one if it is taken (5000)")
    parser = command(commands, "worker", worker, "carry out scheduled runs")
    parser.add_argument("--queue", choices=["cpu", "gpu"], default="cpu")

    parser = command(commands, "schedule", schedule, "create, list, pause and remove schedules")
    actions = parser.add_subparsers(dest="action")
    parser = command(actions, "create", create, "repeat a run or a sweep")
    with_settings(parser, Config, "data=cohort.yaml name=study")
    validation.declare(watching := command(actions, "validate", watch, "repeat a validation", model=MODEL))
    for timed in (parser, watching):
        timed.add_argument("--cron", required=True, help="such as '0 6 * * 1' for Mondays at 6")
        timed.add_argument("--timezone", help="such as Europe/Paris (this machine's)")
    command(actions, "list", schedule, "list the schedules")
    for action in ("pause", "resume", "remove"):
        command(actions, action, schedule, f"{action} a schedule", name="the `name` that it was created with")


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError
    return int(text)


@contextmanager
def _prefect_client(port: int = 0, members: Sequence[Job] = ()) -> Iterator[Any]:
    with server.prefect_api(port):
        if members:
            check(members)
        from ..orchestration.engine import connected

        with connected() as client:
            yield client


def create(arguments: Namespace) -> None:
    members = jobs(arguments, sweeping=True)
    if len(members) > 1:
        _create(arguments, members, "sweep.sweep", plan=Sweep.of(members).model_dump())
    else:
        _create(arguments, members, "run.run", config=members[0].model_dump())


def watch(arguments: Namespace) -> None:
    from ..tracking import addresses

    job, model = validation.job_and_model(arguments)
    addresses.predictor(model)  # a wrong address is refused now, and not every night
    _create(arguments, [job], "validation.validate", job=job.model_dump(), model=model)


def _create(arguments: Namespace, members: Sequence[Any], flow: str, **parameters: Any) -> None:
    for path in {path for member in members for path in member.data.files}:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. A schedule needs its data to be in place.")
    with _prefect_client(members=members) as client:
        from tzlocal import get_localzone_name

        from ..orchestration import schedules

        zone = arguments.timezone or get_localzone_name() or "UTC"
        schedules.create(client, members[0], flow, parameters, arguments.cron, zone)
        _list(client)
        terminal.say(f"\nIt fires while `leaspy-flow worker --queue {members[0].compute.queue}` runs.")


def schedule(arguments: Namespace) -> None:
    with _prefect_client() as client:
        from ..orchestration import schedules

        if arguments.action not in ("list", None):
            schedules.change(client, arguments.name, arguments.action)
            terminal.line(f"{arguments.action.capitalize()}d", arguments.name)
        _list(client)


def _list(client: Any) -> None:
    from ..orchestration import schedules

    table, troubles = schedules.listing(client)
    terminal.table(table, empty="There is no schedule.")
    for name, message in troubles.items():
        terminal.say(f"\n{name}. {message}")


def worker(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), _prefect_client(PREFECT_PORT) as client:
        from ..orchestration import schedules

        schedules.serve(client, arguments.queue)


def up(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), server.prefect_api(arguments.prefect_port) as lease:
        from . import interfaces

        interfaces.serve(lease, arguments.mlflow_port)
