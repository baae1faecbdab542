import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from leaspy_lib import load
from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import cross_validate, validate
from leaspy_lib.models import ConstantModel, JointModel, LogisticModel, TrendModel, VisitDesign
from leaspy_lib.models.landmarks import follow_up
from leaspy_lib.models.scores import visit_ranks

QUICK = {"folds": 2}
WINDOW = {"landmark": 1, "horizon": 4}


@pytest.fixture(scope="module")
def everyone(truth):
    return truth.simulate(300, seed=11).data


@pytest.fixture(scope="module")
def training(everyone):
    return everyone.take(range(150))


@pytest.fixture(scope="module")
def new(truth):
    return truth.simulate(150, seed=12, missing=0.1).data


@pytest.fixture(scope="module")
def model(training, tmp_path_factory):
    LogisticModel().fit(training).save(path := tmp_path_factory.mktemp("model") / "model.json")
    return load(path)


@pytest.fixture(scope="module")
def evaluation(model, new):
    return validate(model, new, **QUICK)


@pytest.fixture(scope="module")
def with_events(joint_truth):
    return joint_truth.simulate(500, seed=13, visits=VisitDesign(n_visits=8)).data


def changed(truth, **parameters):
    return type(truth).from_parameters(truth.parameters | parameters, truth.outcomes)


def test_errors_are_those_of_the_model_as_it_stands(model, new, evaluation):
    known = visit_ranks(new) < 2
    later = new.keep_visits(~known).to_dataframe()
    forecast = model.forecast(new.keep_visits(known), later).query("outcome == 'memory'")
    errors = np.abs(forecast["estimate"].to_numpy() - later["memory"])
    assert evaluation.errors["mae"]["memory", "model"] == pytest.approx(errors.mean(), rel=1e-3)
    assert evaluation.errors["n"]["memory", "model"] == errors.count()


def test_the_baselines_are_cross_validated_on_the_new_cohort(new, evaluation):
    theirs = cross_validate(ConstantModel(), new, **QUICK).errors
    pd.testing.assert_frame_equal(*(each.drop("model", level="method") for each in (evaluation.errors, theirs)))


def test_a_like_cohort_raises_no_alarm(evaluation):
    assert (evaluation.overlap.kind, evaluation.degraded) == ("none", [])
    [note] = evaluation.notes  # only the new cohort has missing values
    assert note.count("missing") == note.count("against") == 2
    assert evaluation.metrics["coverage_lower"] < evaluation.metrics["coverage"] < evaluation.metrics["coverage_upper"]
    assert "cohort_differences" in evaluation.tables()


def test_the_models_own_data_are_named(model, training, everyone):
    whole, later_cut = (validate(model, data, **QUICK) for data in (training, everyone))
    assert whole.overlap.kind == "whole" and "the model's own" in whole.notes[0]
    assert later_cut.metrics["own_share"] == pytest.approx(0.5, abs=0.1) and "in part" in later_cut.notes[0]


def test_an_older_and_noisier_cohort_is_told_apart_and_degrades_the_model(truth, model, evaluation):
    other = changed(truth, tau_mean=80, noise_std=[0.08, 0.06]).simulate(150, seed=14).data
    worse = validate(model, other, reference=evaluation, **QUICK)
    assert "time of the first visit" in worse.notes[0]
    assert any("intervals hold" in sign for sign in worse.degraded)


def test_a_baseline_that_does_better_is_a_sign_unless_it_did_before(model, new, evaluation):
    recovering = replace(new, values=new.values[::-1])
    worse = validate(model, recovering, reference=evaluation, **QUICK)
    assert any("baseline lme" in sign for sign in worse.degraded)
    assert not validate(model, recovering, reference=worse.metrics, **QUICK).degraded


def test_a_file_without_an_account_of_its_cohort_is_still_validated(model, new, evaluation, tmp_path):
    model.save(path := tmp_path / "model.json")
    path.write_text(json.dumps({name: each for name, each in json.loads(path.read_text()).items() if name != "scope"}))
    older = validate(load(path), new, **QUICK)
    assert older.overlap is None and older.cohort_differences.empty and "cannot say" in older.notes[0]
    pd.testing.assert_frame_equal(older.errors, evaluation.errors)


def test_one_subject_is_scored_without_baselines(model, new):
    alone = validate(model, new.take([0]))
    assert alone.overall.index.tolist() == ["model"] and alone.differences.empty and not alone.degraded
    assert "lme is left out" in " ".join(alone.notes)


