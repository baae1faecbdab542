import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import REFERENCES, clean, refereed
from benchmarks.truths import Case, truth
from leaspy_lib import Data, VisitDesign
from leaspy_lib.estimation import checkpoint, saem
from leaspy_lib.models import JointModel, LinearModel, LogisticModel, LogisticMultivariateMixtureModel


@pytest.fixture(scope="module")
def data():
    return truth("logistic").simulate(120, seed=0).data


def standardised_errors(model, true):
    return ((model.estimates() - true.estimates()) / model.summary()["std_error"]).abs()


@pytest.mark.parametrize("name", REFERENCES)
def test_real_cohorts_reach_the_best_known_likelihood(shared, name):
    cohort, model, best = REFERENCES[name]
    data = clean(cohort)
    assert model.fit(data).converged
    assert model.log_likelihood(data) == pytest.approx(best, abs=1.0)


def test_the_likelihood_agrees_with_an_independent_referee(shared):
    data = clean("pbc-events")
    model, few = JointModel(source_dimension=2).fit(data), data.take(np.arange(80))
    value, error = refereed(model, few)
    assert model.log_likelihood(few) == pytest.approx(value, abs=4 * error + 0.1)


def test_a_seed_fixes_the_result_and_leaves_global_generators_alone(data):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = states()
    first, again, other = (LogisticModel().fit(data, seed=seed) for seed in (0, 0, 1))
    first.summary(), first.simulate(5), first.personalize(data, "mean_posterior"), first.log_likelihood(data)
    assert states() == before
    assert first.converged and first.estimates().equals(again.estimates())
    assert 0 < standardised_errors(first, other).max() < 0.5  # the same rotation and signs, too


def test_iterations_are_run_as_asked_and_too_few_are_not_called_converged(data):
    short, long = LogisticModel().fit(data, n_iter=3), LogisticModel().fit(data, nb_iter=40, nb_burnin=20)
    assert (len(short.traces), short.converged, len(long.traces), long.converged) == (3, False, 40, True)
    assert "Not converged" in short.verdict
    assert long.estimates()["tau_mean"] == pytest.approx(long.traces["tau_mean"].loc[21:].mean())
    assert len(LogisticModel().fit(data, n_iter=5, n_burn_in_iter=0).traces) == 5


def test_the_sources_do_not_turn_during_a_long_average(data):
    training = LogisticModel().fit(data, n_iter=300).result.record
    early, late = training.fit.space.values(training.fit.trace.theta[[50, -1]])["loadings"]
    left, _, right = torch.linalg.svd(early.T @ late)
    assert (left @ right)[0, 1].abs() < 0.01


def test_a_fit_that_is_still_climbing_is_not_called_converged(data):
    start = truth(Case(LogisticModel, 4, 2, {"tau_mean": 20, "noise_std": 3.0, "xi_std": 0.01}))
    model = LogisticModel().fit(data, n_iter=7, n_burn_in_iter=1, start=start)
    assert not model.converged and "still moving" in model.verdict


@pytest.mark.parametrize(
    ("size", "visits"),
    [(25, VisitDesign()), (300, VisitDesign(n_visits=3, interval=0.5))],
    ids=["25 subjects", "one year"],
)
@pytest.mark.parametrize("seed", range(3))
def test_little_information_still_gives_the_maximum(size, visits, seed):
    true = truth(Case(LogisticModel))
    data = true.simulate(size, seed=seed, visits=visits).data
    model = true.clone().fit(data, seed=seed)
    assert model.converged and model.log_likelihood(data) > true.log_likelihood(data)
    assert standardised_errors(model, true).filter(regex="^(tau|xi|v0|noise)").max() < 4.5
    assert 0.2 < model.parameters["xi_std"][0] < 1.0


