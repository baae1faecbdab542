import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.regression.mixed_linear_model import MixedLM

import leaspy_lib
from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.models.baselines import ConstantModel, LMEModel

SCORE = {"score": Outcome(best=30, worst=0)}


def straight_lines(n, seed, visits=6):
    rng = np.random.default_rng(seed)
    times = rng.normal(70, 4, (n, 1)) + rng.uniform(0.5, 1.5, (n, visits)).cumsum(1)
    level, slope = rng.multivariate_normal([0.4, 0.02], [[0.01, 4e-4], [4e-4, 1e-4]], n).T[..., None]
    values = level + slope * (times - 73) + rng.normal(0, 0.03, times.shape)
    return pd.DataFrame({"ID": np.repeat(np.arange(n), visits), "TIME": times.ravel(), "y": values.ravel()})


@pytest.fixture(scope="module")
def scores():
    frame = straight_lines(80, 0).assign(score=lambda f: (30 - 30 * f.y).clip(0, 30))
    return Data.from_dataframe(frame, outcomes={**SCORE, "y": Outcome()})


def test_lme_agrees_with_statsmodels():
    frame = straight_lines(60, 1).sample(frac=0.7, random_state=0)
    model = LMEModel().fit(Data.from_dataframe(frame))
    ours = {name: values[0] for name, values in model.parameters.items()}
    design = np.column_stack([np.ones(len(frame)), (frame.TIME - ours["mean_age"]) / 5])
    reference = MixedLM(frame.y.to_numpy() * 100, design, frame.ID.to_numpy(), design).fit(gtol=1e-7)
    spread = np.sqrt(np.diag(reference.cov_re))
    assert model.converged
    np.testing.assert_allclose([ours["intercept"], ours["slope"]], reference.fe_params / [100, 500], rtol=1e-4)
    np.testing.assert_allclose([ours["intercept_std"], ours["slope_std"]], spread / [100, 500], rtol=1e-3)
    assert ours["correlation"] == pytest.approx(reference.cov_re[0, 1] / spread.prod(), abs=1e-3)
    assert ours["noise_std"] == pytest.approx(np.sqrt(reference.scale) / 100, rel=1e-3)

    at = np.array([1, (85 - ours["mean_age"]) / 5])
    mean = at @ (reference.fe_params + reference.random_effects[3]) / 100
    std = np.sqrt(at @ np.asarray(reference.random_effects_cov[3]) @ at + reference.scale) / 100
    forecast = model.forecast(Data.from_dataframe(frame), {3: [85]}).iloc[0]
    assert [forecast.estimate, forecast.upper] == pytest.approx([mean, mean + 1.96 * std], rel=1e-3)


@pytest.mark.parametrize(("kind", "expected"), [("last", 24), ("max", 20), ("mean", 24 + 1 / 3)])
def test_constant_model_carries_forward_in_own_units(scores, kind, expected):
    patient = pd.DataFrame({"ID": "a", "TIME": [70, 71, 72, 73], "score": [29, 20, 24, np.nan], "y": 0.3})
    model = ConstantModel(prediction_type=kind).fit(scores)
    forecast = model.forecast(Data.from_dataframe(patient), {"a": [74, 90]}).query("outcome == 'score'")
    assert forecast.estimate.tolist() == pytest.approx([expected] * 2)
    assert forecast.lower.iloc[1] < forecast.lower.iloc[0] < expected < forecast.upper.iloc[0] <= 30


@pytest.mark.parametrize("model", [ConstantModel(), ConstantModel(prediction_type="mean"), LMEModel()], ids=repr)
def test_intervals_cover_new_subjects(model):
    model.fit(Data.from_dataframe(straight_lines(1000, 2)))
    new = straight_lines(2000, 3)
    known = new.groupby("ID").cumcount() < 2
    forecast = model.forecast(Data.from_dataframe(new[known]), new[~known])
    assert 0.93 < new.y[~known].reset_index(drop=True).between(forecast.lower, forecast.upper).mean() < 0.98


@pytest.mark.parametrize("kind", [ConstantModel, LMEModel])
def test_time_in_days_gives_the_same_forecasts(kind):
    frame = straight_lines(50, 4)
    forecasts = []
    for unit in (1, 365.25):
        data = Data.from_dataframe(frame.assign(TIME=frame.TIME * unit))
        forecasts.append(kind().fit(data).forecast(data, {0: [85 * unit]})[["estimate", "lower", "upper"]])
    np.testing.assert_allclose(*forecasts, rtol=1e-5)


@pytest.mark.parametrize("model", [ConstantModel(prediction_type="max"), LMEModel()], ids=repr)
def test_save_then_load(model, scores, tmp_path):
    path = tmp_path / "model.json"
    model.fit(scores).save(path)
    pd.testing.assert_frame_equal(*(m.forecast(scores, {5: [80]}) for m in (model, leaspy_lib.load(path))))
    document = json.loads(path.read_text())
    document["state"]["noise_std"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(InputError):
        leaspy_lib.load(path)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        st.tuples(st.integers(0, 4), st.integers(60, 65)),
        st.tuples(*[st.none() | st.integers(0, 30)] * 2),
        min_size=1,
    ),
    st.sampled_from([ConstantModel, LMEModel]),
)
def test_any_small_cohort_gives_ordered_forecasts_in_range_or_our_error(cells, kind):
    frame = pd.DataFrame([(*key, *pair) for key, pair in cells.items()], columns=["ID", "TIME", "score", "other"])
    try:
        data = Data.from_dataframe(frame.astype(float), outcomes={**SCORE, "other": Outcome(best=0, worst=30)})
        model = kind().fit(data)
    except InputError:
        return
    ends = model.forecast(data, dict.fromkeys(data.ids, 70))[["lower", "estimate", "upper"]].to_numpy()
    assert (np.diff(ends, prepend=0, append=30) >= 0).all()


def test_unknown_settings_name_the_nearest(scores):
    with pytest.raises(InputError, match="'mean'"):
        ConstantModel(prediction_type="means")
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        LMEModel().fit(scores, sed=0)
