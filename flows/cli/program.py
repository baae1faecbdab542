"""The `leaspy-flow` command: its arguments, and how it ends."""

import atexit
import os
import signal
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata

import argcomplete

from leaspy_lib.errors import InputError

from ..runtime import home, terminal
from ..runtime.failures import Failure, reason
from . import completion, experiments, forecasts, inspection, models, services

EXAMPLES = """examples:
  leaspy-flow run                                         the bundled example
  leaspy-flow inspect visits.xlsx --write cohort.yaml
  leaspy-flow run data=cohort.yaml model=logistic name=study output=results
  leaspy-flow sweep data=cohort.yaml model.source_dimension=0,1,2 seed=0,1 name=study
  leaspy-flow predict models:/study@champion new-visits.csv --horizon 2 --output forecast.csv"""


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="leaspy-flow",
        description="Disease progression models in one reproducible pipeline.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("leaspy-flow"))
    completion.declare(parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (inspection, experiments, forecasts, models, services):
        module.declare(commands)
    return parser


def parse(words: Sequence[str] | None) -> Namespace:
    parser = build_parser()
    argcomplete.autocomplete(parser, always_complete_options=False)
    arguments, rest = parser.parse_known_args(words)  # argparse takes settings only up to the first option
    if rest and "overrides" in arguments and not any(word.startswith("-") for word in rest):
        arguments.overrides = [*arguments.overrides, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def main(words: Sequence[str] | None = None) -> None:
    terminal.use_utf8()
    status = _perform(parse(words))
    if words is None:  # the process is the command's own, and taking its modules apart would take 0.2 s
        atexit._run_exitfuncs()
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    if status:
        sys.exit(status)


def _perform(arguments: Namespace) -> int:
    """Returns the exit status."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    home.collect_garbage_rarely()
    try:
        home.prepare_environment()
        arguments.handler(arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, Failure, OSError) as error:
        print(f"Error: {reason(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command takes the work up again.", file=sys.stderr)
        return 130
    return 0