def test_fewer_sources_than_the_truth_keep_the_main_one_and_the_rates():
    true = truth(Case(LogisticModel, 6, 2))
    model = LogisticModel(source_dimension=1).fit(true.simulate(400, seed=0).data)
    assert model.converged
    assert abs(np.corrcoef(model.parameters["mixing_matrix"][0], true.parameters["mixing_matrix"][0])[0, 1]) > 0.9
    np.testing.assert_allclose(model.parameters["v0"], true.parameters["v0"], rtol=0.35)


@pytest.mark.parametrize("case", ["logistic", "joint"])
def test_the_unit_and_origin_of_time_change_nothing(case):
    true = truth(case)
    years = true.simulate(150, seed=0).data
    frame = years.to_dataframe()
    times = frame.filter(like="TIME")
    days = Data.from_dataframe(frame.assign(**(365.25 * (times + 1900))))
    in_years, in_days = true.clone().fit(years), true.clone().fit(days)
    assert in_days.converged
    assert in_days.parameters["tau_mean"] / 365.25 - 1900 == pytest.approx(in_years.parameters["tau_mean"], abs=0.1)
    np.testing.assert_allclose(in_days.parameters["v0"] * 365.25, in_years.parameters["v0"], rtol=0.02)
    assert in_days.summary()["std_error"].notna().all()


def test_the_scale_of_a_linear_outcome_changes_nothing():
    true = truth("linear")
    small = true.simulate(150, seed=0).data
    frame = small.to_dataframe()
    large = Data.from_dataframe(frame.assign(**(5000 + 1000 * frame[list(true.outcomes)])))
    expected, scaled = (LinearModel().fit(each).summary().filter(like="v0", axis=0) for each in (small, large))
    np.testing.assert_allclose(scaled / 1000, expected, rtol=0.03)


def test_shared_noise_counts_only_observed_cells():
    true = truth("shared noise")
    model = true.clone().fit(true.simulate(300, seed=0, missing=0.2).data)
    np.testing.assert_allclose(model.parameters["noise_std"], 0.05, rtol=0.05)


def test_bic_is_marginal_and_picks_the_true_sources_for_any_seed():
    data = truth(Case(LogisticModel, 4, 1)).simulate(150, seed=0).data
    for seed in range(2):
        models = [LogisticModel(source_dimension=sources).fit(data, seed=seed) for sources in range(3)]
        assert np.argmin([model.bic(data) for model in models]) == 1
    assert [model.n_parameters for model in models] == [15, 18, 20]
    assert models[1].bic(data) == pytest.approx(18 * np.log(150) - 2 * models[1].log_likelihood(data))
    assert models[1].aic(data) == pytest.approx(36 - 2 * models[1].log_likelihood(data))


