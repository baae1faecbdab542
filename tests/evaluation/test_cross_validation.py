import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data, Outcome
from leaspy_lib.data.signature import id_hashes
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import bootstrap, cross_validate
from leaspy_lib.models import ConstantModel, JointModel, LMEModel, LogisticModel, VisitDesign, build_model
from leaspy_lib.models.landmarks import choose_window, choose_windows, follow_up, landmark_risks
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.workers import using

PREDICTED = ["estimate", "lower", "upper"]
QUICK = {"folds": 2, "n_iter": 5}
WINDOW = {"landmark": 1.5, "horizon": 4, "landmarks": []}


@pytest.fixture(scope="module")
def cohort(truth):
    return truth.simulate(300, seed=1, missing=0.1).data


@pytest.fixture(scope="module")
def evaluation(cohort):
    return cross_validate(LogisticModel(), cohort)


@pytest.fixture(scope="module")
def joint_cohort(joint_truth):
    return joint_truth.simulate(160, seed=2, visits=VisitDesign(n_visits=8)).data


def in_first_fold(data):
    return id_hashes(data.ids) % 2 == 0


def mirrored(data, visits):
    """These visits' values reflected within their ranges."""
    return replace(data, values=np.where(visits[:, None], [30, 70] - data.values, data.values))


def calibrated(evaluation):
    return 0.93 <= evaluation.metrics["coverage"] <= 0.97


def test_intervals_cover_held_out_subjects(evaluation):
    assert calibrated(evaluation)


def test_the_coverage_test_fails_when_intervals_are_narrowed(cohort):
    class Overconfident(LogisticModel):
        def forecast_quantiles(self, data, times, probabilities):
            quantiles = super().forecast_quantiles(data, times, [0.5, *probabilities])
            return 0.2 * quantiles[..., :1] + 0.8 * quantiles[..., 1:]

    assert not calibrated(cross_validate(Overconfident(), cohort, folds=2))


def test_the_true_family_beats_both_baselines(evaluation):
    assert (evaluation.differences["upper"].loc["last_value"] < 0).all()
    assert evaluation.metrics[evaluation.headline] < evaluation.metrics["lme_scaled_crps"]


def test_last_value_errors_match_a_direct_computation(cohort, evaluation):
    frame = cohort.to_dataframe()
    known = frame.groupby("ID").cumcount() < 2
    errors = (frame.memory[~known] - frame.ID[~known].map(frame[known].groupby("ID").memory.last())).abs()
    rows = evaluation.forecasts.query("method == 'last_value' and outcome == 'memory'")
    ours = (rows.observed - rows.estimate).abs().set_axis(pd.MultiIndex.from_frame(rows[["ID", "TIME"]]))
    np.testing.assert_allclose(
        ours[pd.MultiIndex.from_frame(frame.loc[errors.dropna().index, ["ID", "TIME"]])], errors.dropna()
    )
    assert evaluation.errors["mae"]["memory", "last_value"] == pytest.approx(ours.mean())
    by_horizon = evaluation.errors_by_horizon.xs(("memory", "last_value"), level=["outcome", "method"])
    assert by_horizon["n"].sum() == frame.memory[~known].count()
    assert by_horizon["mae"].is_monotonic_increasing


def test_aggregates_name_no_subject_and_metrics_are_plain_numbers(cohort, evaluation):
    text = json.dumps(evaluation.metrics, allow_nan=False) + "".join(t.to_csv() for t in evaluation.tables().values())
    assert not any(subject in text for subject in cohort.ids)


def test_folds_depend_on_the_id_alone(cohort):
    assert id_hashes(pd.Index(["007", "é"])).tolist() == [
        4175678020806771434,
        16908809132758853863,
    ]  # as in earlier runs
    whole = cross_validate(ConstantModel(), cohort).forecasts.groupby("ID").fold.first()
    part = cross_validate(LMEModel(), cohort.take(range(50, 120)), seed=9).forecasts.groupby("ID").fold.first()
    assert part.equals(whole[part.index])
    assert part.nunique() == 5


def test_nothing_held_out_or_later_reaches_a_forecast(cohort):
    """Half of a fold is changed wholly, and the later visits of the rest; the model arrives fitted to all of it."""
    held_out = in_first_fold(cohort)
    watched = held_out & (np.arange(cohort.n_subjects) % 10 == 0)
    neighbours = held_out & (np.arange(cohort.n_subjects) % 10 == 1)
    visits = neighbours[cohort.subject_of_visit] | (watched[cohort.subject_of_visit] & (visit_ranks(cohort) >= 2))
    before, after = (
        cross_validate(LogisticModel().fit(data, n_iter=5), data, **QUICK).forecasts
        for data in (cohort, mirrored(cohort, visits))
    )
    rows = before.ID.isin(cohort.ids[watched])
    np.testing.assert_allclose(before.loc[rows, PREDICTED], after.loc[rows, PREDICTED], rtol=1e-5)
    assert not np.allclose(before.observed[rows], after.observed[rows])
    assert not np.allclose(before.estimate[before.fold == 1], after.estimate[before.fold == 1], rtol=1e-3)


