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
MODEL, RECORD = "model.json", "run.json"
FORMAT_VERSION = 2  # of run.json; the first has no number
RISK_SCORE = "brier"
FEWEST_IN_CATEGORY = 3  # the effects of a smaller category are those of its subjects
FIGURES = {
    "Fit": {"log_likelihood": "log-likelihood {:.1f}", "bic": "BIC {:.1f}"},
    "Held out": {
        "scaled_mae": "forecast error {:.3f} SD",
        "last_value_scaled_mae": "last value {:.3f}",
        "lme_scaled_mae": "linear mixed model {:.3f}",
        "boosting_scaled_mae": "gradient boosting {:.3f}",
        "coverage": "95% intervals cover {:.0%}",
    },
    "Events": {
        "auc": "AUC {:.3f}",
        "auc_lower": "at least {:.2f} by its 95% interval",
        "brier": "Brier score {:.3f}",
        "brier_null": "with one risk for all {:.3f}",
    },
}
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


def figures(metrics: Mapping[str, float]) -> list[tuple[str, str]]:
    """The main metrics in words, under their headings."""
    return [
        (heading, ", ".join(shown))
        for heading, templates in FIGURES.items()
        if (shown := [text.format(metrics[name]) for name, text in templates.items() if name in metrics])
    ]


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


class Damaged(InputError):
    """A record that is not JSON, as after a full disk or a power cut."""


class Record(BaseModel):
    """What run.json holds. It says nothing about any one subject."""

    version: int = FORMAT_VERSION
    config: Config
    key: str
    fingerprint: str
    environment: dict[str, str]
    threads: int
    outcomes: dict[str, dict[str, Any]]
    converged: bool
    verdict: str
    cautions: list[str] = []
    notes: list[str]
    metrics: dict[str, float]
    comparable: dict[str, str]  # by metric, the preferred one first: equal for the runs that it can rank
    seconds: dict[str, float]
    revealing: list[str] = []  # the model's covariates that have a rare category
    run_id: str | None = None
    files: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / RECORD
        try:
            document = json.loads(file.read_bytes())
        except (OSError, ValueError):
            raise Damaged(f"{file} is damaged or missing.") from None
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{file} has format version {version}, which is newer than this release. Upgrade it.")
        try:
            return cls.model_validate(document)
        except ValidationError:
            raise InputError(f"{file} is not the record of a run. Move it, or use another folder.") from None

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """For work that can be done again if its record is lost."""
        try:
            return cls.read(folder)
        except InputError:
            return None

    @property
    def scales(self) -> dict[str, list[Any]]:
        return {name: [each["best"], each["worst"], each["log"]] for name, each in self.outcomes.items()}

    @property
    def is_withheld(self) -> bool:
        """Whether the model, and the words about it, must be kept from Prefect and MLflow."""
        return bool(self.revealing) and not self.config.tracking.subjects

    def summary(self, for_storage: bool = False) -> list[tuple[str, str]]:
        """Lines of text under their headings."""
        if for_storage and self.is_withheld:
            return figures(self.metrics)
        cautions, notes = [("Caution", each) for each in self.cautions], [("Note", each) for each in self.notes]
        return [("Verdict", self.verdict), *cautions, *figures(self.metrics), *notes]
