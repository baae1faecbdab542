"""What each command does. Heavy imports wait until the configuration has been checked."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from leaspy_lib.errors import InputError

from . import server, terminal
from .config import compose, to_yaml
from .failures import missing_extra
from .schema import Config, Reading, Recovery, Sweep, Trial

PREFECT_PORT = 4200


def run(arguments: Namespace) -> None:
    [config] = compose(Config, arguments.overrides, arguments.config_dir)
    with server.prefect_api():
        from .run import run as flow

        _start(flow, config)


def sweep(arguments: Namespace) -> None:
    plan = Sweep.of(compose(Config, arguments.overrides, arguments.config_dir, sweeping=True))
    if plan.base.compute.scheduler and not find_spec("distributed"):
        raise missing_extra("compute.scheduler", "dask")
    with server.prefect_api():
        from .sweep import sweep as flow

        _start(flow, plan)


def study(arguments: Namespace) -> None:
    schema = Recovery if arguments.command == "recovery" else Trial
    [job] = compose(schema, arguments.overrides, arguments.config_dir)
    with server.prefect_api():
        from . import studies

        _start(getattr(studies, arguments.command), job, arguments.model)


def _start(flow: Any, *parameters: Any) -> None:
    from . import orchestration, tracking

    if not tracking.own_store():
        with tracking.reaching():
            tracking.client()  # while Prefect's server is still starting
    with orchestration.connected():
        flow(*parameters)


def inspect(arguments: Namespace) -> None:
    [given] = compose(Reading, arguments.overrides)
    from leaspy_lib.data import inspect_file
    from leaspy_lib.files import replacing

    target: Path | None = arguments.write
    if target and target.suffix not in (".yaml", ".yml"):
        raise InputError(f"--write takes a file that ends in .yaml, and {target} does not.")
    if target and target.exists():
        raise InputError(f"{target} already exists. Delete it, or write to a new file.")
    found = inspect_file(arguments.file, **given.data.given())
    terminal.say(f"{found}\n")
    if target:
        comments = "".join(f"# {line}\n" for note in found.notes for line in note.splitlines())
        settings = {"path": str(arguments.file.expanduser().absolute())} | found.settings
        with replacing(target) as temporary:
            temporary.write_text(comments + to_yaml(settings), encoding="utf-8")
        terminal.say(f"Check {target}, then: leaspy-flow run {shlex.quote(f'data={target}')}")
    else:
        terminal.say("Add --write cohort.yaml to keep these settings for `leaspy-flow run data=cohort.yaml`.")
    if found.problems:
        raise InputError("With these settings the file cannot be fitted: see the problems above.")


def predict(arguments: Namespace) -> None:
    [given] = compose(Reading, arguments.overrides)
    from leaspy_lib.data import write_csv

    from . import addresses

    predictor, output = addresses.predictor(arguments.model), arguments.output
    if output and (output.suffix.lower() != ".csv" or output.resolve() == arguments.file.resolve()):
        raise InputError("--output must end in .csv, and must not be the file of visits.")
    data = predictor.read(arguments.file, **given.data.given())
    tables = {name: predictor.table(name, data, arguments.horizon, arguments.level) for name in predictor.table_names}
    for name, table in tables.items():
        if output is None:
            terminal.say(f"\n{name}")
            terminal.table(table)
        else:
            path = output if name == "forecast" else output.with_stem(f"{output.stem}_{name}")
            write_csv(table, path)
            terminal.line("Wrote", f"{path}, {len(table):,} rows")
    for reason, number in data.dropped.items():
        terminal.line("Left out", f"{reason}: {number:,}")
    if not predictor.model.converged:
        terminal.line("Note", predictor.model.verdict)


def models(arguments: Namespace) -> None:
    from . import registry, tracking

    with tracking.reaching():
        if arguments.action in ("list", None):
            conditions = (getattr(arguments, name, None) for name in ("name", "outcome", "kind", "fingerprint"))
            terminal.table(registry.listing(*conditions), empty="No registered model was found.")
            return
        version = (
            registry.roll_back(arguments.name) if arguments.action == "rollback" else registry.find(arguments.model)
        )
        if arguments.action == "show":
            terminal.say(registry.describe(version))
            return
        if arguments.action == "promote":
            registry.promote(version)
        terminal.say(f"The champion of {version.name} is now version {version.version}.")


def compare(arguments: Namespace) -> None:
    from . import history, tracking

    with tracking.reaching():
        history.compare(arguments.runs)


def reproduce(arguments: Namespace) -> None:
    from . import history, tracking

    with tracking.reaching():
        history.reproduce(arguments.run, arguments.data)


@contextmanager
def _prefect_client(port: int = 0) -> Iterator[Any]:
    with server.prefect_api(port):
        from .orchestration import connected

        with connected() as client:
            yield client


def schedule(arguments: Namespace) -> None:
    members = compose(Config, arguments.overrides, arguments.config_dir, True) if arguments.action == "create" else []
    with _prefect_client() as client:
        from tzlocal import get_localzone_name

        from . import schedules

        if members:
            schedules.create(client, members, arguments.cron, arguments.timezone or get_localzone_name() or "UTC")
        elif arguments.action not in ("list", None):
            schedules.change(client, arguments.name, arguments.action)
            terminal.line(f"{arguments.action.capitalize()}d", arguments.name)
        terminal.table(schedules.listing(client), empty="There is no schedule.")
        if members:
            terminal.say(f"\nIt fires while `leaspy-flow worker --queue {members[0].compute.queue}` runs.")


def worker(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), _prefect_client(PREFECT_PORT) as client:
        from . import schedules

        schedules.serve(client, arguments.queue)


def up(arguments: Namespace) -> None:
    with suppress(KeyboardInterrupt), server.prefect_api(arguments.prefect_port) as lease:
        from . import dashboard

        dashboard.serve(lease, arguments.mlflow_port)
