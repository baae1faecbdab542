"""`predict`: what a model expects of new patients."""

from argparse import Namespace
from pathlib import Path

from leaspy_lib.errors import InputError

from ..config.composition import compose
from ..config.schema import Reading
from ..runtime import terminal
from . import horizons
from .arguments import MODEL, Commands, command, with_settings


def declare(commands: Commands) -> None:
    parser = command(commands, "predict", predict, "forecast new patients", model=MODEL, file="their visits so far")
    with_settings(parser, Reading, "data.decimal=,", files=False)
    parser.add_argument("--horizon", type=horizons.horizons, help=horizons.HELP)
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals (0.95)")
    parser.add_argument("--output", type=Path, help="a CSV file for the forecast; other tables go beside it")


def predict(arguments: Namespace) -> None:
    [given] = compose(Reading, arguments.overrides)
    from leaspy_lib.data import write_csv

    from ..tracking import addresses

    predictor, output = addresses.predictor(arguments.model), arguments.output
    if output and (output.suffix.lower() != ".csv" or output.resolve() == arguments.file.resolve()):
        raise InputError("--output must end in .csv, and must not be the file of visits.")
    data = predictor.read(arguments.file, **given.data.given())
    durations = predictor.durations(data, arguments.horizon)
    tables = {name: predictor.table(name, data, durations, arguments.level) for name in predictor.table_names}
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
    if "extrapolated" in tables["forecast"] and (scope := predictor.model.scope):
        seen = scope.timeline.spell(scope.follow_up)
        terminal.line("Note", f"Rows marked `extrapolated` are beyond the follow-up that the model has seen, {seen}.")
    if not predictor.model.converged:
        terminal.line("Note", predictor.model.verdict)
