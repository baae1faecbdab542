"""Registered models: their versions, and the `champion` alias."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from leaspy_lib.errors import InputError, unknown

from .store import client, downloaded, every

CHAMPION = "champion"
REPLACED = "replaced"  # on a version: the champion that it took the alias from
FIT = "model/data/fit"  # where a run keeps model.json and run.json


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


def find(address: str) -> ModelVersion:
    """From models:/name@alias or models:/name/version. The prefix is optional, and a bare name means its champion."""
    if not (match := re.fullmatch(r"(?:models:/)?([^/@]+)(?:@(.+)|/(\d+|latest))?", address)):
        raise InputError(f"{address!r} is not a model address, such as models:/study@champion or models:/study/2.")
    name, alias, number = match.groups()
    known = aliases(name)
    if number == "latest":
        return max(client().get_latest_versions(name), key=lambda version: int(version.version))
    if not (number := number or known.get(alias or CHAMPION)):
        raise InputError(f"No version of {name!r} has the alias {alias or CHAMPION!r}. See `leaspy-flow models list`.")
    try:
        return client().get_model_version(name, number)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    raise InputError(f"{name!r} has no version {number}. See `leaspy-flow models list`.")


@contextmanager
def fit_of(version: ModelVersion) -> Iterator[Path]:
    with downloaded(str(version.run_id), FIT) as folder:
        yield folder


def describe(version: ModelVersion) -> str:
    run = client().get_run(str(version.run_id))
    settings = {name: value for name, value in run.data.params.items() if not name.startswith("version.")}
    metrics = {name: f"{value:.6g}" for name, value in run.data.metrics.items() if not name.startswith("trace/")}
    about = {"alias": " ".join(version.aliases), "run": version.run_id} | version.tags
    sections: dict[str, dict] = {
        f"models:/{version.name}/{version.version}": about,
        "Settings": settings,
        "Metrics": metrics,
    }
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
    """The versions that this project registered and that meet every given condition."""
    versions = [
        version
        for version in every(client().search_model_versions, "tags.fingerprint like '%'")
        if name in (None, version.name)
        and kind in (None, version.tags["kind"])
        and version.tags["fingerprint"].startswith(fingerprint or "")
        and (outcome is None or outcome.casefold() in map(str.casefold, json.loads(version.tags["outcomes"])))
    ]
    known = {name: aliases(name) for name in {version.name for version in versions}}
    rows = [
        {
            "name": version.name,
            "version": int(version.version),
            "alias": " ".join(alias for alias, number in known[version.name].items() if number == str(version.version)),
            "kind": version.tags["kind"],
            "converged": version.tags["converged"],
            "outcomes": ", ".join(json.loads(version.tags["outcomes"])),
            "data": version.tags["fingerprint"][:12],
            "run": version.run_id,
        }
        for version in sorted(versions, key=lambda version: (version.name, int(version.version)))
    ]
    return pd.DataFrame(rows)
