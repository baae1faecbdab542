from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.power import TTestIndPower

from leaspy_lib.data import Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.examples import load_example
from leaspy_lib.models import JointModel, LinearModel, LMEModel, LogisticModel
from leaspy_lib.studies import predictive_check, recovery_study, trial_power
from leaspy_lib.studies.check import _percentiles
from leaspy_lib.studies.trials.power import rejects

PARAMETERS = {"g": [2.0], "v0": [0.04], "tau_mean": 70, "tau_std": 8, "xi_std": 0.4, "noise_std": [0.03]}
SCORE = {"score": Outcome(best=30, worst=0)}
TRUTH = LogisticModel.from_parameters(PARAMETERS, SCORE)
JOINT = JointModel.from_parameters(PARAMETERS | {"nu": [8], "rho": [2]}, SCORE)


def inside(table):
    return table["observed"].between(table["lower"], table["upper"]).mean()


@pytest.mark.parametrize("model", [TRUTH, JOINT], ids=["logistic", "joint"])
def test_predictive_check_accepts_the_truth_and_not_a_late_model(model):
    data = model.simulate(500, seed=1, missing=0.2).data
    late = type(model).from_parameters(model.parameters | {"tau_mean": 74}, SCORE)
    assert inside(predictive_check(model, data)) > 0.75
    assert inside(predictive_check(late, data)) < 0.5


def test_predictive_check_skips_an_outcome_that_was_not_measured():
    data = load_example()
    model = LogisticModel().fit(data, n_iter=5)
    table = predictive_check(model, replace(data, values=data.values * [np.nan, 1, 1, 1]), replicates=5)
    assert table["outcome"].unique().tolist() == list(data.outcomes)[1:]


def test_percentiles_are_numpys():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((20, 9)) < 0.3, np.nan, rng.random((20, 9)))
    np.testing.assert_allclose(_percentiles(rows, (10, 50, 100)), np.nanpercentile(rows, (10, 50, 100), axis=1).T)


def test_recovery_study_finds_no_bias_and_honest_errors():
    table = recovery_study(LogisticModel.from_parameters(PARAMETERS, ["score"]), n_subjects=100, replicates=25)
    assert table["truth"]["v0[score]"] == pytest.approx(0.04)
    assert (table["fits"] == 25).all()
    assert (table["bias"].abs() < table["std"]).all()
    np.testing.assert_allclose(table["rmse"] ** 2, table["bias"] ** 2 + table["std"] ** 2 * 24 / 25)
    assert table["coverage"].mean() > 0.85


def test_recovery_study_shows_what_a_design_cannot_support():
    with pytest.raises(InputError, match="only one subject"):
        recovery_study(TRUTH, n_subjects=1, replicates=2)


def test_the_trials_test_is_the_analysis_of_covariance():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(150, 2, 8))
    after = np.where(rng.random(before.shape) < 0.1, np.nan, before + rng.normal(size=before.shape) + [[0], [1]])
    designs = (np.column_stack([np.repeat([0, 1], 8), np.ones(16), x.ravel()]) for x in before)
    p_values = [
        OLS(y.ravel(), design, missing="drop").fit().pvalues[0] for y, design in zip(after, designs, strict=True)
    ]
    np.testing.assert_array_equal(rejects(before, after), np.less(p_values, 0.05))


@pytest.mark.parametrize("model", [TRUTH, JOINT], ids=["logistic", "joint"])
def test_a_useless_treatment_is_found_one_time_in_twenty(model):
    table = trial_power(model, slowing=0, sample_sizes=[40, 150], dropout=0.1, trials=5000)
    np.testing.assert_allclose(table.filter(regex="^power"), 0.05, atol=0.012)  # four standard errors
    assert np.isinf(table.filter(like="needed")).all(axis=None)


def test_power_matches_the_closed_form_for_parallel_lines():
    parameters = PARAMETERS | {"g": [0.0], "tau_std": 1e-4, "xi_std": 1e-4}
    model = LinearModel.from_parameters(parameters, ["y"])
    table = trial_power(model, slowing=0.2, duration=2, sample_sizes=[30, 80], trials=4000).query("enrolment == 'all'")
    expected = TTestIndPower().power(0.2 * 2 * 0.04 / 0.03, np.array([30, 80]), alpha=0.05)
    np.testing.assert_allclose(table["power"], expected, atol=0.03)
    assert table[["placebo_change", "treated_change"]].iloc[0].tolist() == pytest.approx([0.08, 0.064], abs=0.002)


def test_enrolling_by_predicted_progression_raises_power():
    table = trial_power(TRUTH, TRUTH.simulate(300).data, sample_sizes=[60], enrolled_share=0.25).set_index("enrolment")
    assert table["power"]["enriched"] > table["power"]["all"] + 0.1
    assert table["screened"].tolist() == [120, 480]


def test_the_same_seed_gives_the_same_trials():
    pd.testing.assert_frame_equal(*(trial_power(TRUTH, sample_sizes=[20], trials=100, seed=3) for _ in range(2)))


@pytest.mark.parametrize(
    "settings",
    [
        {"slowing": 30},
        {"outcome": "scores"},
        {"sample_sizes": [1]},
        {"duration": 0},
        {"power": 80},
        {"visits": [1, 3], "duration": 2},
    ],
)
def test_impossible_trials_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        trial_power(TRUTH, **settings)


def test_studies_need_a_fitted_progression_model():
    for model in (LogisticModel(), LMEModel()):
        with pytest.raises(InputError, match="needs a"):
            recovery_study(model)


def test_refits_describe_the_same_reference_subject_as_the_truth():
    parameters = PARAMETERS | {"tau_effects": [1.0]}
    model = LogisticModel.from_parameters(parameters, ["score"], covariates={"tau": ["dose"]})
    doses = pd.DataFrame({"dose": np.linspace(4, 12, 300)})
    assert abs(recovery_study(model, 300, replicates=3, covariates=doses)["bias"]["tau_mean"]) < 4  # 8 if recentred
