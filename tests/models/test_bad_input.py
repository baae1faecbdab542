import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.truths import truth
from leaspy_lib import Data, InputError
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.models import JointModel, LinearModel, LogisticModel, LogisticMultivariateMixtureModel, build_model
from leaspy_lib.report import write_report

MODEL = truth("logistic")
DATA, EFFECTS = MODEL.simulate(30, seed=0)
MISTAKES = {
    "Did you mean 'source_dimension'": lambda: LogisticModel(source_dim=1),
    "Did you mean 'n_iter'": lambda: LogisticModel().fit(DATA, n_iters=5),
    "Did you mean 'mcmc_saem'": lambda: LogisticModel().fit(DATA, "saem"),
    "Did you mean 'student'": lambda: LogisticModel(obs_models="students"),
    "Did you mean 'mean_posterior'": lambda: MODEL.personalize(DATA, "mean_posterio"),
    "Did you mean 'logistic'": lambda: build_model("logistics"),
    "at most 3 sources": lambda: LogisticModel(source_dimension=4).fit(DATA),
    "the data have 4 outcomes": lambda: LogisticModel(dimension=3).fit(DATA),
    "source_dimension must be a whole number": lambda: LogisticModel(source_dimension=-1),
    "n_burn_in_iter must be a whole number from 0 to 5": lambda: LogisticModel().fit(DATA, n_iter=5, n_burn_in_iter=6),
    "outcome in obs_models": lambda: LogisticModel(obs_models={"z": "student"}).fit(DATA),
    "needs 2 to 100 levels": lambda: LogisticModel(obs_models="ordinal").fit(DATA),
    "needs the columns EVENT_TIME": lambda: JointModel().fit(DATA),
    "too few for 20 clusters": lambda: LogisticMultivariateMixtureModel(n_clusters=20).fit(DATA),
    "Expected a Data": lambda: LogisticModel().fit(DATA.to_dataframe()),
    "not fitted yet": lambda: LogisticModel().personalize(DATA),
    "has no events": lambda: MODEL.cumulative_incidence(DATA, {"S01": [80]}),
    "needs the outcome 'y0'": lambda: MODEL.personalize(Data.from_dataframe(DATA.to_dataframe().drop(columns="y0"))),
    "far outside": lambda: MODEL.personalize(Data.from_dataframe(DATA.to_dataframe().assign(y0=27.0))),
    "not in the data": lambda: MODEL.forecast(DATA, {"stranger": [80]}),
    "is not an age": lambda: MODEL.estimate({"S01": ["old"]}, EFFECTS),
    "one column each of xi, tau, sources_0, sources_1": lambda: MODEL.estimate({"S01": [80]}, EFFECTS[["tau", "xi"]]),
    "Entry 1 of `times` is not an age": lambda: MODEL.estimate(
        pd.DataFrame({"ID": ["S01"], "TIME": [pd.Timestamp(0)]}), EFFECTS
    ),
    "from the same origin": lambda: MODEL.personalize(Data.from_dataframe(DATA.to_dataframe()[:2].assign(TIME=[0, 1]))),
    "value must be one number": lambda: MODEL.age_at(DATA, "y0", [0.3, 0.5]),
    "Open a file with load": lambda: LogisticModel().fit(DATA, start="model.json"),
    "level must lie between": lambda: MODEL.forecast(DATA, {"S01": [80]}, level=95),
    "v0 must be finite and positive": lambda: LogisticModel.from_parameters(
        MODEL.parameters | {"v0": -1}, MODEL.outcomes
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message]()


def test_a_refused_fit_leaves_the_model_as_it_was():
    model = LogisticModel(source_dimension=2).fit(DATA)
    before = model.estimates()
    with pytest.raises(InputError):
        model.fit(Data.from_dataframe(DATA.to_dataframe()[["ID", "TIME", "y0"]]))
    assert model.estimates().equals(before)


def test_a_subject_with_no_value_gets_no_parameters():
    frame = DATA.to_dataframe().assign(other=0.5)
    frame.loc[frame["ID"] == "S01", list(MODEL.outcomes)] = np.nan
    assert "S01" not in MODEL.personalize(Data.from_dataframe(frame)).index


def test_asking_for_nothing_gives_nothing():
    assert MODEL.forecast(DATA, {}).empty and MODEL.estimate({}, EFFECTS).empty


VALUES = st.sampled_from([0.0, 1.0, np.nan]) | st.floats(0, 1)
ROWS = st.tuples(st.sampled_from("abcdef"), st.floats(0, 100) | st.integers(60, 63), VALUES, VALUES)
MODELS = [
    LogisticModel(),
    LinearModel(source_dimension=0),
    JointModel(obs_models="student"),
    LogisticMultivariateMixtureModel(),
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=6, max_size=30, unique_by=lambda row: row[:2]), st.sampled_from(MODELS))
def test_any_table_gives_our_error_or_finite_results(rows, model):
    frame = pd.DataFrame(rows, columns=["ID", "TIME", "y0", "y1"])
    frame = frame.assign(EVENT_TIME=frame.groupby("ID")["TIME"].transform("max") + 1, EVENT_BOOL=frame["ID"] < "d")
    try:
        data = Data.from_dataframe(frame)
        model = model.clone().fit(data, n_iter=15)
    except InputError:
        return
    forecast = model.forecast(data, {data.ids[0]: [70.0]})[["estimate", "lower", "upper"]]
    for answer in (model.summary()["estimate"], model.personalize(data), forecast, pd.Series(model.fit_metrics)):
        assert np.isfinite(answer.to_numpy(float)).all()


def test_integer_ids_come_back_as_integers_and_change_nothing_else(tmp_path):
    text = truth("everything").simulate(120, seed=0).data.to_dataframe()
    text["ID"] = text["ID"].str[1:].astype(int).astype(str)
    frame = text.astype({"ID": int})
    data, as_text = (Data.from_dataframe(each, covariates=["x"]) for each in (frame, text))
    model = JointModel(covariates=["x"], obs_models={"y0": "ordinal"}).fit(data)
    effects = model.personalize(data)
    assert data.fingerprint() == as_text.fingerprint()
    assert effects.loc[3].equals(model.personalize(as_text).loc["3"].rename(3))
    assert len(model.forecast(data, frame[:5]).merge(frame, on=["ID", "TIME"])) == 15
    assert (
        len(model.estimate({3.0: np.array(70.0)}, effects)) == len(model.cumulative_incidence(data, {"3": [90]})) == 1
    )
    evaluation = cross_validate(model, data, folds=2)
    assert evaluation.metrics == pytest.approx(cross_validate(model, as_text, folds=2).metrics)
    write_report(tmp_path / "report.html", model, data, evaluation)
