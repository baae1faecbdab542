"""Write the bundled cohorts, with the project's own simulator: python data/generate.py"""

from pathlib import Path

import numpy as np
import pandas as pd

from leaspy_lib import VisitDesign
from leaspy_lib.data import Data, write_csv
from leaspy_lib.examples import EXAMPLES, SCORES
from leaspy_lib.models import JointModel, LogisticModel, LogisticMultivariateMixtureModel, ProgressionModel

RATE = np.array([0.20, 0.17, 0.30, 0.08, 0.55])  # in link space: MMSE, ADAS, FAQ, Hippocampus, CDR
OFFSET = np.array([-1.0, -0.7, -0.4, 0.0, 1.0])
LOADINGS = np.array([[0.25, 0.25, -0.4, 0.1, 0.0], [-0.1, -0.05, 0.0, 0.35, 0.0]])
NOISE = np.array([0.04, 0.035, 0.05, 0.025, 0.0])
DIGITS = {"TIME": 2, "EVENT_TIME": 2, "MONTH": 1, "MMSE": 0, "ADAS": 1, "FAQ": 0, "Hippocampus": 2}


def course(n_outcomes: int) -> dict[str, np.ndarray]:
    rate, offset, loadings = RATE[:n_outcomes], OFFSET[:n_outcomes], LOADINGS[:, :n_outcomes]
    loadings = loadings - np.outer(loadings @ rate, rate) / (rate @ rate)
    slope = 1 / (2 + 2 * np.cosh(offset))
    return {
        "g": np.exp(-offset),
        "v0": rate * slope,
        "mixing_matrix": loadings * slope,
        "noise_std": NOISE[:n_outcomes],
    }


def write(name: str, model: ProgressionModel, first_age: float, covariates: pd.DataFrame | None = None) -> None:
    visits = VisitDesign(n_visits=7, interval=1.0, jitter=0.15, first_age=first_age, first_age_std=3.5)
    frame = model.simulate(
        300, seed=0, visits=visits, dropout=0.08, missing=0.08, covariates=covariates
    ).data.to_dataframe()
    frame = frame.round(DIGITS)
    if "sex" in frame:
        frame["sex"] = frame["sex"].map({0: "F", 1: "M"})
    write_csv(frame.convert_dtypes(), Path(__file__).with_name(f"{name}.csv"))


def write_trial(model: ProgressionModel, count: int = 400, slowing: float = 0.3) -> None:
    """Visits within a few weeks of months 0, 6, 12 and 18, and arms that alternate within each region."""
    random, starts = np.random.default_rng(2), 4 * np.arange(count + 1)
    months = (np.arange(0, 24, 6) + random.normal(0, 0.3, (count, 4)) * [0, 1, 1, 1]).round(1)
    ages = random.normal(74, 3, (count, 1))
    regions = np.sort(random.choice(["America", "Asia", "Europe"], count, p=[0.4, 0.2, 0.4]))
    treated = np.arange(count) % 2 == 1
    design = Data(pd.RangeIndex(count), starts, (ages + months / 12).ravel(), np.empty((4 * count, 0)), {})
    data = model.simulate(visits=design, dropout=0.05, missing=0.03, treatment=1 - slowing * treated).data
    frame, subject = data.to_dataframe(), data.subject_of_visit
    frame.insert(1, "MONTH", 12 * (frame.pop("TIME") - ages[subject, 0]))
    frame = frame.assign(arm=np.where(treated, "drug", "placebo")[subject], region=regions[subject])
    write_csv(frame.round(DIGITS).convert_dtypes(), Path(__file__).with_name("cognition-trial.csv"))


if __name__ == "__main__":
    effects = {"tau_mean": 74, "tau_std": 4, "xi_std": 0.4}
    write("cognition", LogisticModel.from_parameters(course(4) | effects, SCORES), 72)
    write_trial(LogisticModel.from_parameters(course(4) | effects, SCORES))

    clusters = {"probs": [0.3, 0.7], "tau_mean": [67, 76], "tau_std": [2, 3], "xi_mean": [0.28, -0.12], "xi_std": 0.3}
    clusters["sources_mean"] = [[1.05, -0.45], [0, 0]]
    write("cognition-subtypes", LogisticMultivariateMixtureModel.from_parameters(course(4) | clusters, SCORES), 71)

    events = {"delays[CDR]": [0, 4, 8], "nu": [9], "rho": [2.5], "zeta": [[-0.3], [0.2]]}
    events |= {"tau_effects": [-3, 0], "xi_effects": [0.2, 0], "hazard_effects": [[0, 0.4]]}
    outcomes = EXAMPLES["cognition-events"]["outcomes"]
    joint = JointModel.from_parameters(
        course(5) | effects | events, outcomes, obs_models={"CDR": "ordinal"}, covariates=["APOE4", "sex"]
    )
    flags = np.random.default_rng(1).random((300, 2)) < [0.35, 0.45]
    write("cognition-events", joint, 73, pd.DataFrame(flags.astype(float), columns=["APOE4", "sex"]))
