"""Trials whose truth is known, and the four real ones. Tests use them too."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import shared
from leaspy_lib import Data, Outcome, VisitDesign
from leaspy_lib.models import JointModel, LogisticModel, ProgressionModel

_OFFSET = np.array([-0.5, -1.2, 0.2, -1])
_SLOPE = 1 / (2 + 2 * np.cosh(_OFFSET))
_COURSE = {
    "g": np.exp(-_OFFSET),
    "v0": np.array([0.3, 0.2, 0.25, 0.15]) * _SLOPE,
    "mixing_matrix": [np.array([0.4, -0.5, 0.1, -0.3]) * _SLOPE],
    "noise_std": [0.05, 0.04, 0.08, 0.05],
    "tau_mean": 70,
    "tau_std": 4,
    "xi_std": 0.5,
}
FOUR = LogisticModel.from_parameters(_COURSE, ["y0", "y1", "y2", "y3"])
DEADLY = JointModel.from_parameters(_COURSE | {"nu": [3], "rho": [2], "zeta": [[0.3]]}, list(FOUR.outcomes))
HALF_YEARLY = VisitDesign(n_visits=4, interval=0.5, jitter=0, first_age=69, first_age_std=2)

# ADAS-Cog in case 1 of Raket, Statistics in Medicine, 2022.
MONTHS, MEANS = np.array([0.0, 6, 12, 18, 24, 36]), np.array([19.6, 20.5, 20.9, 22.7, 23.8, 27.4])
_UPPER = np.array(
    [
        [45.15, 39.99, 45.10, 54.95, 53.58, 60.82],
        [0, 57.78, 54.38, 66.33, 64.10, 74.67],
        [0, 0, 72.01, 79.97, 77.64, 93.11],
        [0, 0, 0, 109.77, 99.29, 121.66],
        [0, 0, 0, 0, 111.41, 127.83],
        [0, 0, 0, 0, 0, 191.41],
    ]
)
COVARIANCE = _UPPER + np.triu(_UPPER, 1).T

_EVENTS = {"event_time_column": "Time", "event_column": "death"}
_BECK = {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}
REAL = {  # the arm, the control, and how to read the file
    "armd": ("arm", "Placebo", {"outcomes": {"visual": Outcome(100, 0)}}),
    "aids": (
        "drug",
        "ddC",
        {
            "outcomes": {"CD4": Outcome(25, 0)},
            "id_column": "patient",
            "time_column": "obstime",
            "time_unit": "months",
            **_EVENTS,
        },
    ),
    "prothro": (
        "treat",
        "placebo",
        {
            "outcomes": {"pro": Outcome(180, 0)},
            "id_column": "id",
            "time_column": "time",
            "time_unit": "years",
            "duplicates": "average",
            **_EVENTS,
        },
    ),
    "btheb": (
        "treatment",
        "TAU",
        {"outcomes": {"bdi": Outcome(0, 63)}, "id_column": "id", "wide": {"bdi": _BECK}, "time_unit": "months"},
    ),
}


def real(name: str) -> tuple[Data, str, str]:
    arm, control, settings = REAL[name]
    return Data.read(shared("cohorts", "raw", f"{name}.csv"), covariates=[arm], **settings), arm, control


def with_arms(data: Data, treated: np.ndarray) -> Data:
    return replace(data, covariates=pd.DataFrame({"arm": np.where(treated, "drug", "placebo")}, data.ids))


def allocation(count: int, share: float, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 7]).permutation(count) < share * count


def simulated(
    count: int, slowing: float, seed: int, model: ProgressionModel = FOUR, share: float = 0.5, dropout: float = 0.0
) -> Data:
    """`count` subjects in all, of whom `share` are treated."""
    treated = allocation(count, share, seed)
    return with_arms(model.simulate(count, seed, HALF_YEARLY, dropout, treatment=1 - slowing * treated).data, treated)


def repeated_measures(values: np.ndarray, treated: np.ndarray, times: np.ndarray = MONTHS) -> Data:
    """From a row of values for each subject, with NaN for a missed visit."""
    count, visits = values.shape
    ids = pd.Index(np.char.zfill(np.arange(count).astype(str), 7), name="ID")
    times = np.broadcast_to(times, values.shape).ravel()
    data = Data(ids, visits * np.arange(count + 1), times, values.reshape(-1, 1), {"ADAS": Outcome()})
    return with_arms(data, treated).keep_visits(~np.isnan(values).ravel())


def raket(count: int, slowing: float, seed: int, share: float = 0.5, means: np.ndarray = MEANS) -> Data:
    """No model of ours describes it: the means are a broken line, and the covariance has no pattern."""
    treated = allocation(count, share, seed)
    noise = np.random.default_rng(seed).multivariate_normal(np.zeros(len(MONTHS)), COVARIANCE, count)
    return repeated_measures(np.interp(np.outer(1 - slowing * treated, MONTHS), MONTHS, means) + noise, treated)


def hostile(count: int, slowing: float, seed: int, share: float = 0.25) -> Data:
    """Skewed speeds, noise with heavy tails that grows with the score, and dropout of those about to worsen."""
    random, treated = np.random.default_rng(seed), allocation(count, share, seed)
    clock = np.outer(1 - slowing * treated, MONTHS[:5])
    course = random.gamma(6, 3, (count, 1)) + random.lognormal(-1.5, 0.8, (count, 1)) * clock * (1 + clock / 50)
    values = course + random.standard_t(3, course.shape) * course**0.5 / 2
    leaves = random.random(course.shape) < (0.05 + 0.01 * (values - values[:, :1])).clip(0, 0.5) * (clock > 0)
    return repeated_measures(np.where(leaves.cumsum(1) > 0, np.nan, values), treated, MONTHS[:5])


def lifted(data: Data, by: float) -> Data:
    """The treated are worse by the same amount at every visit."""
    return replace(
        data, values=data.values + by * (data.covariates["arm"] == "drug").to_numpy()[data.subject_of_visit, None]
    )


def earlier(count: int, years: float, seed: int) -> Data:
    """The treated fell ill earlier, and are not slowed."""
    treated, effects = allocation(count, 0.5, seed), FOUR.simulate(count, seed + 10**6).individual_parameters
    effects["tau"] -= years * treated
    return with_arms(FOUR.simulate(count, seed, HALF_YEARLY, effects=effects).data, treated)


def by_baseline(data: Data, seed: int) -> Data:
    """The worse the first value, the likelier the treatment."""
    first = data.values[data.starts[:-1], 0]
    return with_arms(
        data, (first - first.mean()) / first.std() > np.random.default_rng([seed, 8]).normal(0, 2.5, len(first))
    )
