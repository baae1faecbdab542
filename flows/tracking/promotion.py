"""Registering a finished run, and deciding whether it becomes the champion."""

from collections.abc import Callable
from typing import NamedTuple

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import Evaluation

from ..config.schema import Config
from ..experiment.record import Record, as_text, digest
from ..runtime import home
from . import registry
from .store import client, reaching, unless_it_exists

Scorer = Callable[[Config, Data], Evaluation]
METRIC = Evaluation.headline


class Decision(NamedTuple):
    promoted: bool
    reason: str
    champion_score: float | None = None


def register(record: Record, run_id: str, data: Data, score: Scorer) -> str:
    """Add the run's logged model as a version, once however often it is called. Returns a sentence on what happened."""
    name = record.config.name
    with reaching(), home.lock(f"registry-{digest(name)[:16]}"):
        with unless_it_exists():
            client().create_registered_model(name)
        champion = registry.aliases(name).get(registry.CHAMPION)
        if found := client().search_model_versions(f"run_id = '{run_id}'"):
            version = found[0]
        else:
            decision = _decide(record, champion, data, score)
            source = f"{client().get_run(run_id).info.artifact_uri}/model"
            version = client().create_model_version(name, source, run_id, _tags(record, champion, decision))
        tags = version.tags
        if tags["promoted"] == "true" and tags.get("challenged") == champion and "settled" not in tags:
            registry.promote(version)
        client().set_model_version_tag(name, version.version, "settled", "true")  # so a later rollback stands
    return f"models:/{name}/{version.version}. {tags['decision']}"


def _tags(record: Record, champion: str | None, decision: Decision) -> dict[str, str]:
    tags = {
        "kind": record.config.model.kind,
        "outcomes": list(record.outcomes),
        "fingerprint": record.fingerprint,
        "converged": record.converged,
        METRIC: record.metrics.get(METRIC),
        "challenged": champion,
        f"champion_{METRIC}": decision.champion_score,
        "promoted": decision.promoted,
        "decision": decision.reason,
    }
    return as_text(tags)


def _decide(record: Record, champion: str | None, data: Data, score: Scorer) -> Decision:
    if champion is None:
        return Decision(True, "It is the champion, as there was none.")
    stays, own = f"Version {champion} stays champion", record.metrics.get(METRIC)
    if not record.converged:
        return Decision(False, f"{stays}: this fit did not converge.")
    try:
        with registry.fit_of(registry.find(f"{record.config.name}/{champion}")) as folder:
            holder = Record.read(folder)
        if holder.outcomes != record.outcomes:
            remedy = "`leaspy-flow models promote` with this version makes it the champion all the same."
            return Decision(False, f"{stays}: it has other outcomes or ranges, so the two cannot be compared. {remedy}")
        rival = record.config.model_copy(update={"model": holder.config.model, "algorithm": holder.config.algorithm})
        if rival == record.config:
            return Decision(True, f"It replaces version {champion} as champion: it has the same configuration.", own)
        if own is None:
            return Decision(False, f"{stays}: this run has no cross-validated score to compare.")
        is_scored = holder.comparable.get(METRIC) == record.comparable[METRIC]
        metrics = holder.metrics if is_scored and holder.environment == record.environment else None
        other = (metrics or score(rival, data).metrics).get(METRIC)
    except InputError as error:
        return Decision(False, f"{stays}: its configuration cannot be evaluated on these data. {error}")
    if other is None:
        return Decision(False, f"{stays}: its configuration cannot be fitted in every fold of these data.")
    verdict = f"It replaces version {champion} as champion" if own <= other else stays
    figures = f"{METRIC} is {own:.4f} here, and {other:.4f} for that version's configuration on the same data and folds"
    return Decision(own <= other, f"{verdict}: {figures}.", other)
