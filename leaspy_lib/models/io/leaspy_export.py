"""Writing a model and individual parameters in the formats of Leaspy 2."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import write_csv
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.individuals import individuals_in, leading_names
from leaspy_lib.parts.curves.shapes import Linear, Logistic

LAWS = {"gaussian-diagonal", "gaussian-scalar", "bernoulli"}


def write_individuals(
    path: Path, blueprint: Blueprint, parameters: dict[str, np.ndarray], effects: pd.DataFrame
) -> None:
    _refuse({"a model without a curve": blueprint.curve is None})
    ids, individuals = individuals_in(effects, blueprint)
    names = leading_names(blueprint)
    table = pd.DataFrame(individuals.effects[:, : len(names)], ids, names)
    table["xi"] += _xi_shift(blueprint, parameters)
    if _needs_idle_source(blueprint):
        table["sources_0"] = 0.0
    write_csv(table[["tau", "xi", *table.columns[2:]]], path)


def write_model(path: Path, blueprint: Blueprint, parameters: dict[str, np.ndarray]) -> None:
    name, law = _name(blueprint), next(iter(blueprint.laws.values()))
    if _needs_idle_source(blueprint):
        idle = {"mixing_matrix": np.zeros((1, len(blueprint.outcomes))), "zeta": np.zeros((1, blueprint.n_events))}
        blueprint, parameters = replace(blueprint, n_sources=1), parameters | idle
    shift, g = _xi_shift(blueprint, parameters), parameters["g"]
    values = {key: parameters[key] for key in ("tau_mean", "tau_std", "xi_std")}
    if blueprint.shared_speed:
        values |= {
            "log_g_mean": np.log(g[:1]),
            "deltas_mean": np.log(g[0] / g[1:]),
            "xi_mean": parameters["xi_mean"] + shift,
        }
    else:
        values |= {"g_mean": g} if name == "linear" else {"log_g_mean": np.log(g)}
        values["log_v0_mean"] = np.log(parameters["v0"])
    if law != "bernoulli":
        law = "gaussian-scalar" if len(g) == 1 else law
        values["noise_std"] = parameters["noise_std"][0] if law == "gaussian-scalar" else parameters["noise_std"]
    if blueprint.n_sources:
        assert blueprint.curve
        basis = blueprint.curve.orthogonal_basis(torch.tensor(g), torch.tensor(parameters["v0"])).numpy()
        values |= {"betas_mean": basis.T @ parameters["mixing_matrix"].T, "mixing_matrix": parameters["mixing_matrix"]}
        if not np.allclose(basis @ values["betas_mean"], parameters["mixing_matrix"].T, atol=1e-5):
            raise InputError("Leaspy cannot express this model: its space shifts are not orthogonal to its velocity.")

    document: dict[str, Any] = {"leaspy_version": "2.1.0", "name": name, "features": list(blueprint.outcomes)}
    document |= {"dimension": len(g), "source_dimension": blueprint.n_sources, "obs_models": {"y": law}}
    if blueprint.n_events:
        values |= {"n_log_nu_mean": -np.log(parameters["nu"]), "log_rho_mean": np.log(parameters["rho"])}
        values |= {"zeta_mean": parameters["zeta"]} if blueprint.n_sources else {}
        document["nb_events"] = blueprint.n_events
        document["obs_models"]["event"] = "weibull-right-censored" + "-with-sources" * (blueprint.n_sources > 0)
    if blueprint.n_clusters > 1:
        values |= {key: parameters[key] for key in ("probs", "xi_mean", "sources_mean") if parameters[key].size}
        document["n_clusters"] = blueprint.n_clusters
    document["parameters"] = {key: value.tolist() for key, value in values.items()}
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(document, indent=2, allow_nan=False), encoding="utf-8")


def _xi_shift(blueprint: Blueprint, parameters: dict[str, np.ndarray]) -> float:
    """What Leaspy's ξ has more than ours: its shared-speed curve has rate 1, and keeps the rate in ξ."""
    g = parameters["g"][0]
    return float(np.log(parameters["v0"][0] * (1 + g) ** 2 / g)) if blueprint.shared_speed else 0.0


def _needs_idle_source(blueprint: Blueprint) -> bool:
    """Without a source, Leaspy's joint model takes only shared noise. One that moves nothing lifts that limit."""
    several = len(blueprint.outcomes) > 1 and "gaussian-scalar" not in blueprint.laws.values()
    return several and blueprint.n_events > 0 and blueprint.n_sources == 0


def _name(blueprint: Blueprint) -> str:
    """Leaspy's name for the model, or an error that says what Leaspy lacks."""
    kinds = {
        "linear": isinstance(blueprint.curve, Linear),
        "shared_speed_logistic": blueprint.shared_speed,
        "joint": blueprint.n_events > 0,
        "mixture_logistic": blueprint.n_clusters > 1,
    }
    chosen, laws = [name for name, applies in kinds.items() if applies], set(blueprint.laws.values())
    lacks = {
        "this curve": not isinstance(blueprint.curve, Linear | Logistic),
        "covariates": bool(blueprint.covariates or blueprint.visit_covariates),
        f"{' or '.join(sorted(laws - LAWS))} noise": bool(laws - LAWS),
        "deviations, a trend, learned ends, a transform or correlated effects": bool(
            blueprint.deviations
            or blueprint.correlated
            or (blueprint.trend, blueprint.ends, blueprint.transform) != ("none", "fixed", "none")
        ),
        "a hazard on the outcomes": bool(blueprint.association),
        "different noise laws in one model": len(laws) > 1,
        "Bernoulli noise on a linear curve": kinds["linear"] and "bernoulli" in laws,
        "events with one Bernoulli outcome": kinds["joint"] and list(blueprint.laws.values()) == ["bernoulli"],
        f"a model that is both {' and '.join(chosen)}": len(chosen) > 1,
    }
    _refuse(lacks)
    return chosen[0] if chosen else "logistic"


def _refuse(lacks: dict[str, bool]) -> None:
    if reasons := [reason for reason, applies in lacks.items() if applies]:
        raise InputError(f"Leaspy cannot express {', nor '.join(reasons)}. Use save() for this model.")
