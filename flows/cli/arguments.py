"""What the commands' declarations share."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from leaspy_lib.errors import unknown

from ..config.composition import compose, to_yaml
from ..runtime import terminal
from . import completion

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"
MODEL = "models:/NAME@champion, models:/NAME/VERSION, or a model file"


def command(
    commands: Commands, name: str, handler: Callable[[Namespace], None], purpose: str, /, **positionals: str
) -> ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=purpose)
    parser.set_defaults(handler=handler)
    for argument, meaning in positionals.items():
        parser.add_argument(argument, help=meaning, type=Path if argument == "file" else str)
    return parser


def with_settings(parser: ArgumentParser, schema: type, example: str, files: bool = True) -> ArgumentParser:
    """Let the command take `key=value` arguments, and with `files` a folder of the user's own."""
    parser.set_defaults(schema=schema)
    overrides = parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help=f"settings, such as {example}"
    )
    overrides.completer = completion.settings  # type: ignore[attr-defined]
    if files:
        parser.add_argument("-cd", "--config-dir", type=Path, help="your own data/, model/ or experiment/ files")
        parser.add_argument("-c", "--cfg", choices=["job"], help="print the configuration, and do nothing else")
        parser.add_argument("-p", "--package", metavar="SECTION", help="with --cfg: only this section")
        parser.add_argument("--resolve", action="store_true", help=SUPPRESS)  # Hydra's; --cfg always resolves
    return parser


def jobs(arguments: Namespace, sweeping: bool = False) -> list[Any]:
    """The configurations of a command that takes files. With --cfg it prints them, and the command ends."""
    composed: list[Any] = compose(arguments.schema, arguments.overrides, arguments.config_dir, sweeping)
    if not arguments.cfg:
        return composed
    documents = [job.model_dump() for job in composed]
    if (section := arguments.package) is not None:
        if section not in (sections := [name for name, value in documents[0].items() if isinstance(value, dict)]):
            raise unknown("section", section, sections)
        documents = [document[section] for document in documents]
    terminal.say("---\n".join(map(to_yaml, documents)).rstrip())
    sys.exit(0)
