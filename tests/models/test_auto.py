import numpy as np
import pandas as pd
import pytest

from benchmarks.truths import truth
from leaspy_lib import Data, InputError, load
from leaspy_lib.models import AutoModel, LogisticModel, TrendModel


@pytest.fixture(scope="module")
def recovering():
    """Most subjects improve along a line of their own, in units of its own."""
    random, times = np.random.default_rng(0), np.arange(6.0)
    lines = random.normal(50, 8, (150, 1)) + random.normal(-2, 1.5, (150, 1)) * times
    columns = {
        "ID": np.arange(150).repeat(6),
        "TIME": np.tile(times, 150),
        "y": (lines + random.normal(0, 2, lines.shape)).ravel(),
    }
    data = Data.from_dataframe(pd.DataFrame(columns))
    return data, AutoModel().fit(data)


@pytest.mark.parametrize("seed", range(2))
def test_a_plain_logistic_cohort_gets_the_plain_model(seed):
    model = AutoModel().fit(truth("logistic").simulate(200, seed=seed).data)
    assert model.converged and type(model.chosen) is LogisticModel
    assert model.n_parameters == truth("logistic").n_parameters


def test_a_cohort_that_improves_gets_a_trend_with_its_slope(recovering):
    data, model = recovering
    slope = model.summary().loc["time_slope[y]"]
    assert model.converged and type(model.chosen) is TrendModel
    assert slope["lower"] < -2 < slope["upper"]
    with pytest.raises(InputError, match="no disease clock"):
        model.stage(data)


def test_what_was_chosen_is_shown_stored_and_can_be_refitted(recovering, tmp_path):
    data, model = recovering
    assert model.candidates["chosen"].sum() == 1 < len(model.candidates)
    model.save(tmp_path / "model.json")
    loaded, times = load(tmp_path / "model.json"), {data.ids[0]: [7.0]}
    pd.testing.assert_frame_equal(loaded.candidates, model.candidates)
    pd.testing.assert_frame_equal(loaded.forecast(data, times), model.forecast(data, times))
    assert loaded.notes == model.notes
    assert loaded.chosen.fit(data).log_likelihood(data) == pytest.approx(model.log_likelihood(data), abs=0.1)


def test_given_settings_stay_fixed(recovering):
    model = AutoModel(deviations=["level"], trend="linear", transform="none").fit(recovering[0])
    assert (model.blueprint.deviations, model.blueprint.trend, model.blueprint.transform) == (
        ["level"],
        "linear",
        "none",
    )
