"""The `leaspy-flow` command: its arguments, and how it ends."""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from leaspy_lib.errors import InputError

from . import home
from .failures import Failure

EXAMPLES = """examples:
  leaspy-flow run                                         the bundled example
  leaspy-flow inspect visits.xlsx --write cohort.yaml
  leaspy-flow run data=cohort.yaml model=logistic name=study output=results
  leaspy-flow sweep data=cohort.yaml model.source_dimension=0,1,2 seed=0,1 name=study
  leaspy-flow predict models:/study@champion new-visits.csv --horizon 2 --output forecast.csv"""
MODEL = "models:/NAME@champion, models:/NAME/VERSION, or a model file"


def times(text: str) -> list[float]:
    return sorted({float(each) for each in text.split(",")})


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError
    return int(text)


def _command(commands: Any, name: str, purpose: str, /, **positionals: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=purpose, description=purpose)
    for argument, meaning in positionals.items():
        parser.add_argument(argument, help=meaning, type=Path if argument == "file" else str)
    return parser


def _settings(parser: ArgumentParser, example: str, files: bool = True) -> ArgumentParser:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, such as {example}")
    if files:
        parser.add_argument("--config-dir", type=Path, help="your own data/, model/ or experiment/ files")
    return parser


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="leaspy-flow",
        description="Disease progression models in one reproducible pipeline.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("leaspy-flow"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    inspect = _command(commands, "inspect", "show how a file is read, and suggest settings", file="a table of visits")
    _settings(inspect, "data.sheet=Visits", files=False)
    inspect.add_argument("--write", type=Path, metavar="YAML", help="save the settings, for `run data=YAML`")
    run = _command(commands, "run", "fit, evaluate, report and register a model")
    _settings(run, "data=file data.path=visits.csv model=joint seed=1 name=study output=results")
    sweep = _command(commands, "sweep", "run many configurations, rank them and register the best")
    _settings(sweep, "model=logistic,linear seed=0,1, or experiment=sources")

    predict = _command(commands, "predict", "forecast new patients", model=MODEL, file="their visits so far")
    _settings(predict, "data.decimal=,", files=False)
    predict.add_argument("--horizon", type=times, default=[1.0], help="time after the last visit, as 2 or 1,2,5 (1)")
    predict.add_argument("--level", type=float, default=0.95, help="of the intervals (0.95)")
    predict.add_argument("--output", type=Path, help="a CSV file for the forecast; other tables go beside it")
    _settings(_command(commands, "recovery", "simulate from a model and refit it", model=MODEL), "study.n_subjects=50")
    _settings(_command(commands, "trial", "the power of a two-arm trial", model=MODEL), "study.slowing=0.25")

    models = _command(commands, "models", "list, show, promote and roll back versions").add_subparsers(dest="action")
    listing = _command(models, "list", "the versions that meet every condition")
    listing.add_argument("name", nargs="?")
    for condition in ("--outcome", "--kind", "--fingerprint"):
        listing.add_argument(condition)
    _command(models, "show", "a version's figures, and the decision on it", model="NAME, or NAME/VERSION")
    _command(models, "promote", "make a version the champion", model="NAME/VERSION")
    _command(models, "rollback", "go back to the previous champion", name="of the registered model")
    compare = _command(commands, "compare", "put runs side by side")
    compare.add_argument("runs", nargs="+", help="run IDs, or models:/NAME/VERSION")
    reproduce = _command(commands, "reproduce", "replay a run and compare", run="a run ID, or models:/NAME/VERSION")
    reproduce.add_argument("--data", type=Path, help="the run's data file, if it has moved")

    up = _command(commands, "up", "serve the Prefect and MLflow interfaces on this machine")
    up.add_argument("--prefect-port", type=port, default=4200, help="any free one if it is taken (4200)")
    up.add_argument("--mlflow-port", type=port, default=5000, help="any free one if it is taken (5000)")
    worker = _command(commands, "worker", "carry out scheduled runs")
    worker.add_argument("--queue", choices=["cpu", "gpu"], default="cpu")
    schedule = _command(commands, "schedule", "create, list, pause and remove schedules").add_subparsers(dest="action")
    create = _settings(_command(schedule, "create", "repeat a run or a sweep"), "data=cohort.yaml name=study")
    create.add_argument("--cron", required=True, help="such as '0 6 * * 1' for Mondays at 6")
    create.add_argument("--timezone", help="such as Europe/Paris (this machine's)")
    _command(schedule, "list", "list the schedules")
    for action in ("pause", "resume", "remove"):
        _command(schedule, action, f"{action} a schedule", name="the `name` that it was created with")
    return parser


def parse(words: Sequence[str] | None) -> Namespace:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(words)  # argparse takes settings only up to the first option
    if rest and "overrides" in arguments and not any(word.startswith("-") for word in rest):
        arguments.overrides = [*arguments.overrides, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def main(words: Sequence[str] | None = None) -> None:
    arguments = parse(words)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    home.collect_garbage_rarely()
    try:
        home.prepare_environment()
        from . import commands

        getattr(commands, "study" if arguments.command in ("recovery", "trial") else arguments.command)(arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, Failure, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        print("Interrupted. The same command takes the work up again.", file=sys.stderr)
        sys.exit(130)