def test_true_risks_are_calibrated_at_every_landmark_and_halved_hazards_are_not(joint_truth, with_events):
    evaluation = validate(joint_truth, with_events, landmarks=[0, 2.5], **WINDOW, **QUICK)
    scores, (times, _) = evaluation.event_scores_by_landmark.xs("any", level="event"), follow_up(with_events)
    assert scores.index.tolist() == [(0, 3), (1, 4), (2.5, 5.5)]
    assert scores["at_risk"].tolist() == [(times > start).sum() for start in (0, 1, 2.5)]
    assert ((scores["predicted"] - scores["observed"]).abs() < 3 * 0.5 / np.sqrt(scores["at_risk"])).all()
    pd.testing.assert_frame_equal(evaluation.event_scores_by_landmark.xs((1, 4)), evaluation.event_scores)
    pd.testing.assert_frame_equal(evaluation.calibration_by_landmark.xs((1, 4)), evaluation.calibration)
    assert not evaluation.degraded
    hopeful = validate(changed(joint_truth, nu=[16, 24]), with_events, landmarks=[], **WINDOW, **QUICK)
    assert any("mean risk" in sign for sign in hopeful.degraded)


def test_risks_that_no_longer_rank_subjects_are_a_sign(joint_truth, with_events):
    order = np.random.default_rng(0).permutation(with_events.n_subjects)
    times, causes = (each[order] for each in follow_up(with_events))
    events = with_events.events.assign(EVENT_TIME=with_events.first_times + times, EVENT_BOOL=causes)
    earlier = WINDOW | {"auc": 0.8, "auc_lower": 0.72}
    shuffled = replace(with_events, events=events).keep_visits(visit_ranks(with_events) == 0, hindsight=True)
    signs = validate(joint_truth, shuffled, landmarks=[], reference=earlier, **QUICK).degraded
    assert any("where it was 0.80" in sign for sign in signs)


def test_causes_are_matched_by_name(with_events):
    data = replace(with_events.take(range(120)), event_names={1: "death", 2: "transplant"})
    model, codes = JointModel().fit(data, n_iter=5), data.events["EVENT_BOOL"]
    swapped = replace(data, events=data.events.assign(EVENT_BOOL=-codes % 3), event_names={2: "death", 1: "transplant"})
    scores = [validate(model, each, landmarks=[], **WINDOW, **QUICK).event_scores for each in (data, swapped)]
    pd.testing.assert_frame_equal(*scores)
    with pytest.raises(InputError, match="no event 'stroke'"):
        validate(model, replace(data, event_names={1: "death", 2: "stroke"}))
    assert "no events" in validate(model, data.without_events(), **QUICK).notes[-1]


def test_a_model_without_a_curve_and_with_a_changing_covariate(with_events):
    frame = with_events.take(range(160)).to_dataframe().drop(columns="function").eval("EVENT_BOOL = EVENT_BOOL > 0")
    frame["drug"] = np.where(frame.index == 5, "rare", np.where(frame.index % 2, "a", "b"))
    data = Data.from_dataframe(frame, outcomes={"memory": with_events.outcomes["memory"]}, visit_covariates=["drug"])
    model = TrendModel(nb_events=1, covariates=["drug"]).fit(data, n_iter=5)
    crossed = cross_validate(model, data, n_iter=5, landmarks=[], **QUICK)
    assert any("A category of 'drug'" in note for note in crossed.notes)
    for evaluation in (crossed, validate(model, data, landmarks=[], **QUICK)):
        assert evaluation.metrics["auc"] > 0.55 and evaluation.headline in evaluation.metrics


def test_what_cannot_be_validated_is_refused(model, new, joint_truth, with_events):
    third_cause = replace(with_events, events=with_events.events.assign(EVENT_BOOL=3))
    for message, arguments, options in (
        ("not fitted", (LogisticModel(), new), {}),
        ("load", ("model.json", new), {}),
        ("Nothing can be scored", (model, new.keep_visits(visit_ranks(new) == 0)), {}),
        ("code 3", (joint_truth, third_cause), {}),
        ("list of numbers", (joint_truth, with_events), {"landmarks": 2}),
        ("Nobody is followed", (joint_truth, with_events), {"landmarks": [60]}),
        ("sample_size", (model, new), {"sample_size": 0}),
        ("boosting", (model, new), {"boosting": "yes"}),
    ):
        with pytest.raises(InputError, match=message):
            validate(*arguments, **options)
