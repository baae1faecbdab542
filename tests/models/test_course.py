"""The typical course, against closed forms, least squares and the truth behind refits."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from leaspy_lib import Data, Outcome, load
from leaspy_lib.errors import InputError
from leaspy_lib.models import LogisticModel, TrendModel, VisitDesign

SCORE = {"score": Outcome(best=30, worst=0)}
LOGISTIC = {"g": [3.0], "v0": [0.03], "noise_std": [0.03], "tau_mean": 70, "tau_std": 3, "xi_std": 0.3}
EFFECTS = {"tau_effects": [-2.0], "xi_effects": [0.4]}


@pytest.fixture(scope="module")
def truth():
    return LogisticModel.from_parameters(LOGISTIC | EFFECTS, SCORE, covariates=["carrier"])


def logistic(times, carrier):
    """The score, its rate, and the age at 18."""
    rate, onset = 0.03 / (0.25 * 0.75) * np.exp(0.4 * carrier), 70 - 2 * carrier
    position = expit(logit(0.25) + rate * (times - onset))
    return np.r_[30 - 30 * position, -30 * rate * position * (1 - position), onset + (logit(0.4) - logit(0.25)) / rate]


def test_values_rates_crossings_and_effects_follow_the_formula(truth):
    times = np.array([68.0, 75.0])
    table, effects = (answer(times, {"score": 18}) for answer in (truth.course().table, truth.course().effects))
    np.testing.assert_allclose(table["estimate"], logistic(times, 0), rtol=1e-4)
    np.testing.assert_allclose(effects["estimate"], logistic(times, 1) - logistic(times, 0), rtol=1e-4)
    assert table["lower"].isna().all()  # given parameters have no covariance
    assert np.isnan(truth.course().table(crossings={"score": 31})["estimate"].iloc[-1])
    assert truth.course().table([70, 200])["extrapolated"].tolist() == [False, True] * 2


def test_errors_are_those_of_least_squares_and_survive_saving(tmp_path):
    random, times, arm = np.random.default_rng(0), np.tile(np.arange(4.0), 60), np.arange(60).repeat(4) % 2
    y = 50 - 3 * times + arm * (1 + times) + random.normal(0, 4, 240)
    frame = pd.DataFrame({"ID": np.arange(60).repeat(4), "TIME": times, "y": y, "arm": np.array(["a", "b"])[arm]})
    data = Data.from_dataframe(frame, outcomes={"y": Outcome(best=100, worst=0)}, covariates=["arm"])
    TrendModel(deviations=[], covariates=["arm"]).fit(data).save(tmp_path / "model.json")
    course = load(tmp_path / "model.json").course()

    design = np.column_stack([np.ones(240), times, arm, arm * times])
    beta, [squares], *_ = np.linalg.lstsq(design, y)
    covariance = squares / 240 * np.linalg.inv(design.T @ design)
    crossing = (45 - beta[0]) / beta[1]
    gradients = np.array([[1, 2, 0, 0], [0, 1, 0, 0], [1, crossing, 0, 0] / beta[1], [0, 0, 1, 2], [0, 0, 0, 1]])
    estimates = np.where([0, 0, 1, 0, 0], crossing, gradients @ beta)
    errors = np.sqrt(np.diag(gradients @ covariance @ gradients.T))

    table = pd.concat([course.table([2], {"y": 45}), effects := course.effects([2]).loc["arm", "b"]])
    np.testing.assert_allclose(table["estimate"], estimates, rtol=1e-3)
    np.testing.assert_allclose(table["std_error"], errors, rtol=5e-3)
    np.testing.assert_allclose(table["upper"], estimates + 1.96 * errors, rtol=5e-3)
    np.testing.assert_allclose(effects["p_value"], 2 * norm.sf(abs(estimates / errors))[3:], rtol=0.2)
    assert effects["reference"].tolist() == ["a", "a"]


def test_intervals_hold_where_the_reference_point_is_hardly_determined():
    """With next to no spread of speeds, g and tau_mean trade against each other."""
    truth = LogisticModel.from_parameters(LOGISTIC | {"xi_std": 0.02}, SCORE)
    design, asked = VisitDesign(4, 1.0, first_age=70, first_age_std=3), ([70, 73], {"score": 18})
    scores, wanted = [], truth.course().table(*asked)["estimate"]
    for seed in range(10):
        table = LogisticModel().fit(truth.simulate(80, seed, design).data, n_iter=40).course().table(*asked)
        scores.append((table["estimate"] - wanted) / table["std_error"])
    spreads = np.sqrt(np.square(scores).mean(0))
    assert (spreads > 0.35).all() and (spreads < 1.8).all()  # the 99.9% range of the root of χ²₁₀ / 10


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.course({"carier": 1}), "Did you mean 'carrier'"),
        (lambda model: model.course(cluster=1), "cluster must be"),
        (lambda model: model.course().table([np.nan]), "finite numbers"),
        (lambda model: model.course().table(crossings={"scor": 1}), "Did you mean 'score'"),
        (lambda model: model.course().table(level=95), "between 0 and 1"),
    ],
)
def test_bad_questions_are_refused(truth, ask, message):
    with pytest.raises(InputError, match=message):
        ask(truth)
