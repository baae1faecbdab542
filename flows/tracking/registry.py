"""Registered models: their versions, and the `champion` alias."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pandas as pd
from mlflow.entities import RunData
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from leaspy_lib.errors import InputError, unknown

from . import validations
from .store import client, downloaded, every

CHAMPION = "champion"
REPLACED = "replaced"  # on a version: the champion that it took the alias from
FIT = "model/data/fit"  # where a run keeps model.json and run.json
OUR_TAGS = {"kind", "outcomes", "fingerprint", "converged", "promoted", "decision"}


def aliases(name: str) -> dict[str, str]:
    try:
        return {alias: str(version) for alias, version in client().get_registered_model(name).aliases.items()}
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    if known := [model.name for model in every(client().search_registered_models)]:
        raise unknown("model", name, known)
    raise InputError(
        f"There is no model {name!r}: none is registered yet. Make one with `leaspy-flow run name={name}`."
    )


def versions(name: str | None = None) -> list[ModelVersion]:
    """Of one name or of all, whoever registered them."""
    found = every(client().search_model_versions, name and f"name = {name!r}")
    return sorted(found, key=lambda version: (version.name, int(version.version)))


def is_ours(version: ModelVersion) -> bool:
    return bool(version.run_id) and version.tags.keys() >= OUR_TAGS


def run_of(version: ModelVersion) -> str:
    if not version.run_id:
        raise InputError(f"Version {version.version} of {version.name!r} was registered without a run.")
    return version.run_id


def find(address: str) -> ModelVersion:
    """From models:/name@alias or models:/name/version. The prefix is optional, and a bare name means its champion."""
    if not (match := re.fullmatch(r"(?:models:/)?([^/@]+)(?:@(.+)|/(\d+|latest))?", address)):
        raise InputError(f"{address!r} is not a model address, such as models:/study@champion or models:/study/2.")
    name, alias, number = match.groups()
    known = aliases(name)
    if number == "latest":
        number = max((version.version for version in versions(name)), key=int, default="1")
    if not (number := number or known.get(alias or CHAMPION)):
        raise InputError(
            f"No version of {name!r} has the alias {alias or CHAMPION!r}. "
            f"`leaspy-flow models show {name}/latest` says why the newest is not the champion."
        )
    try:
        return client().get_model_version(name, number)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    raise InputError(f"{name!r} has no version {number}. See `leaspy-flow models list`.")


@contextmanager
def fit_of(version: ModelVersion) -> Iterator[Path]:
    with downloaded(run_of(version), FIT) as folder:
        yield folder


def describe(version: ModelVersion) -> str:
    logged = client().get_run(run_of(version)).data if is_ours(version) else RunData()
    settings = {name: value for name, value in logged.params.items() if not name.startswith("version.")}
    metrics = {name: f"{value:.6g}" for name, value in logged.metrics.items() if not name.startswith("trace/")}
    tags = {name: value for name, value in version.tags.items() if not name.startswith(validations.PREFIX)}
    about = {"alias": " ".join(version.aliases), "run": version.run_id} | tags
    sections: dict[str, dict] = {
        f"models:/{version.name}/{version.version}": about,
        "Settings": settings,
        "Metrics": metrics,
    }
    if validated := validations.described(version):
        sections["Validations"] = {date: text.replace("\n", "\n" + " " * 30) for date, text in validated.items()}
    return "\n\n".join(
        "\n".join([heading, *(f"  {name:<28}{value}" for name, value in sorted(values.items()))])
        for heading, values in sections.items()
    )


def promote(version: ModelVersion) -> None:
    current = aliases(version.name).get(CHAMPION)
    if current and current != str(version.version):
        client().set_model_version_tag(version.name, version.version, REPLACED, current)
    client().set_registered_model_alias(version.name, CHAMPION, version.version)


def roll_back(name: str) -> ModelVersion:
    """Give the alias back to the version that the champion took it from."""
    champion = find(name)
    if REPLACED not in champion.tags:
        raise InputError(f"Version {champion.version} of {name!r} replaced no other. Use `leaspy-flow models promote`.")
    earlier = find(f"{champion.name}/{champion.tags[REPLACED]}")
    client().set_registered_model_alias(earlier.name, CHAMPION, earlier.version)
    return earlier


def listing(name: str | None, outcome: str | None, kind: str | None, fingerprint: str | None) -> pd.DataFrame:
    """The versions that meet every given condition. Of those that others registered, little is known."""
    known, rows = cache(aliases), []
    for version in versions(name):
        tags = version.tags if is_ours(version) else dict.fromkeys(OUR_TAGS, "")
        outcomes = json.loads(tags["outcomes"] or "[]")
        has_outcome = outcome is None or outcome.casefold() in map(str.casefold, outcomes)
        if has_outcome and kind in (None, tags["kind"]) and tags["fingerprint"].startswith(fingerprint or ""):
            held = [alias for alias, number in known(version.name).items() if number == str(version.version)]
            rows.append(
                {
                    "name": version.name,
                    "version": int(version.version),
                    "alias": " ".join(held),
                    "kind": tags["kind"],
                    "converged": tags["converged"],
                    "outcomes": ", ".join(outcomes),
                    "data": tags["fingerprint"][:12],
                    "run": version.run_id or "",
                }
            )
    return pd.DataFrame(rows)
