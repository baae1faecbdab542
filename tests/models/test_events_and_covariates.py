import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.truths import Case, truth
from leaspy_lib import Data, InputError, Outcome, VisitDesign
from leaspy_lib.examples import load_example
from leaspy_lib.models import JointModel, LogisticModel, LogisticMultivariateMixtureModel


@pytest.fixture(scope="module")
def frame():
    return truth("joint").simulate(150, seed=0).data.to_dataframe()


@pytest.mark.slow
def test_the_calls_in_leaspys_documentation_run_as_they_stand():
    dataset = truth(Case(JointModel, 4, 3, {"nu": [8, 11], "rho": [3, 2]})).simulate(60, seed=0).data.to_dataframe()
    dataset = dataset.set_index(["ID", "TIME"])
    data_joint = Data.from_dataframe(dataset, "joint")
    joint = JointModel(nb_events=2, source_dimension=3).fit(data_joint, nb_iter=1000, nb_burnin=500)
    data_logistic = Data.from_dataframe(dataset.drop(columns="y3"), "visit")
    mixture = LogisticMultivariateMixtureModel(source_dimension=1, n_clusters=2, dimension=3)
    mixture.fit(data_logistic, "mcmc_saem", n_iter=1000)
    assert joint.converged and len(joint.traces) == len(mixture.traces) == 1000


def test_causes_are_counted_from_the_data_and_never_pooled(frame):
    assert JointModel().fit(Data.from_dataframe(frame)).parameters["nu"].shape == (2,)
    with pytest.raises(InputError, match="code 2, but the model has nb_events=1"):
        JointModel(nb_events=1).fit(Data.from_dataframe(frame))
    with pytest.raises(InputError, match="EVENT_BOOL"):
        Data.from_dataframe(frame.replace({"EVENT_BOOL": {2: -1}}))
    with pytest.raises(InputError, match="no subject has an event of cause 2".capitalize()):
        JointModel().fit(Data.from_dataframe(frame.replace({"EVENT_BOOL": {2: 3}})))
    with pytest.raises(InputError, match="rather than durations"):
        JointModel().fit(Data.from_dataframe(frame.assign(EVENT_TIME=3.0)))


def test_a_cohort_without_censoring_is_valid():
    true = truth("joint")
    data = true.simulate(120, seed=0, visits=VisitDesign(n_visits=100)).data
    assert (data.events["EVENT_BOOL"] > 0).all() and true.clone().fit(data).converged


def test_an_event_by_the_first_visit_adds_no_time_at_risk_and_is_counted(frame):
    first, early = frame.groupby("ID")["TIME"].transform("min"), frame["ID"].isin(["S001", "S002"])
    prevalent = frame.assign(
        EVENT_TIME=frame["EVENT_TIME"].mask(early, first - 1), EVENT_BOOL=frame["EVENT_BOOL"].mask(early, 1)
    )
    model = JointModel().fit(Data.from_dataframe(prevalent))
    assert model.notes[0].startswith("2 of 150 subjects had the event by their first visit")
    shared = {name: value for name, value in model.parameters.items() if name not in ("nu", "rho", "zeta")}
    visits_only, two = LogisticModel.from_parameters(shared, model.outcomes), Data.from_dataframe(prevalent[early])
    assert model.log_likelihood(two) == pytest.approx(visits_only.log_likelihood(two), abs=0.01)


@pytest.mark.parametrize("delayed_entry", [True, False])
def test_simulated_events_are_as_frequent_as_the_incidence_says(delayed_entry):
    model = truth(
        Case(
            JointModel,
            parameters={"nu": [8, 11], "rho": [3, 0.8], "zeta": [[0.5, -0.3]]},
            settings={"delayed_entry": delayed_entry},
        )
    )
    data, effects = model.simulate(20_000, seed=0, visits=VisitDesign(5, 2.0, 0.0, 72, 0))
    risks = model.estimate_incidence(dict.fromkeys(data.ids, 80.0), effects, 72.0 if delayed_entry else -np.inf)
    observed = np.bincount(data.events["EVENT_BOOL"])
    assert stats.chisquare(observed, risks.sum().to_numpy()).pvalue > 0.001


