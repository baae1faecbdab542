"""Reading the model files of Leaspy 1.5 and 2.x. The fields tell the kind of model, since `name` is free text."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from leaspy_lib.data import Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.models import family
from leaspy_lib.models.progression import ProgressionModel

VERSION_1_NAMES = {"g": "log_g_mean", "v0": "log_v0_mean", "deltas": "deltas_mean", "betas": "betas_mean"}


def read(document: dict[str, Any]) -> ProgressionModel:
    major = str(document["leaspy_version"]).partition(".")[0]
    if major not in ("1", "2"):
        raise InputError("Only the files of Leaspy 1.5 and 2.x can be opened.")
    stored = {name: np.atleast_1d(np.asarray(value, dtype=float)) for name, value in document["parameters"].items()}
    law, tops = _upgrade(document, stored) if major == "1" else (document["obs_models"]["y"], {})
    features, kind = [str(name) for name in document["features"]], _kind(stored)
    if len(set(features)) < len(features):
        raise InputError("Two of the model's features have the same name.")

    parameters: dict[str, Any] = {
        name: stored[name] for name in ("tau_mean", "tau_std", "xi_std", "xi_mean") if name in stored
    }
    g = (
        stored["g_mean"]
        if "g_mean" in stored
        else np.exp(stored["log_g_mean"] - np.r_[0, stored.get("deltas_mean", [])])
    )
    assert kind.curve
    v0 = (
        kind.curve.with_slope(kind.curve.from_g(torch.tensor(g)))[1].numpy()
        if kind.shared_speed
        else np.exp(stored["log_v0_mean"])
    )
    parameters |= {"g": g, "v0": v0}
    if stored.get("mixing_matrix", np.empty(0)).size:
        parameters["mixing_matrix"] = stored["mixing_matrix"]
    elif stored.get("betas_mean", np.empty(0)).size:
        parameters["mixing_matrix"] = (
            kind.curve.orthogonal_basis(torch.tensor(g), torch.tensor(v0)).numpy() @ stored["betas_mean"]
        ).T
    if law.startswith("gaussian"):
        parameters["noise_std"] = stored["noise_std"]
    for name in (name for name, top in tops.items() if top > 1):
        parameters[f"delays[{name}]"] = np.r_[0, np.exp(stored[f"deltas_{name}"]).cumsum()]
    if "log_rho_mean" in stored:
        parameters |= {
            "nu": np.exp(-stored["n_log_nu_mean"]),
            "rho": np.exp(stored["log_rho_mean"]),
            "zeta": stored.get("zeta_mean", 0),
        }
    if "probs" in stored:
        parameters |= {"probs": stored["probs"], "sources_mean": stored.get("sources_mean", 0)}

    outcomes = {
        name: Outcome(0, tops.get(name, 1)) if law in ("ordinal", "bernoulli") else Outcome() for name in features
    }
    model = kind.from_parameters(parameters, outcomes, obs_models=law, delayed_entry="nu" not in parameters)
    blueprint = replace(model.blueprint, confined=features if kind.curve.bounded else [], terminal=[])
    model.hold(replace(model.result, blueprint=blueprint), model.visit_design)
    model.verdict = "Fitted by Leaspy, which gives no verdict on convergence."
    return model


def _kind(stored: dict[str, np.ndarray]) -> type[ProgressionModel]:
    marks: dict[str, type[ProgressionModel]] = {
        "g_mean": family.LinearModel,
        "deltas_mean": family.SharedSpeedLogisticModel,
        "log_rho_mean": family.JointModel,
        "probs": family.LogisticMultivariateMixtureModel,
    }
    return next((kind for mark, kind in marks.items() if mark in stored), family.LogisticModel)


def _upgrade(document: dict[str, Any], stored: dict[str, np.ndarray]) -> tuple[str, dict[str, int]]:
    """Put the parameters of version 1 under the names of version 2. Returns the noise law, and ordinals' top levels."""
    noise = document["noise_model"]
    if not isinstance(noise, dict) or not any(curve in document["name"] for curve in ("logistic", "linear")):
        raise InputError("This file is older than Leaspy 1.5, or holds a model that is neither logistic nor linear.")
    names = VERSION_1_NAMES | ({"g": "g_mean"} if "linear" in document["name"] else {})
    if document.get("batch_deltas_ordinal"):
        rows = zip(document["features"], stored.pop("deltas"), strict=True)
        stored |= {f"deltas_{name}": row[: noise["max_levels"][name] - 1] for name, row in rows}
    stored |= {new: stored.pop(old) for old, new in names.items() if old in stored}
    stored["mixing_matrix"] = stored.get("mixing_matrix", np.empty(0)).T
    if noise.get("scale") is not None:
        stored["noise_std"] = np.ravel(np.asarray(noise["scale"], dtype=float))
    return noise["name"].replace("_", "-").removesuffix("-ranking"), noise.get("max_levels") or {}
