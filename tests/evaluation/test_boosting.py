import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data, Outcome
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.evaluation.boosting import Boosting
from leaspy_lib.models import ConstantModel


def walkers(n, seed):
    """A score that loses 2 a year in one group and gains 1 in the other, by steps whose spread is 1 or 3."""
    random, group = np.random.default_rng(seed), np.arange(n) % 2
    steps = np.where(group, -2, 1)[:, None] + np.where(group, 3, 1)[:, None] * random.normal(size=(n, 4))
    columns = {"ID": np.arange(n).repeat(4), "TIME": np.tile(np.arange(4.0), n), "y": 50 + steps.cumsum(1).ravel()}
    table = pd.DataFrame(columns).assign(group=np.where(group, "b", "a").repeat(4))
    return Data.from_dataframe(table, outcomes={"y": Outcome(best=100, worst=0)}, covariates=["group"])


def test_its_quantiles_are_those_of_the_true_law():
    new = walkers(200, 1)
    history = new.keep_visits(new.times < 2)
    times = pd.DataFrame({"ID": new.ids, "TIME": 3.0})
    quantiles = Boosting(walkers(3000, 0)).forecast_quantiles(history, times, [0.1, 0.5, 0.9])[:, 0]
    changes = quantiles - history.values[history.starts[1:] - 1]
    for group, drift, spread in (("a", 1, 1), ("b", -2, 3)):
        expected = 2 * drift + np.sqrt(2) * spread * np.array([-1.2816, 0, 1.2816])
        np.testing.assert_allclose(changes[new.covariates["group"] == group].mean(0), expected, atol=0.3 * spread)


def test_it_is_scored_like_the_other_baselines(truth):
    evaluation = cross_validate(ConstantModel(), truth.simulate(300, seed=5, missing=0.2).data, folds=2, boosting=True)
    assert evaluation.overall.index.tolist() == ["model", "last_value", "lme", "boosting"]
    assert evaluation.metrics["boosting_coverage"] == pytest.approx(0.95, abs=0.025)
    assert evaluation.differences["lower"]["boosting", "crps"] > 0


def test_a_cohort_too_small_for_it_keeps_its_other_scores():
    evaluation = cross_validate(ConstantModel(), walkers(5, 2), boosting=True)
    assert evaluation.headline in evaluation.metrics and "boosting" not in evaluation.overall.index
    assert "boosting is left out" in evaluation.notes[-1]