def test_covariates_are_reported_in_users_terms():
    data = load_example("cognition-events")  # APOE4: 3 years earlier and e^0.2 times faster; men: hazard × e^0.4
    model = JointModel(obs_models={"CDR": "ordinal"}, covariates=["APOE4", "sex"]).fit(data)
    summary = model.summary()
    for row, value in {
        "years_earlier[APOE4]": 3,
        "times_faster[APOE4]": np.exp(0.2),
        "hazard_ratio[1,sex=M]": np.exp(0.4),
    }.items():
        assert abs(summary.loc[row, "estimate"] - value) < 3 * summary.loc[row, "std_error"]
    stranger = data.take([0]).to_dataframe().assign(sex="X")
    with pytest.raises(InputError, match="category that the model was not fitted on"):
        model.personalize(Data.from_dataframe(stranger, covariates=["APOE4", "sex"]))
    with pytest.raises(InputError, match="needs the covariate 'sex'"):
        model.personalize(Data.from_dataframe(stranger.drop(columns="sex")))


def test_the_age_at_the_first_visit_needs_no_column():
    true = truth(
        Case(
            LogisticModel,
            parameters={"tau_mean": 16, "tau_std": 3, "tau_effects": [0.8]},
            settings={"covariates": ["age_at_first_visit"]},
        )
    )
    data = true.simulate(300, seed=0).data
    model = true.clone().fit(data)
    assert data.covariates is None and model.covariate_columns == []
    assert model.parameters["tau_effects"][0] == pytest.approx(0.8, abs=0.12)
    assert model.parameters["tau_mean"][0] == pytest.approx(16 + 0.8 * 70, abs=1.5)  # of a subject first seen at 70
    assert true.clone(keep_reference=True).fit(data).parameters["tau_mean"][0] == pytest.approx(16, abs=8)


def test_covariates_that_repeat_each_other_are_refused():
    frame = truth("covariates").simulate(50, seed=0).data.to_dataframe()
    data = Data.from_dataframe(frame.assign(z=1 - frame["x"]), covariates=["x", "z"])
    with pytest.raises(InputError, match="determined by the others"):
        LogisticModel(covariates=["x", "z"]).fit(data)


def test_ordinal_levels_may_run_either_way_and_start_anywhere():
    true = truth("ordinal")
    frame = true.simulate(100, seed=0).data.to_dataframe()
    recoded = frame.assign(y0=5 - frame["y0"], y1=1 + frame["y1"])
    plain = true.clone().fit(Data.from_dataframe(frame))
    model = true.clone().fit(Data.from_dataframe(recoded, outcomes={"y0": Outcome(5, 2), "y1": None, "y2": None}))
    pd.testing.assert_series_equal(model.estimates(), plain.estimates())
    forecast = model.forecast(Data.from_dataframe(recoded), {"S001": [40.0, 120.0]})
    assert forecast["estimate"].round(9).tolist() == [5, 1, 0, 2, 4, 3]
    with pytest.raises(InputError, match="outside its 4 levels"):
        model.personalize(Data.from_dataframe(recoded.assign(y2=0.5)))


def test_a_level_that_never_occurs_is_noted_and_gets_no_interval():
    frame = truth("ordinal").simulate(200, seed=0).data.to_dataframe()
    data = Data.from_dataframe(frame.assign(y0=frame["y0"] + 1), outcomes={"y0": Outcome(0, 4), "y1": None, "y2": None})
    model = LogisticModel(obs_models="ordinal").fit(data)
    assert model.notes == ["1 of the 5 levels of 'y0' never occur, so they are fitted as impossible."]
    assert (
        model.summary()["std_error"]
        .isna()
        .equals(pd.Series(model.estimates().index.str.contains("y0"), model.estimates().index))
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_handful_of_events_does_not_derail_the_fit(seed):
    true = truth(Case(JointModel, parameters={"nu": [55], "rho": [2]}))
    data = true.simulate(150, seed=seed).data
    model = true.clone().fit(data)
    assert model.log_likelihood(data) > true.log_likelihood(data) and "too few for reliable risks" in model.notes[0]
