"""Completion in the shell, of commands, options, groups and settings."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any, NoReturn

import argcomplete
import yaml

from ..config.composition import PACKAGED, groups_in, section_in
from ..config.text import reader_types

SHELLS = ("bash", "zsh", "fish", "powershell")


class PrintScript(Action):
    def __call__(self, parser: ArgumentParser, _: Namespace, shell: Any, option: str | None = None) -> NoReturn:
        print(argcomplete.shellcode([parser.prog], shell=shell))
        parser.exit()


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-sc",
        "--shell-completion",
        action=PrintScript,
        type=lambda text: text.removeprefix("install="),  # as Hydra's programs take it
        choices=SHELLS,
        help="print the script that sets up completion",
    )


def settings(prefix: str, parsed_args: Namespace, **_: Any) -> list[str]:
    """The arguments that may begin with `prefix`. With none, the shell offers files."""
    sections = {name: section_in(field.annotation) for name, field in parsed_args.schema.model_fields.items()}
    groups = groups_in(PACKAGED) if "config_dir" in parsed_args else {}
    name, sign = (prefix.partition("=" if "=" in prefix else "."))[:2]
    if sign == "=":
        return [f"{name}={choice}" for choice in groups.get(name, [])]
    if not sign:
        chosen = [
            f"{group}=" for group in groups if group in sections or (group == "experiment" and "model" in sections)
        ]
        return [*chosen, *(f"{name}." if section else f"{name}=" for name, section in sections.items())]
    if not (section := sections.get(name)):
        return []
    in_files = [key for file in PACKAGED.glob(f"{name}/*.yaml") for key in yaml.safe_load(file.read_bytes())]
    keys = {f"{name}.{key}" for key in (*section.model_fields, *in_files) if key != "defaults"}
    return [f"{key}=" for key in sorted(keys.union(reader_types()) if name == "data" else keys)]
