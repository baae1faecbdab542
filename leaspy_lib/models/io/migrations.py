"""Model files of earlier formats, brought up to the current one."""

from typing import Any

Document = dict[str, Any]


def upgraded(document: Document) -> Document:
    return _from_format_1(document) if document["version"] < 2 else document


def _from_format_1(document: Document) -> Document:
    """Those models took a value at a limit as it stood, and listed standard errors in the order of their traces."""
    outcomes = {name: fields | {"censored": False} for name, fields in document["outcomes"].items()}
    state = dict(document["state"])
    if "blueprint" in state:
        state["blueprint"] = {name: value for name, value in state["blueprint"].items() if name != "top_levels"}
        state |= {"directions": {}, "n_subjects": 0}
        if state["uncertainty"] is not None:
            labels = [name for name in state["traces"] if name not in ("iteration", "log_likelihood")]
            state["uncertainty"] = dict(zip(labels, state["uncertainty"], strict=True))
    return document | {"outcomes": outcomes, "state": state}
