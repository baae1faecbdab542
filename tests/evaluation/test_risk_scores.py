import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.survfunc import CumIncidenceRight
from statsmodels.stats.proportion import proportion_confint

from leaspy_lib.evaluation.risk_scores import auc, calibration, score_risks
from leaspy_lib.models.scores import censoring_weights

HORIZON = 1.0


def competing_events(n, rng):
    """Exponential races: the true risk of cause 1, then times and causes without and with censoring."""
    rate, other_rate = np.exp(rng.normal(-0.7, 1, n)), 0.4
    risks = rate / (rate + other_rate) * (1 - np.exp(-(rate + other_rate) * HORIZON))
    race = np.stack([rng.exponential(1.2, n), rng.exponential(1 / rate), rng.exponential(1 / other_rate, n)])
    return risks, (race[1:].min(0), race[1:].argmin(0) + 1), (race.min(0), race.argmin(0))


def scores(risks, times, causes):
    return score_risks(risks, (causes == 1) & (times <= HORIZON), censoring_weights(times, causes, HORIZON))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 2)), max_size=30), st.integers(1, 6))
def test_weighted_share_is_the_aalen_johansen_incidence_even_with_ties(rows, horizon):
    times, causes = np.array([*rows, (1, 1), (7, 2), (8, 0)]).T
    weights = censoring_weights(times.astype(float), causes, horizon)
    with np.errstate(all="ignore"):
        reference = CumIncidenceRight(times, causes)
    expected = reference.cinc[0][reference.times <= horizon][-1]
    assert np.mean(weights * (causes == 1) * (times <= horizon)) == pytest.approx(expected)
    assert weights.mean() == pytest.approx(1)


def test_auc_is_the_weighted_share_of_pairs_won():
    rng = np.random.default_rng(0)
    risks, cases, weights = rng.integers(0, 8, 60) / 8, rng.random(60) < 0.4, rng.integers(0, 4, 60) * 0.7
    won = (np.sign(risks[cases, None] - risks[~cases]) + 1) / 2
    expected = np.average(won, weights=np.outer(weights[cases], weights[~cases]))
    assert auc(risks, cases, weights)[0] == pytest.approx(expected)


def test_scores_under_heavy_censoring_are_those_of_the_uncensored_cohort():
    risks, complete, (times, causes) = competing_events(60_000, np.random.default_rng(1))
    truth, censored = scores(risks, *complete), scores(risks, times, causes)
    for name in ("auc", "brier", "observed"):
        assert censored[name] == pytest.approx(truth[name], abs=0.006)
    known = (causes > 0) | (times > HORIZON)
    assert abs(scores(risks[known], times[known], causes[known])["observed"] - truth["observed"]) > 0.05


def test_intervals_cover_the_true_scores():
    rng = np.random.default_rng(2)
    risks, complete, _ = competing_events(200_000, rng)
    truth = scores(risks, *complete)
    samples = [scores(risks, *censored) for risks, _, censored in (competing_events(400, rng) for _ in range(200))]
    for name in ("auc", "brier"):
        assert 0.9 <= np.mean([s[f"{name}_lower"] <= truth[name] <= s[f"{name}_upper"] for s in samples]) < 1


def test_calibration_tells_true_risks_from_halved_ones():
    risks, _, (times, causes) = competing_events(40_000, np.random.default_rng(3))
    cases = (causes == 1) & (times <= HORIZON)
    right, halved = (calibration(r, cases, times, causes, HORIZON) for r in (risks, risks / 2))
    np.testing.assert_allclose(right.predicted, right.observed, atol=0.025)
    assert (halved.predicted < halved.lower).all()


def test_calibration_without_censoring_has_wilsons_interval():
    cases = np.arange(30) < 7
    table = calibration(np.full(30, 0.2), cases, np.where(cases, 0.5, 2.0), cases.astype(int), HORIZON)
    np.testing.assert_allclose(table[["lower", "upper"]].iloc[0], proportion_confint(7, 30, method="wilson"), 1e-6)


def test_auc_is_undefined_without_cases():
    assert np.isnan(auc(np.array([0.1, 0.2]), np.array([False, False]), np.ones(2))[0])
