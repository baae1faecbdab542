"""A registered version's validations, each kept as one of its tags."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel, ValidationError

from leaspy_lib.data import Data

from ..experiment.record import figures
from .store import client, reaching

PREFIX = "validation."
SHOWN = 10


class Verdict(BaseModel):
    date: str  # in UTC
    run_id: str
    cohort: str
    figures: list[str]
    own_share: float
    degraded: list[str]

    @classmethod
    def of(cls, run_id: str, data: Data, metrics: dict[str, float], degraded: list[str]) -> Self:
        return cls(
            date=f"{datetime.now(UTC):%F %T.%f}",
            run_id=run_id,
            cohort=f"{data.n_subjects:,} subjects and {data.n_visits:,} visits, data {data.fingerprint()[:12]}",
            figures=[f"{heading}: {text}" for heading, text in figures(metrics)],
            own_share=metrics.get("own_share", 0),
            degraded=degraded,
        )

    @property
    def sentence(self) -> str:
        if self.degraded:
            return f"The model has degraded. {' '.join(self.degraded)}"
        return (
            "There is no sign that the model has degraded." if self.figures else "There are too few subjects to judge."
        )


def keep(version: ModelVersion, key: str, verdict: Verdict) -> None:
    """The `key` stands for data, settings and code: the same validation again takes the earlier one's place."""
    with reaching():
        client().set_model_version_tag(version.name, version.version, PREFIX + key, verdict.model_dump_json())


def of(version: ModelVersion) -> dict[str, Verdict]:
    """By key, oldest first. Others may have set tags of their own."""
    found = {}
    for tag, text in version.tags.items():
        if tag.startswith(PREFIX):
            with suppress(ValidationError):
                found[tag.removeprefix(PREFIX)] = Verdict.model_validate_json(text)
    return dict(sorted(found.items(), key=lambda item: item[1].date))


def described(version: ModelVersion) -> dict[str, str]:
    """The latest ones in words, by date."""
    texts = {}
    for verdict in list(of(version).values())[-SHOWN:]:
        own = [f"About {verdict.own_share:.0%} of the subjects are the model's own."] * (verdict.own_share > 0)
        rows = [verdict.sentence, *own, *verdict.figures, verdict.cohort, f"run {verdict.run_id}"]
        texts[f"{verdict.date[:19]} UTC"] = "\n".join(rows)
    return texts
