"""`up`, `worker` and `schedule`: the pipeline left to itself."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..config.composition import compose
from ..config.schema import Config, check
from ..orchestration import server
from ..runtime import terminal
from .arguments import Commands, command, with_settings

PREFECT_PORT = 4200


def declare(commands: Commands) -> None:
    parser = command(commands, "up", up, "serve the Prefect and MLflow interfaces on this machine")
    parser.add_argument("--prefect-port", type=port, default=PREFECT_PORT, help="any free one if it is taken (4200)")
    parser.add_argument("--mlflow-port", type=port, default=5000, help="any free one if it is taken (5000)")
    parser = command(commands, "worker", worker, "carry out scheduled runs")
    parser.add_argument("--queue", choices=["cpu", "gpu"], default="cpu")

    parser = command(commands, "schedule", schedule, "create, list, pause and remove schedules")
    actions = parser.add_subparsers(dest="action")
    create = command(actions, "create", schedule, "repeat a run or a sweep")
    with_settings(create, Config, "data=cohort.yaml name=study")
    create.add_argument("--cron", required=True, help="such as '0 6 * * 1' for Mondays at 6")
    create.add_argument("--timezone", help="such as Europe/Paris (this machine's)")
    command(actions, "list", schedule, "list the schedules")
    for action in ("pause", "resume", "remove"):
        command(actions, action, schedule, f"{action} a schedule", name="the `name` that it was created with")


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError
    return int(text)


@contextmanager
def _prefect_client(port: int = 0) -> Iterator[Any]:
    with server.prefect_api(port):
        from ..orchestration.engine import connected

        with connected() as client:
            yield client


def schedule(arguments: Namespace) -> None:
    members = compose(Config, arguments.overrides, arguments.config_dir, True) if arguments.action == "create" else []
    with _prefect_client() as client:
        from tzlocal import get_localzone_name

        from ..orchestration import schedules

        if members:
            check(members)
            schedules.create(client, members, arguments.cron, arguments.timezone or get_localzone_name() or "UTC")
        elif arguments.action not in ("list", None):
            schedules.change(client, arguments.name, arguments.action)
            terminal.line(f"{arguments.action.capitalize()}d", arguments.name)
        terminal.table(schedules.listing(client), empty="There is no schedule.")
        if members:
            terminal.say(f"\nIt fires while `leaspy-flow worker --queue {members[0].compute.queue}` runs.")


def worker(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), _prefect_client(PREFECT_PORT) as client:
        from ..orchestration import schedules

        schedules.serve(client, arguments.queue)


def up(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), server.prefect_api(arguments.prefect_port) as lease:
        from . import interfaces

        interfaces.serve(lease, arguments.mlflow_port)
