"""`predict`: what a model expects of new patients."""

import re
from argparse import Namespace
from pathlib import Path

from leaspy_lib.errors import InputError

from ..config.composition import compose
from ..config.schema import Reading
from ..runtime import terminal
from . import horizons
from .arguments import MODEL, Commands, command, with_settings

# By which a file is known for an earlier answer, and may be replaced.
TELLING_COLUMNS: dict[str, list[str | re.Pattern[str]]] = {
    "forecast": ["outcome", "estimate", "lower", "upper"],
    "individual_parameters": [re.compile("xi|first_visit|level_.+")],  # with a clock, a trend, or levels alone
    "stage": ["disease_age", "lower", "upper"],
    "risks": ["survival", "cif_1"],
}
TELLING_HEAD = "<title>Forecasts by leaspy-flow</title>"


def declare(commands: Commands) -> None:
    parser = command(commands, "predict", predict, "forecast new patients", model=MODEL, file="their visits so far")
    with_settings(parser, Reading, "data.decimal=,", files=False)
    parser.add_argument("--horizon", type=horizons.horizons, help=horizons.HELP)
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals (0.95)")
    parser.add_argument("--output", type=Path, help="a CSV file for the forecast; other tables go beside it")
    parser.add_argument(
        "--report",
        nargs="?",
        const="",
        metavar="HTML",
        help="also write a page about each patient; by default beside the output, or forecast.html",
    )


def predict(arguments: Namespace) -> None:
    [given] = compose(Reading, arguments.overrides)
    from leaspy_lib.data import write_csv

    from ..experiment import outputs
    from ..tracking import addresses

    predictor, output = addresses.predictor(arguments.model), arguments.output
    paths = _paths(output, predictor.table_names) if output else {}
    inputs = [arguments.file.expanduser(), *given.data.files]
    for name, path in paths.items():
        outputs.check_table(path, TELLING_COLUMNS[name], inputs)
    if page := _page(arguments.report, output):
        outputs.check_page(page, TELLING_HEAD, inputs)
    data = predictor.read(arguments.file, **given.data.given())
    durations = predictor.durations(data, arguments.horizon)
    tables = {name: predictor.table(name, data, durations, arguments.level) for name in predictor.table_names}
    if page:
        from leaspy_lib.report import write_patient_report

        write_patient_report(page, predictor.model, data, durations, arguments.level)
        terminal.line("Wrote", page)
    for name, table in tables.items():
        if output is None:
            terminal.say(f"\n{name}")
            terminal.table(table)
        else:
            write_csv(table, paths[name])
            terminal.line("Wrote", f"{paths[name]}, {len(table):,} rows")
    for reason, number in data.dropped.items():
        terminal.line("Left out", f"{reason}: {number:,}")
    if "extrapolated" in tables["forecast"] and (scope := predictor.model.scope):
        seen = scope.timeline.spell(scope.follow_up)
        terminal.line("Note", f"Rows marked `extrapolated` are beyond the follow-up that the model has seen, {seen}.")
    if not predictor.model.converged:
        terminal.line("Note", predictor.model.verdict)


def _page(report: str | None, output: Path | None) -> Path | None:
    if report is None:
        return None
    page = Path(report) if report else (output or Path("forecast")).with_suffix(".html")
    if page.suffix.lower() != ".html":
        raise InputError("--report takes a file that ends in .html.")
    return page.expanduser()


def _paths(output: Path, tables: list[str]) -> dict[str, Path]:
    if output.suffix.lower() != ".csv":
        raise InputError("--output must end in .csv.")
    output = output.expanduser()
    return {name: output if name == "forecast" else output.with_stem(f"{output.stem}_{name}") for name in tables}