def test_nothing_after_the_landmark_reaches_a_risk(joint_cohort):
    data, subject = joint_cohort, joint_cohort.subject_of_visit
    changed = in_first_fold(data) & (follow_up(data)[0] > WINDOW["landmark"])
    later = changed[subject] & (data.times > data.first_times[subject] + WINDOW["landmark"])
    events = data.events.copy()
    events.loc[changed] = events[changed].assign(EVENT_TIME=lambda e: e.EVENT_TIME + 9, EVENT_BOOL=1)
    other = replace(data, events=events).keep_visits(~later, hindsight=True)
    before, after = (
        cross_validate(JointModel(), each, **QUICK, **WINDOW).risks.query("fold == 0") for each in (data, other)
    )
    pd.testing.assert_frame_equal(before[["risk_1", "risk_2"]], after[["risk_1", "risk_2"]])
    assert (before.follow_up != after.follow_up).all()


def test_risks_are_conditional_on_the_landmark_not_on_the_last_visit(joint_truth):
    data = joint_truth.simulate(3000, seed=3, visits=VisitDesign(n_visits=2, interval=9, jitter=0)).data
    data = data.take(follow_up(data)[0] > 4)
    times, causes = follow_up(data)
    observed = [np.mean((causes == cause) & (times <= 8)) for cause in (1, 2)]
    np.testing.assert_allclose(landmark_risks(joint_truth, data, 4, [8]).mean((0, 1)), observed, atol=0.03)


def test_default_window_holds_events_and_scores_them(joint_cohort):
    evaluation = cross_validate(JointModel(), joint_cohort, folds=3)
    scores, (times, causes) = evaluation.event_scores, follow_up(joint_cohort)
    assert scores.index.tolist() == ["any", "1", "2"]
    assert scores["at_risk"]["any"] == (times > evaluation.landmark).sum()
    assert 0.35 < scores["events"]["any"] / (causes > 0).sum() < 0.65
    assert evaluation.metrics["auc"] > 0.65
    assert evaluation.metrics["brier"] < evaluation.metrics["brier_null"]


@pytest.mark.parametrize(("landmark", "horizon"), [(5, 3), (-1, None), (None, 0), (np.nan, 2), (70, None), (1, 50)])
def test_impossible_windows_are_refused(joint_cohort, landmark, horizon):
    with pytest.raises(InputError, match="since the first visit"):
        choose_window(joint_cohort, landmark, horizon)


def test_rare_categories_levels_and_causes_lose_no_subject(joint_cohort):
    frame = joint_cohort.to_dataframe()
    rare = frame.ID[frame.EVENT_BOOL > 0].value_counts().index[0] == frame.ID
    frame = frame.assign(
        EVENT_BOOL=np.where(rare, 1, 2 * (frame.EVENT_BOOL > 0)),
        site=np.where(rare, "c", np.where(frame.ID.str[-1] < "5", "a", "b")),
        carrier=(frame.ID.iloc[-1] == frame.ID) * 1.0,
        stage=np.where(rare, 2, frame.memory < 18),
    )
    data = Data.from_dataframe(
        frame, outcomes={**joint_cohort.outcomes, "stage": Outcome()}, covariates=["site", "carrier"]
    )
    model = JointModel(covariates=["site", "carrier"], obs_models={"stage": "ordinal"})
    evaluation = cross_validate(model, data, **QUICK, landmark=0, horizon=4)
    assert evaluation.forecasts.ID.nunique() == (data.visit_counts > 2).sum()
    assert len(evaluation.risks) == data.n_subjects
    assert evaluation.risks.loc[frame.ID[rare].iloc[0]].pipe(lambda row: row.risk_1 == 0 < row.risk_2)
    assert all(any(word in note for note in evaluation.notes) for word in ("'site'", "'carrier'", "Event 1"))


def test_a_single_event_leaves_a_fold_with_none(joint_cohort):
    events = joint_cohort.events.assign(EVENT_BOOL=0)
    events.loc[joint_cohort.events.EVENT_BOOL.idxmax(), "EVENT_BOOL"] = 1
    evaluation = cross_validate(JointModel(), replace(joint_cohort, events=events), **QUICK)
    assert evaluation.headline in evaluation.metrics
    assert evaluation.risks.groupby("fold").risk_1.max().min() == 0


