"""What commands print."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a command loads this module before it has checked its configuration
    import pandas as pd


def use_utf8() -> None:
    """Redirected output would take a Windows code page, which has no room for a name such as Aβ42."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def say(text: str = "") -> None:
    print(f"{text}\n", end="", flush=True)  # in one piece, since a sweep's threads share the terminal


def headed(heading: str, text: object) -> str:
    return f"{heading:<12}{text}"


def line(heading: str, text: object) -> None:
    say(headed(heading, text))


def lines(items: Iterable[tuple[str, str]]) -> None:
    for heading, text in items:
        line(heading, text)


def as_text(frame: pd.DataFrame, index: bool = False) -> str:
    return frame.to_string(index=index, na_rep="", float_format="{:.6g}".format)


def table(frame: pd.DataFrame, index: bool = False, empty: str = "") -> None:
    say(as_text(frame, index) if len(frame) else empty)


def short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
