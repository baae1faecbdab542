"""What a result depends on, and the record that lets a run be skipped, compared and replayed."""

import hashlib
import json
import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

import leaspy_lib
from leaspy_lib.errors import InputError

from ..config.schema import Config

PACKAGES = ["leaspy-flow", "torch", "numpy", "pandas", "pyarrow", "scipy", "scikit-learn", "matplotlib"]
RECORD = "run.json"
# These decide where work is done and kept, not what comes of it.
PLACES: dict[str, Any] = {"output": True, "compute": {"queue", "workers", "scheduler"}}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """The values that are set, for tags and labels."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in values.items()
        if value is not None
    }


@cache
def environment() -> dict[str, str]:
    """The platform, the versions, and a digest of this project's source, which also tells edited copies apart."""
    sources = [
        sorted(Path(module).parent.rglob("*.py")) for module in (str(leaspy_lib.__file__), Path(__file__).parent)
    ]
    return {
        "platform": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "source": digest([path.read_text(encoding="utf-8") for paths in sources for path in paths])[:16],
    } | {package: metadata.version(package) for package in PACKAGES}


def settings_key(config: Config) -> str:
    return digest(config.model_dump(exclude=PLACES))


def run_key(config: Config, fingerprint: str) -> str:
    """Equal for two runs exactly when data, settings and code are."""
    return digest(settings_key(config), fingerprint, environment())


class Record(BaseModel):
    """What run.json holds. It says nothing about any one subject."""

    config: Config
    key: str
    fingerprint: str
    environment: dict[str, str]
    threads: int
    outcomes: dict[str, dict[str, Any]]
    converged: bool
    verdict: str
    notes: list[str]
    metrics: dict[str, float]
    comparable: dict[str, str]  # by metric, the preferred one first: equal for the runs that it can rank
    seconds: dict[str, float]
    run_id: str | None = None
    files: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / RECORD).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise InputError(f"There is no {RECORD} that this version of leaspy-flow can read.") from None

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        try:
            return cls.read(folder)
        except InputError:
            return None
