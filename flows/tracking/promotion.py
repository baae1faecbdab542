"""Registering a finished run, and deciding whether it becomes the champion. That must never make a lookup worse."""

from collections.abc import Callable
from typing import NamedTuple

from mlflow.entities.model_registry import ModelVersion

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import Evaluation

from ..config.schema import Config
from ..experiment import cohorts
from ..experiment.record import FEWEST_IN_CATEGORY, RISK_SCORE, Record, as_text, digest
from ..prediction import Predictor
from ..runtime import home
from . import registry
from .store import client, downloaded, reaching, unless_it_exists

Scorer = Callable[[Config], dict[str, float]]  # the cross-validated metrics of a configuration on the run's data
SCORES = (Evaluation.headline, RISK_SCORE)  # lower is better in both
HELD = "held_back"


class Entry(NamedTuple):
    """What became of a run in the registry. It is `held` if it is not the champion, and did not lose on its scores."""

    sentence: str
    held: bool


class Decision(NamedTuple):
    promoted: bool
    reason: str
    champion_scores: dict[str, float] | None = None


def register(record: Record, data: Data, score: Scorer) -> Entry:
    """Add the run's logged model as a version, once however often it is called."""
    name, run_id = record.config.name, str(record.run_id)
    if not record.is_withheld:
        with reaching(), home.lock(f"registry-{digest(name)[:16]}"):
            with unless_it_exists():
                client().create_registered_model(name)
            champion = registry.aliases(name).get(registry.CHAMPION)
            if not (version := _version_of(record)):
                tags = _tags(record, champion, _decide(record, champion, data, score))
                source = f"{client().get_run(run_id).info.artifact_uri}/model"
                version = client().create_model_version(name, source, run_id, tags)
            tags = version.tags
            if tags["promoted"] == "true" and tags.get("challenged") == champion and "settled" not in tags:
                registry.promote(version)
            client().set_model_version_tag(name, version.version, "settled", "true")  # so a later rollback stands
    return entry(record)


def entry(record: Record) -> Entry:
    if record.is_withheld:
        return Entry(
            f"It is not registered, and MLflow has only its settings and metrics: fewer than {FEWEST_IN_CATEGORY} "
            f"subjects hold a category of {', '.join(record.revealing)}, so the model would describe them. "
            "Group the categories, or allow it with tracking.subjects=true.",
            held=True,
        )
    with reaching():
        if not (version := _version_of(record)):
            return Entry("Its version has been deleted from the registry.", held=False)
        is_champion = registry.aliases(version.name).get(registry.CHAMPION) == str(version.version)
    held, address = HELD in version.tags and not is_champion, f"{version.name}/{version.version}"
    remedy = f" To use it all the same: leaspy-flow models promote '{address}'" if held else ""
    return Entry(f"models:/{address}. {version.tags['decision']}{remedy}", held)


def _version_of(record: Record) -> ModelVersion | None:
    """Others may have registered the same run, under any name."""
    found = client().search_model_versions(f"run_id = '{record.run_id}'")
    return next((each for each in found if each.name == record.config.name and registry.is_ours(each)), None)


def _tags(record: Record, champion: str | None, decision: Decision) -> dict[str, str]:
    tags = {
        "kind": record.config.model.kind,
        "outcomes": list(record.outcomes),
        "fingerprint": record.fingerprint,
        "converged": record.converged,
        **{name: record.metrics.get(name) for name in SCORES},
        "challenged": champion,
        **{f"champion_{name}": value for name, value in (decision.champion_scores or {}).items()},
        "promoted": decision.promoted,
        HELD: None if decision.promoted or decision.champion_scores else True,
        "decision": decision.reason,
    }
    return as_text(tags)


def _decide(record: Record, champion: str | None, data: Data, score: Scorer) -> Decision:
    stays = f"Version {champion} stays champion" if champion else "There is no champion yet"
    replaces = f"It replaces version {champion} as champion"
    if not record.converged:
        return Decision(False, f"{stays}: this fit did not converge.")
    if champion is None:
        return Decision(True, "It is the champion, as there was none.")
    try:
        with registry.fit_of(registry.find(f"{record.config.name}/{champion}")) as folder:
            holder, incumbent = Record.read(folder), Predictor.load(folder)
    except InputError as error:
        return Decision(False, f"{stays}: the two cannot be compared. {error}")
    with downloaded(str(record.run_id), registry.FIT) as folder:
        loss = Predictor.load(folder).shortfall(incumbent)
    change = None if record.config.new_cohort else cohorts.change(holder, data)
    if objection := change or loss or _was_rolled_back(record, champion):
        return Decision(False, f"{stays}: {objection}.")
    if not holder.converged:
        return Decision(True, f"{replaces}: that fit did not converge.")
    if holder.scales != record.scales:
        return Decision(False, f"{stays}: it has other outcomes or ranges, so the two cannot be compared.")

    rival = record.config.model_copy(update={"model": holder.config.model, "algorithm": holder.config.algorithm})
    if rival == record.config:
        same = {name: record.metrics[name] for name in SCORES if name in record.metrics}
        return Decision(True, f"{replaces}: it has the same configuration.", same)
    names = SCORES if "risks" in incumbent.table_names else SCORES[:1]
    if lacking := [name for name in names if name not in record.metrics]:
        return Decision(False, f"{stays}: this run has no cross-validated score to compare ({lacking[0]}).")
    is_scored = all(holder.comparable.get(name) == record.comparable[name] for name in names)
    metrics = holder.metrics if is_scored and holder.environment == record.environment else score(rival)
    if not metrics.keys() >= set(names):
        return Decision(False, f"{stays}: its configuration cannot be fitted and scored in every fold of these data.")
    wins = all(record.metrics[name] <= metrics[name] for name in names)
    figures = ", and ".join(f"{name} is {record.metrics[name]:.4f} here against {metrics[name]:.4f}" for name in names)
    reason = f"{replaces if wins else stays}: {figures} for that version's configuration on the same data and folds."
    return Decision(wins, reason, {name: metrics[name] for name in names})


def _was_rolled_back(record: Record, champion: str) -> str | None:
    """A version that is newer than the champion and once had the alias lost it by someone's choice."""
    for version in registry.versions(record.config.name):
        was_dropped = int(version.version) > int(champion) and registry.REPLACED in version.tags
        if was_dropped and registry.is_ours(version) and version.tags["fingerprint"] == record.fingerprint:
            with registry.fit_of(version) as folder:
                if (dropped := Record.find(folder)) and dropped.config.model == record.config.model:
                    return f"version {version.version}, with the same data and model, was rolled back"
    return None
