"""What the commands' declarations share."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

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
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, such as {example}")
    if files:
        parser.add_argument("--config-dir", type=Path, help="your own data/, model/ or experiment/ files")
    return parser
