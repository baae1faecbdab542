"""A treatment as a part of the model, and an arm that is taken for an ordinary covariate."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from leaspy_lib import Data, InputError, load
from leaspy_lib.models import LogisticModel


def trial(speeds, starts=0.0, onsets=0.0, seed=0):
    """From plain NumPy: the clock runs at `speeds` from `starts` years after entry."""
    random, count = np.random.default_rng(seed), len(speeds)
    tau, xi, entry = (random.normal(*law, (count, 1)) for law in ((70, 4), (0, 0.4), (71, 2)))
    since, starts = np.arange(7.0), np.broadcast_to(starts, count)[:, None]
    clock = entry + since + (np.asarray(speeds)[:, None] - 1) * (since - starts).clip(0)
    latent = np.exp(xi) * (clock - tau - np.reshape(onsets, (-1, 1)))
    columns = {"ID": np.arange(count).repeat(7), "TIME": (entry + since).ravel(), "start": (entry + starts).repeat(7)}
    return pd.DataFrame(columns | {"y": expit(0.25 * latent - 0.5).ravel() + random.normal(0, 0.03, 7 * count)})


GROUP = np.arange(400) % 2


def with_group(frame, name="x"):
    return Data.from_dataframe(frame.drop(columns="start").assign(**{name: GROUP.repeat(7)}), covariates=[name])


@pytest.mark.parametrize("covariates", [["x"], {"xi": ["x"]}])
def test_an_arm_as_a_covariate_does_not_pass_for_a_treatment(covariates, tmp_path):
    model = LogisticModel(covariates=covariates).fit(with_group(trial(1 - 0.3 * GROUP)))
    model.save(tmp_path / "model.json")
    assert "treatment='x'" in model.verdict
    notes = load(tmp_path / "model.json").summary()["note"]
    assert list(notes.index[notes == "not a treatment effect"]) == ["years_earlier[x]", "times_faster[x]"]


def test_a_difference_in_level_is_not_read_as_one_in_speed():
    model = LogisticModel(covariates={"xi": ["x"]}).fit(with_group(trial(np.ones(400), onsets=-4.0 * GROUP)))
    table = model.summary()
    assert "note" not in table and "treatment" not in model.verdict
    assert table.loc["times_faster[x]", "lower"] < 1 < table.loc["times_faster[x]", "upper"]
    assert table.loc["years_earlier[x]", "lower"] < 4 < table.loc["years_earlier[x]", "upper"]


def test_a_treatment_for_everyone_is_told_by_its_start():
    frame = trial(np.full(400, 0.6), starts=np.random.default_rng(1).uniform(1, 5, 400))
    model = LogisticModel(treatment="everyone").fit(Data.from_dataframe(frame, treatment_start="start"))
    row = model.summary().loc["treated_speed[everyone]"]
    assert row["std_error"] < 0.03 and abs(row["estimate"] - 0.6) < 3 * row["std_error"]
    with pytest.raises(InputError, match="treatment_start"):
        LogisticModel(treatment="everyone").fit(Data.from_dataframe(frame.drop(columns="start")))


@pytest.mark.parametrize("deviations", [None, ["level"]])
def test_a_forecast_with_treatment_is_the_one_without_at_a_slower_pace(deviations):
    data = with_group(trial(1 - 0.3 * GROUP))
    model = LogisticModel(treatment="x", deviations=deviations).fit(data)
    some, speed = data.take(np.arange(6)), model.estimates()["treated_speed[x]"]

    def median(years, treatment):
        times = pd.DataFrame({"ID": some.ids, "TIME": some.first_times + years})
        return model.forecast(some, times, interval="trajectory", treatment=treatment)["estimate"].to_numpy()

    np.testing.assert_allclose(median(10, True), median(10 * speed, False), atol=1e-4)
    np.testing.assert_allclose(median(10, None), np.where(some.covariates["x"], median(10, True), median(10, False)))
    assert (median(10, True) < median(10, False) - 0.01).all()
    with pytest.raises(InputError, match="True or False"):
        median(10, "drug")
