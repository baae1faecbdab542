"""Names and paths stay as they were written, though YAML reads No as false and 010 as 8."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

import yaml

PATHS = {"output", "data.path", "data.subjects"}
TEXTS = {*PATHS, "name", "study.outcome", "study.arm", "study.control", "compute.scheduler"}
YES_OR_NO = re.compile("yes|no|on|off", re.IGNORECASE)
Keys = tuple[str, ...]  # of keys, from the top of a configuration
SEPARATOR = os.sep


def reader_types() -> dict[str, Any]:
    from leaspy_lib.data import Layout, Outcome  # and so pandas, but not PyTorch

    return {f"data.{name}": kind for name, kind in get_type_hints(Layout).items()} | get_type_hints(Outcome)


def is_text(key: str) -> bool:
    """Whether the setting can only be text. For those of the reader, the library's own types decide."""
    return key in TEXTS or (key.startswith("data.") and reader_types().get(key) in (str, str | None))


def with_separators(key: str, text: str) -> str:
    r"""On Windows, the backslash of results\${name} parts two folders, and is no escape."""
    return re.sub(r"(?<!\\)\\\$\{", r"\\\\${", text) if SEPARATOR == "\\" and key in PATHS else text


def quoted(document: str, place: str) -> str:
    """The YAML `document` of the section or setting `place`, with quotes around each name that YAML would change."""
    changes = dict(_changes(yaml.compose(document, yaml.SafeLoader), tuple(filter(None, place.split(".")))))
    for node in sorted(changes, key=lambda node: -node.start_mark.index):
        start, end = node.start_mark.index, node.end_mark.index
        if document[start] not in "&!":  # an anchor or a tag shows that its author knows YAML
            document = document[:start] + json.dumps(changes[node], ensure_ascii=False) + document[end:]
    return document


def _changes(node: yaml.Node | None, path: Keys) -> Iterator[tuple[yaml.ScalarNode, str]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if _is_converted(key):
                yield key, key.value
            yield from _changes(value, (*path, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _changes(item, (*path, ""))
    elif isinstance(node, yaml.ScalarNode):
        text = with_separators(".".join(path), node.value)
        if text != node.value or (_is_converted(node) and _is_name(node.value, path)):
            yield node, text


def _is_converted(node: yaml.Node) -> bool:
    """OmegaConf takes more for a number than PyYAML's tags show, such as 1e3."""
    is_plain = isinstance(node, yaml.ScalarNode) and node.style is None
    return is_plain and (node.tag.endswith((":bool", ":int", ":float")) or node.value[:1].isdigit())


def _is_name(text: str, path: Keys) -> bool:
    key = ".".join(path)
    if not (YES_OR_NO.fullmatch(text) or re.fullmatch(r"0\d+", text)):
        return is_text(key)
    if path[:1] == ("data",):
        kind = reader_types().get(key, reader_types().get(path[-1]))
        return not {bool, float} & {kind, *get_args(kind)}
    return is_text(key) or (path[:1] != ("sweep",) and path[-1:] == ("",))
