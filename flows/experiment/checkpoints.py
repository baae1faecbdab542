"""The fits of runs that have not finished, by the run's key."""

from pathlib import Path

from leaspy_lib import load
from leaspy_lib.errors import InputError
from leaspy_lib.models import Model

from ..runtime import home
from ..runtime.failures import confidential


def unfinished_fit(key: str) -> Path:
    """Where the library keeps its checkpoint."""
    return home.folder("checkpoints") / f"{key}.checkpoint"


def finished_fit(key: str) -> Model | None:
    """None if there is none, or if it is damaged: it can be made again."""
    try:
        return load(unfinished_fit(key).with_suffix(".json"))
    except InputError:
        return None


def keep(key: str, model: Model) -> None:
    with confidential("fit"):
        model.save(unfinished_fit(key).with_suffix(".json"))


def notes(key: str) -> list[str]:
    if finished_fit(key):
        return ["The fit was taken from an interrupted run."]
    return ["The fit went on from the checkpoint of an interrupted run."] if unfinished_fit(key).exists() else []


def forget(key: str) -> None:
    for path in home.folder("checkpoints").glob(f"{key}.*"):
        path.unlink(missing_ok=True)
