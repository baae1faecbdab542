"""One table of models with known parameters: every kind, and combinations of parts. Tests use it too."""

from typing import Any, NamedTuple

import numpy as np

from leaspy_lib import Outcome, VisitDesign
from leaspy_lib.models import (
    JointModel,
    LinearModel,
    LogisticModel,
    LogisticMultivariateMixtureModel,
    ProgressionModel,
    SharedSpeedLogisticModel,
)

VISITS = VisitDesign(n_visits=6, interval=1.2, jitter=0.2, first_age=68, first_age_std=5)
EVENTS = {"nu": [8, 11], "rho": [3, 2], "zeta": [[0.5, -0.3]]}
CLUSTERS = {"probs": [0.35, 0.65], "tau_mean": [62, 75], "tau_std": [2.5, 3], "xi_mean": [0.26, -0.14], "xi_std": 0.35}
EFFECTS = {"tau_effects": [-3], "xi_effects": [0.25]}


class Case(NamedTuple):
    kind: type[ProgressionModel]
    n_outcomes: int = 3
    n_sources: int = 1
    parameters: dict[str, Any] = {}  # noqa: RUF012
    settings: dict[str, Any] = {}  # noqa: RUF012


CASES = {
    "logistic": Case(LogisticModel, 4, 2),
    "one outcome": Case(LogisticModel, 1, 0),
    "linear": Case(LinearModel),
    "shared speed": Case(SharedSpeedLogisticModel),
    "shared noise": Case(LogisticModel, 3, 0, settings={"obs_models": "gaussian-scalar"}),
    "student": Case(LogisticModel, parameters={"noise_df": [3, 4, 5]}, settings={"obs_models": "student"}),
    "bernoulli": Case(LogisticModel, settings={"obs_models": {"y1": "bernoulli", "y2": "bernoulli"}}),
    "ordinal": Case(LogisticModel, settings={"obs_models": "ordinal"}),
    "covariates": Case(
        LogisticModel,
        parameters=EFFECTS | {"sources_effects": [[0.8]]},
        settings={"covariates": {"tau": ["x"], "xi": ["x"], "sources": ["x"]}},
    ),
    "joint": Case(JointModel, parameters=EVENTS),
    "joint, no source": Case(JointModel, 2, 0, {"nu": [8], "rho": [2.5]}, {"delayed_entry": False}),
    "mixture": Case(LogisticMultivariateMixtureModel, parameters=CLUSTERS),
    "everything": Case(
        JointModel,
        parameters=EVENTS | CLUSTERS | EFFECTS | {"hazard_effects": [[0.5], [0]]},
        settings={"covariates": ["x"], "obs_models": {"y0": "ordinal"}},
    ),
}
KINDS = ["logistic", "linear", "shared speed", "student", "ordinal", "covariates", "joint", "mixture"]


def course(kind: type[ProgressionModel], n_outcomes: int, n_sources: int, seed: int = 0) -> dict[str, Any]:
    """Parameters of the trajectories, with sources of clearly different strengths."""
    random = np.random.default_rng(seed)
    rate = np.full(n_outcomes, 0.25) if kind.shared_speed else random.uniform(0.15, 0.35, n_outcomes)
    offset = random.uniform(-1.0, 0.3, n_outcomes)
    axes = np.linalg.qr(np.column_stack([rate, random.normal(size=(n_outcomes, n_sources))]))[0][:, 1:]
    loadings = (axes * 0.55 * np.sqrt(n_outcomes) * 0.6 ** np.arange(n_sources)).T
    slope = 1 / (2 + 2 * np.cosh(offset)) if kind.curve.bounded else 0.2
    g = np.exp(-offset) if kind.curve.bounded else 0.5 + slope * offset
    return {"g": g, "v0": rate * slope, "mixing_matrix": loadings * slope, "tau_mean": 70, "tau_std": 5, "xi_std": 0.5}


def truth(case: str | Case, seed: int = 0) -> ProgressionModel:
    kind, n_outcomes, n_sources, changes, settings = CASES[case] if isinstance(case, str) else case
    parameters, chosen = course(kind, n_outcomes, n_sources, seed), settings.get("obs_models", "gaussian-diagonal")
    outcomes = {}
    for name in (f"y{k}" for k in range(n_outcomes)):
        law = chosen.get(name, "") if isinstance(chosen, dict) else chosen
        outcomes[name] = {"ordinal": Outcome(0, 3), "bernoulli": Outcome(0, 1)}.get(law, Outcome())
        if law == "ordinal":
            parameters[f"delays[{name}]"] = [0, 5, 9]
        elif law != "bernoulli":
            parameters["noise_std"] = 0.05
    model = kind.from_parameters(parameters | changes, outcomes, **settings).canonical()
    model.visit_design = VISITS
    return model