@pytest.mark.parametrize("kind", ["linear", "shared_speed_logistic", "mixture", "constant", "lme"])
def test_every_kind_is_scored_on_a_small_cohort(cohort, kind):
    evaluation = cross_validate(build_model(kind), cohort.take(range(20)), **QUICK)
    assert 0 < evaluation.metrics[evaluation.headline] < 1


def test_two_visits_each_are_forecast_from_one(cohort):
    evaluation = cross_validate(LMEModel(), cohort.keep_visits(visit_ranks(cohort) < 2))
    assert evaluation.known_visits == 1
    assert evaluation.headline in evaluation.metrics


def test_folds_that_cannot_be_fitted_withhold_the_headline(cohort):
    evaluation = cross_validate(LMEModel(), cohort.take([0, 1]))
    assert evaluation.headline not in evaluation.metrics
    assert "cannot be fitted" in evaluation.notes[0]


def test_a_large_cohort_is_evaluated_on_a_sample_that_no_model_changes(joint_cohort):
    """Rare events enlarge the sample of a joint model's fits and risks."""
    events = joint_cohort.events.assign(EVENT_BOOL=np.minimum(joint_cohort.events.EVENT_BOOL, 1))
    events.loc[events.index[events.EVENT_BOOL > 0][:4], "EVENT_BOOL"] = 2
    data = replace(joint_cohort, events=events)
    plain, joint = (cross_validate(m, data, **QUICK, sample_size=40, landmark=0) for m in (LMEModel(), JointModel()))
    chosen = data.take(np.sort(np.argsort(id_hashes(data.ids))[:40]))
    assert set(plain.forecasts.ID) == set(joint.forecasts.ID) == set(chosen.ids[chosen.visit_counts > 2])
    assert plain.errors.equals(cross_validate(LMEModel(), chosen, **QUICK).errors)
    assert (plain.basis, joint.basis, len(joint.risks)) == ({"sample_size": 40}, {"sample_size": 40}, 80)
    assert "40 of the 160" in plain.notes[0]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"folds": 1}, "folds"),
        ({}, {"n_iters": 3}, "n_iter"),
        ({}, {"start": LogisticModel()}, "held-out"),
        ({"source_dimension": 2}, {}, "source_dimension"),
    ],
)
def test_bad_settings_are_errors_and_not_failed_folds(cohort, settings, options, message):
    with pytest.raises(InputError, match=message):
        cross_validate(LogisticModel(**settings), cohort, **options)


def test_a_log_scaled_outcome_is_scored_as_its_logarithm_would_be(cohort):
    logs = cohort.take(range(60)).select({"memory": cohort.outcomes["memory"]})
    own = replace(logs, values=np.exp(logs.values), outcomes={"memory": Outcome(np.exp(30), 1, log=True)})
    expected, found = (cross_validate(LMEModel(), data, folds=2) for data in (logs, own))
    for table in ("overall", "errors", "differences"):
        pd.testing.assert_frame_equal(getattr(found, table), getattr(expected, table), atol=1e-6)
    np.testing.assert_allclose(found.forecasts.observed, np.exp(expected.forecasts.observed))
    assert (expected.basis, found.basis) == ({}, {"log_outcomes": ["memory"]})


def test_a_forecast_beyond_a_detection_limit_is_no_error(cohort):
    class Zero(ConstantModel):
        def forecast_quantiles(self, data, times, probabilities):
            return 0 * super().forecast_quantiles(data, times, probabilities)

    below = cohort.values < [15, -np.inf]
    data = replace(cohort, values=np.where(below, 15, cohort.values), beyond=-below.astype(np.int8))
    estimates = cross_validate(Zero(), data, folds=2).forecasts.query("method == 'model'").groupby("outcome").estimate
    assert estimates.agg(set).to_dict() == {"memory": {15}, "function": {0}}


def test_further_landmarks_have_windows_of_the_same_length(joint_cohort):
    main, *others = choose_windows(joint_cohort, 1, 3, None)
    assert main == (1, 3) and len(others) >= 2
    assert [horizon - landmark for landmark, horizon in others] == pytest.approx([2] * len(others))
    assert max(others).horizon <= follow_up(joint_cohort)[0].max()


def test_results_do_not_depend_on_the_workers(cohort):
    data, results = cohort.take(range(40)), []
    model = LogisticModel().fit(data)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        for workers in (using(1), using(executor, slots=2)):
            with workers:
                results.append([cross_validate(model, data, **QUICK).forecasts, bootstrap(model, data, replicates=2)])
    for here, there in zip(*results, strict=True):
        pd.testing.assert_frame_equal(here, there, check_exact=True)
