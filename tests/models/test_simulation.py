import numpy as np
import pytest
from scipy import stats

from benchmarks.truths import CASES, truth
from leaspy_lib import Data, InputError, VisitDesign
from leaspy_lib.data import write_csv
from leaspy_lib.examples import EXAMPLES, load_example
from leaspy_lib.models import LogisticModel


@pytest.mark.parametrize("case", CASES)
def test_every_model_simulates_a_cohort_that_reads_back(case, tmp_path):
    model = truth(case)
    data, effects = model.simulate(40, seed=0, dropout=0.2, missing=0.6)
    write_csv(data.to_dataframe(), tmp_path / "cohort.csv")
    again = Data.read(tmp_path / "cohort.csv", outcomes=model.outcomes, covariates=model.covariate_columns)
    np.testing.assert_allclose(again.values, data.values)
    assert data.n_subjects == 40 and effects.index.equals(again.ids)


@pytest.mark.parametrize(("case", "law"), [("logistic", stats.norm(0, 0.05)), ("student", stats.t(3, 0, 0.05))])
def test_noise_follows_the_models_own_law(case, law):
    model = truth(case)
    data, effects = model.simulate(1500, seed=0)
    residuals = data.values[:, 0] - model.estimate(data.to_dataframe(), effects)["y0"].to_numpy()
    assert stats.kstest(residuals, law.cdf).pvalue > 0.001
    assert stats.kstest(effects["tau"], stats.norm(70, 5).cdf).pvalue > 0.001


def test_dropout_and_missing_cells_are_as_frequent_as_asked():
    model = truth("logistic")
    assert (model.simulate(4000, dropout=0.2).data.visit_counts == 6).mean() == pytest.approx(0.8**5, abs=0.03)
    assert np.isnan(model.simulate(2000, missing=0.2).data.values).mean() == pytest.approx(0.2, abs=0.01)


def test_a_real_cohort_lends_its_ages_and_covariates_but_not_its_ids():
    model = truth("covariates")
    frame = model.simulate(30, seed=1, dropout=0.3).data.to_dataframe()
    real = Data.from_dataframe(frame.assign(ID="patient " + frame["ID"]), covariates=["x"])
    simulated = model.simulate(visits=real).data
    assert (
        np.array_equal(simulated.times, real.times)
        and simulated.covariates["x"].tolist() == real.covariates["x"].tolist()
    )
    assert simulated.ids.intersection(real.ids).empty
    assert model.simulate(100, visits=real).data.n_subjects == 100


def test_treatment_slows_progression_from_the_first_visit_on():
    model = truth("linear")
    free, halved = (model.simulate(3000, visits=VisitDesign(2, 5.0), treatment=pace).data.values for pace in (1, 0.5))
    np.testing.assert_array_equal(free[::2], halved[::2])
    np.testing.assert_allclose((halved[1::2] - halved[::2]).mean(0), (free[1::2] - free[::2]).mean(0) / 2, rtol=0.03)


@pytest.mark.parametrize(
    "options", [{"n_subjects": 0}, {"n_subjects": 10**10}, {"dropout": 1}, {"treatment": [1, 2]}, {"seed": -1}]
)
def test_impossible_designs_are_refused(options):
    with pytest.raises(InputError):
        truth("linear").simulate(**options)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_bundled_cohorts_fit(name):
    assert LogisticModel().fit(load_example(name)).converged
