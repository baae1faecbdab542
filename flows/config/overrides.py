"""`key=value` arguments: Hydra's grammar, widened to the paths and column names that people really have."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, ValueType
from hydra.errors import HydraException
from omegaconf import OmegaConf

from leaspy_lib.errors import InputError

from .schema import MAX_MEMBERS
from .text import is_text, quoted, with_separators

DELETE = object()


class Axis(NamedTuple):
    """One argument. It has several values only in a sweep."""

    key: str
    values: list[Any]


def parse(argument: str, groups: dict[str, list[str]], sweeping: bool) -> Axis:
    """`groups` holds the files of each configuration group. A leading + is allowed, and never needed."""
    key, equals, text = argument.lstrip("+").partition("=")
    if key.startswith("~"):
        return Axis(key[1:], [DELETE])
    if not (key and equals):
        raise InputError(f"{argument!r} is not a setting. Write key=value, and quote a value that has spaces.")
    override = _by_hydra(text := with_separators(key, text))
    is_list = override is None or override.value_type == ValueType.SIMPLE_CHOICE_SWEEP
    is_plain = text != "null" and not text.startswith(("'", '"'))
    # Text is taken as typed: Hydra would read 007 as a number, and refuse accents, brackets and apostrophes.
    if (key in groups or is_text(key)) and is_plain and (is_list or not _is_sweep(override)):
        parts = text.split(",")
        return Axis(key, parts if sweeping and all(parts) and not Path(text).exists() else [text])
    if override is None:
        return Axis(key, [_by_yaml(key, text)])
    if not _is_sweep(override):
        return Axis(key, [override.value()])
    if not sweeping:
        raise InputError(f"{argument} has several values: use `leaspy-flow sweep`, or [{text}] for one list.")
    if isinstance(glob := override.value(), Glob):
        return Axis(key, glob.filter(groups.get(key, [])))
    if not override.is_discrete_sweep():
        raise InputError(f"{argument} has no end of values. List them, or use range(start,stop,step).")
    return Axis(key, list(itertools.islice(override.sweep_iterator(_plain), MAX_MEMBERS + 1)))


def _by_hydra(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def _is_sweep(override: Override | None) -> bool:
    return override is not None and override.is_sweep_override()


def _plain(element: Any) -> Any:
    """An element of a sweep, without Hydra's wrappers of quoted text."""
    if isinstance(element, list):
        return [_plain(each) for each in element]
    if isinstance(element, dict):
        return {key: _plain(each) for key, each in element.items()}
    return getattr(element, "text", element)


def _by_yaml(key: str, text: str) -> Any:
    """For lists and mappings of names that Hydra's grammar has no room for, such as {Mémoire (%): {best: 1}}."""
    if not text.startswith(("[", "{")):
        return text
    spaced = text if "'" in text or '"' in text else text.replace(":", ": ")
    return OmegaConf.to_container(OmegaConf.create(quoted(spaced, key)))