@pytest.mark.parametrize("seed", range(3))
def test_the_mixture_keeps_unequal_clusters_apart(seed):
    clusters = {"probs": [0.2, 0.8], "tau_mean": [60, 75], "tau_std": [2, 4], "xi_std": 0.4}
    simulated = truth(Case(LogisticModel, parameters=clusters)).simulate(300, seed=seed, visits=VisitDesign(8))
    model = LogisticMultivariateMixtureModel(source_dimension=1).fit(simulated.data, seed=seed)
    found = model.personalize(simulated.data)
    assert adjusted_rand_score(simulated.individual_parameters["cluster"], found["cluster"]) > 0.85
    np.testing.assert_allclose(model.parameters["tau_mean"], [60, 75], atol=2)
    np.testing.assert_allclose(model.parameters["probs"], [0.2, 0.8], atol=0.07)
    entropy = -np.nansum(found.filter(like="prob_") * np.log(found.filter(like="prob_").clip(1e-300)))
    assert model.fit_metrics["icl"] == pytest.approx(model.fit_metrics["bic"] + 2 * entropy, abs=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_three_clusters_are_found_though_a_plain_fit_blurs_them(seed):
    """Visit ages are independent of onsets, so many subjects are seen only on the flat ends of their curves."""
    true = truth(
        Case(
            LogisticModel,
            parameters={"probs": [0.2, 0.3, 0.5], "tau_mean": [52, 65, 78], "tau_std": [2, 2, 3], "xi_std": 0.3},
        )
    )
    data = true.simulate(300, seed=seed, visits=VisitDesign(8, 1.0, 0.1, 68, 6)).data
    assert true.clone().fit(data, seed=seed).log_likelihood(data) > true.log_likelihood(data)


def test_an_empty_cluster_is_the_verdict():
    data = truth(Case(LogisticModel)).simulate(100, seed=0).data
    start = truth(Case(LogisticModel, parameters={"probs": [0.99, 0.01], "tau_mean": [70, 200]}))
    model = LogisticMultivariateMixtureModel(source_dimension=1).fit(data, start=start)
    assert not model.converged and "cluster 1 emptied" in model.verdict


def test_a_large_cohort_is_raced_on_a_pilot_and_finished_whole(monkeypatch):
    true = truth("joint")
    data = true.simulate(700, seed=0).data
    direct = true.clone().fit(data)
    monkeypatch.setattr(saem, "PILOT_SUBJECTS", 100)
    monkeypatch.setattr(saem, "GROWTH", 2)
    piloted = true.clone().fit(data)
    assert piloted.converged and standardised_errors(direct, piloted).max() < 0.5
    brief = true.clone().fit(data, n_iter=2)
    np.testing.assert_allclose(brief.traces.iloc[-1, 1:], brief.estimates())


def test_threads_share_the_blocks_and_are_left_as_they_were(monkeypatch):
    monkeypatch.setattr("leaspy_lib.parts.blocks.CPU_SIZES", (16_000, 500))
    data, before, fits = truth("joint").simulate(200, seed=0).data, torch.get_num_threads(), []
    times, answers = pd.DataFrame({"ID": data.ids, "TIME": data.last_times + 2}), []
    try:
        for threads in (1, 2, 2):
            torch.set_num_threads(threads)
            fits.append(JointModel().fit(data))
            answers.append([fits[-1].summary(), fits[0].personalize(data), fits[0].forecast(data, times)])
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert standardised_errors(*fits[:2]).max() < 0.5 and answers[1][0].equals(answers[2][0])
    np.testing.assert_allclose(answers[0][0]["std_error"], answers[1][0]["std_error"], rtol=0.2)
    for alone, shared in zip(answers[0][1:], answers[1][1:], strict=True):
        pd.testing.assert_frame_equal(alone, shared, atol=0.01, rtol=0)


def test_an_interrupted_fit_resumes_to_the_same_result(data, tmp_path, monkeypatch):
    whole, path, calls, step = LogisticModel().fit(data, n_iter=30), tmp_path / "fit.npz", [], saem.step

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return step(*arguments, **options)

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(saem, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        LogisticModel().fit(data, n_iter=30, checkpoint=path)
    stale = path.read_bytes()
    resumed = LogisticModel().fit(data, n_iter=30, checkpoint=path)
    assert len(calls) < 30 and not path.exists()
    pd.testing.assert_frame_equal(resumed.traces, whole.traces, check_exact=True)

    for content in (stale, stale[:100]):  # for another seed, and damaged
        path.write_bytes(content)
        other = LogisticModel().fit(data, n_iter=30, seed=1, checkpoint=path)
        assert other.estimates().equals(LogisticModel().fit(data, n_iter=30, seed=1).estimates())


def test_a_burn_in_may_be_given_for_a_model_whose_proposals_adapt():
    data = truth("one outcome").simulate(60, seed=0).data
    model = LogisticModel(ends="learned").fit(data, n_iter=25, n_burn_in_iter=15)
    assert model.result.record.fit.window.length == 10 and model.estimates().notna().all()


@pytest.mark.slow
def test_a_large_cohort_with_subjects_on_the_flats_ends_where_a_long_run_does():
    true = truth("covariates")
    data = true.simulate(20_000, seed=0).data
    assert standardised_errors(true.clone().fit(data, n_iter=60, seed=1), true.clone().fit(data)).max() < 0.2
