"""One table of models with known parameters: every kind, and combinations of parts. Tests use it too."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from leaspy_lib import Data, Outcome, VisitDesign
from leaspy_lib.models import (
    JointModel,
    LinearModel,
    LogisticModel,
    LogisticMultivariateMixtureModel,
    ProgressionModel,
    SharedSpeedLogisticModel,
    TrendModel,
)

VISITS = VisitDesign(n_visits=6, interval=1.2, jitter=0.2, first_age=68, first_age_std=5)
UNEVEN_VISITS = replace(VISITS, n_visits=10, interval=0.8, jitter=0.8)  # to tell a serial process from noise
EVENTS = {"nu": [8, 11], "rho": [3, 2], "zeta": [[0.5, -0.3]]}
CLUSTERS = {"probs": [0.35, 0.65], "tau_mean": [62, 75], "tau_std": [2.5, 3], "xi_mean": [0.26, -0.14], "xi_std": 0.35}
EFFECTS = {"tau_effects": [-3], "xi_effects": [0.25]}


class Case(NamedTuple):
    kind: type[ProgressionModel]
    n_outcomes: int = 3
    n_sources: int = 1
    parameters: dict[str, Any] = {}  # noqa: RUF012
    settings: dict[str, Any] = {}  # noqa: RUF012
    declared: dict[str, Outcome] = {}  # noqa: RUF012
    in_intervals: bool = False  # whether `cohort` finds events only at the next visit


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
LINES = {"level_std": 0.1, "slope_std": 0.02, "correlation": 0.3}
SERIAL = {"serial_std": 0.08, "serial_range": 1.5}
ALL_DEVIATIONS = {"deviations": ["level", "slope", "serial"]}
SCORES = {"y0": Outcome(best=30, worst=0), "y1": Outcome(best=0, worst=70)}
SLOPES = {"transform_slope": [1.8, 1.3, 1, 0.8, 0.7]}
SHIFTS = {"level_effects": 0.06, "slope_effects": -0.01, "visit_effects": 0.04}
SHIFTED = {"level": ["x"], "slope": ["x"], "visit": ["dose"]}
KNOTS = {"origin": 70, "time_knots": (60, 68, 74, 82), "entry_knots": (0, 2, 4, 6)}
RICH = {
    "deviations": Case(
        LogisticModel,
        parameters=LINES | SERIAL | {"entry_slope": -0.01, "xi_on_tau": -0.04, "xi_on_sources": 0.2},
        settings=ALL_DEVIATIONS | {"trend": "linear", "correlated": True},
    ),
    "ends and transform": Case(
        LogisticModel,
        2,
        0,
        SLOPES | SHIFTS | {"low_end": [0.1, 0.8], "high_end": [0.9, 0.15], "entry_bend": [-0.05, -0.02]},
        {"ends": "learned", "transform": "learned", "trend": "spline", "covariates": SHIFTED},
    ),
    "limits and membership": Case(
        LogisticModel,
        2,
        1,
        CLUSTERS | {"cluster_effects": [[0], [1.2]], "xi_on_tau": -0.04},
        {"covariates": {"cluster": ["x"]}, "correlated": True},
        SCORES,
    ),
    "trend": Case(
        TrendModel,
        2,
        0,
        LINES | SERIAL | SLOPES | SHIFTS | {"time_bend": [0.05, -0.04], "entry_slope": -0.02, "entry_bend": [-0.05, 0]},
        ALL_DEVIATIONS | {"trend": "spline", "transform": "learned", "covariates": SHIFTED},
    ),
    "trend mixture": Case(
        TrendModel,
        1,
        0,
        LINES | {"probs": [0.4, 0.6], "personal_mean": [[-1.8, 1.2], [1.5, -1]], "cluster_effects": [[0], [1.2]]},
        {"covariates": {"cluster": ["x"]}},
    ),
    "censored deviations": Case(TrendModel, 2, 0, LINES | SERIAL | {"intercept": [0.1, 0.9]}, ALL_DEVIATIONS, SCORES),
    "student deviations": Case(
        TrendModel, 1, 0, LINES | {"noise_df": 4, "intercept": 0.2}, {"obs_models": "student"}, SCORES
    ),
    "value and slope": Case(
        TrendModel,
        2,
        0,
        LINES
        | {"baseline_hazard": [0.06, 0.04], "rho": [1.5, 0.8], "hazard_effects": [[0.5], [0]]}
        | {"value_association": [[-0.13, 0], [-0.05, 0]], "slope_association": [[-0.6, 0], [0, 0]]},
        {"association": {"value": ["y0"], "slope": ["y0"]}, "covariates": {"hazard": ["x"]}},
        {"y0": Outcome(best=30, worst=0)},
    ),
    "latest": Case(
        JointModel,
        2,
        0,
        SERIAL
        | {"baseline_hazard": [0.08], "baseline_slope": 0.03, "baseline_bend": [0.3, -0.2], "latest_association": 1.5},
        {"deviations": ["serial"], "association": "latest", "baseline_hazard": "spline", "hazard_time": "age"},
    ),
    "value in intervals": Case(
        JointModel,
        2,
        0,
        {"level_std": 0.08, "baseline_hazard": [0.1], "rho": 1.4, "value_association": [[3, 0]]},
        {"deviations": ["level"], "association": {"value": ["y0"]}},
        in_intervals=True,
    ),
    "latent age in intervals": Case(JointModel, 2, 1, EVENTS, in_intervals=True),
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
    kind, n_outcomes, n_sources, changes, settings, declared, in_intervals = _described(case)
    parameters = course(kind, n_outcomes, n_sources, seed) if kind.curve else {"intercept": 0.5, "time_slope": 0.01}
    outcomes, chosen = {}, settings.get("obs_models", "gaussian-diagonal")
    for name in (f"y{k}" for k in range(n_outcomes)):
        law = chosen.get(name, "") if isinstance(chosen, dict) else chosen
        outcomes[name] = {"ordinal": Outcome(0, 3), "bernoulli": Outcome(0, 1)}.get(law, declared.get(name, Outcome()))
        if law == "ordinal":
            parameters[f"delays[{name}]"] = [0, 5, 9]
        elif law != "bernoulli":
            parameters["noise_std"] = 0.05
    scales = KNOTS | {"hazard_knots": KNOTS["time_knots" if settings.get("hazard_time") == "age" else "entry_knots"]}
    model = kind.from_parameters(parameters | changes, outcomes, scales, **settings).canonical()
    model.visit_design = (
        UNEVEN_VISITS if "serial_std" in changes else replace(VISITS, jitter=0) if in_intervals else VISITS
    )
    return model


def cohort(case: str | Case, n_subjects: int, **options: Any) -> Data:
    data = truth(case).simulate(n_subjects, **options).data
    return found_at_visits(data, VISITS.interval) if _described(case).in_intervals else data


def found_at_visits(data: Data, interval: float | None) -> Data:
    """Each event as known only to lie between two regular visits."""
    assert data.events is not None and interval
    times, had_event = data.events["EVENT_TIME"], data.events["EVENT_BOOL"] > 0
    after = data.first_times + (times - data.first_times) // interval * interval
    found = {"EVENT_TIME": (after + interval).where(had_event, times), "EVENT_AFTER": after.where(had_event)}
    return replace(data, events=data.events.assign(**found))


def _described(case: str | Case) -> Case:
    return (CASES | RICH)[case] if isinstance(case, str) else case
