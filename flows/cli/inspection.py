"""`inspect`: how a file is read, and the settings that fit it."""

import shlex
from argparse import Namespace
from pathlib import Path

from leaspy_lib.errors import InputError

from ..config.composition import compose, to_yaml
from ..config.schema import Reading
from ..runtime import terminal
from .arguments import Commands, command, with_settings


def declare(commands: Commands) -> None:
    purpose = "show how a file is read, and suggest settings"
    parser = command(commands, "inspect", inspect, purpose, file="a table of visits")
    with_settings(parser, Reading, "data.sheet=Visits", files=False)
    parser.add_argument("--write", type=Path, metavar="YAML", help="save the settings, for `run data=YAML`")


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
