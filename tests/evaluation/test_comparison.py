from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from leaspy_lib.data import Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import bootstrap, compare_models, likelihood_ratio_test
from leaspy_lib.evaluation.refits import _with_signs_of, simulate_like
from leaspy_lib.models import JointModel, LinearModel, LMEModel, LogisticModel


@pytest.fixture(scope="module")
def cohort(truth):
    data = truth.simulate(150, seed=4, missing=0.1).data
    return replace(data, covariates=pd.DataFrame({"coin": np.arange(150) % 2.0}, data.ids))


@pytest.fixture(scope="module")
def fits(cohort):
    models = {
        "no source": LogisticModel(source_dimension=0),
        "true": LogisticModel(),
        "coin": LogisticModel(covariates=["coin"]),
        "student": LogisticModel(obs_models="student"),
        "linear": LinearModel(),
    }
    return {name: model.fit(cohort) for name, model in models.items()}


def test_criteria_and_tests_of_nested_models(fits, cohort):
    table = compare_models(fits, cohort)
    assert table["bic"].idxmin() == "true"
    assert table.loc["coin", ["aic", "bic"]].tolist() == pytest.approx(
        [fits["coin"].aic(cohort), fits["coin"].bic(cohort)]
    )
    assert table["against"].dropna().to_dict() == {"true": "no source", "coin": "true", "student": "true"}
    assert table["p_value"]["coin"] == pytest.approx(chi2.sf(table["statistic"]["coin"], 2))
    assert np.isnan(table["p_value"]["true"])
    assert "does not hold" in table["note"]["true"]
    assert "boundary" in table["note"]["student"]


def test_a_simulated_test_finds_a_true_source_and_no_effect_of_a_coin(fits, cohort):
    assert likelihood_ratio_test(fits["no source"], fits["true"], cohort, replicates=5).p_value == pytest.approx(1 / 6)
    assert likelihood_ratio_test(fits["true"], fits["coin"], cohort, replicates=9).p_value > 0.1


def test_simulated_cohorts_keep_the_missing_cells(truth, cohort):
    np.testing.assert_array_equal(np.isnan(simulate_like(truth, cohort, 0).values), np.isnan(cohort.values))


def test_likelihoods_of_different_things_are_not_compared(fits, cohort, truth, joint_truth):
    rescaled = LogisticModel.from_parameters(truth.parameters, truth.outcomes | {"memory": Outcome(best=40, worst=0)})
    for other in (joint_truth, rescaled, LMEModel().fit(cohort), JointModel()):
        with pytest.raises(InputError):
            compare_models([fits["true"], other], cohort)
    with pytest.raises(InputError, match="special case"):
        likelihood_ratio_test(fits["true"], fits["no source"], cohort)


def test_bootstrap_agrees_with_the_observed_information(fits, cohort):
    table = bootstrap(fits["true"], cohort, replicates=40)
    assert (table["fits"] == 40).all()
    assert table["estimate"].between(table["lower"], table["upper"]).all()
    assert (table["std_error"] / table["model_std_error"]).between(0.6, 1.6).all()  # 40 replicates: ±11% each


def test_a_source_that_comes_out_reversed_is_turned_round(fits):
    model, summary = fits["true"], fits["true"].summary()
    parameters = model.parameters | {"mixing_matrix": -model.parameters["mixing_matrix"]}
    aligned = _with_signs_of(LogisticModel.from_parameters(parameters, model.outcomes), model, summary.copy())
    row = "mixing_matrix[0,memory]"
    assert aligned.loc[row, ["estimate", "lower"]].tolist() == (-summary.loc[row, ["estimate", "upper"]]).tolist()
    assert aligned.loc["v0[memory]"].equals(summary.loc["v0[memory]"])
