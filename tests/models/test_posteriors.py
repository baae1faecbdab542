"""Everything that integrates over a subject's effects, against quadrature on a fine grid."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit, logit

from benchmarks.truths import CLUSTERS, Case, truth
from leaspy_lib import Data, InputError, Outcome, VisitDesign
from leaspy_lib.models import JointModel, LogisticModel
from tests import reference

MODELS = {
    "plain": Case(LogisticModel, 2, 0),
    "mixture": Case(LogisticModel, 2, 0, CLUSTERS),
    "joint": Case(JointModel, 2, 0, {"nu": [6, 9], "rho": [1.2, 3]}),
}


@cache
def subjects(name):
    """The model, a few subjects with one to three visits, and each one's grid with and without the event columns."""
    model = truth(MODELS[name])
    data = model.simulate(5, seed=4, visits=VisitDesign(n_visits=3, first_age=71), dropout=0.35).data
    return model, data, [reference.posterior_grid(model, visits) for _, visits in data.to_dataframe().groupby("ID")]


def quantile(values, weights, level):
    order = np.argsort(values)
    return np.interp(level, weights[order].cumsum() - weights[order] / 2, values[order])


@pytest.mark.parametrize("name", MODELS)
def test_the_likelihood_and_the_posterior_mean(name):
    model, data, grids = subjects(name)
    assert 1 in data.visit_counts
    assert model.log_likelihood(data) == pytest.approx(sum(grid[3] for grid in grids), abs=0.02)
    means = model.personalize(data, "mean_posterior")
    np.testing.assert_allclose(means["tau"], [weights @ tau for tau, _, weights, _ in grids], atol=0.03)
    np.testing.assert_allclose(means["xi"], [weights @ xi for _, xi, weights, _ in grids], atol=0.01)


@pytest.mark.parametrize("name", ["plain", "mixture"])
def test_forecasts_and_crossing_ages(name):
    model, data, grids = subjects(name)
    times, levels = {subject: [78.0] for subject in data.ids}, [0.5, 0.025, 0.975]
    measured, underlying = (
        model.forecast(data, times, interval=kind).query("outcome == 'y1'")[["estimate", "lower", "upper"]].to_numpy()
        for kind in ("measurement", "trajectory")
    )
    ages = model.age_at(data, "y1", 0.7).to_numpy()
    for row, (tau, xi, weights, _) in enumerate(grids):
        link, next_year = (reference.links(model, age, tau, xi, np.zeros((len(tau), 0)))[:, 1] for age in (78.0, 79.0))
        np.testing.assert_allclose(underlying[row], quantile(expit(link), weights, levels), atol=0.012)
        chances = [weights @ stats.norm.cdf(value, expit(link), 0.05) for value in measured[row]]
        np.testing.assert_allclose(chances, levels, rtol=0.02, atol=0.004)
        crossing = 78 + (logit(0.7) - link) / (next_year - link)
        np.testing.assert_allclose([weights @ (crossing < age) for age in ages[row]], levels, rtol=0.03, atol=0.006)


def test_cluster_probabilities():
    model, data, grids = subjects("mixture")
    p, expected = model.parameters, []
    for tau, xi, weights, _ in grids:
        joint = p["probs"] * stats.norm.pdf(tau[:, None], p["tau_mean"], p["tau_std"])
        joint *= stats.norm.pdf(xi[:, None], p["xi_mean"], p["xi_std"])
        expected.append(weights @ (joint[:, 0] / joint.sum(1)))
    np.testing.assert_allclose(model.personalize(data)["prob_cluster_0"], expected, atol=0.005)


def exact_incidence(model, effects, since, until, cause):
    def density(age):
        passed = reference.cumulative_hazards(model, age, *effects) - reference.cumulative_hazards(
            model, since, *effects
        )
        return reference.hazards(model, age, *effects)[cause] * np.exp(-passed.sum())

    start = max(since, effects[0])
    return quad(density, start, until, limit=200, epsabs=1e-8)[0] if until > start else 0.0


@pytest.mark.parametrize("rho", [[3, 2, 2], [0.6, 1, 4], [9, 1.1, 7]])
@pytest.mark.parametrize("since", [60.0, 71.0, 79.0])
def test_incidences_for_given_effects(rho, since):
    model = truth(Case(JointModel, parameters={"nu": [8, 11, 20], "rho": rho, "zeta": [[0.5, -0.3, 0]]}))
    effects = pd.DataFrame({"tau": [70.0], "xi": [0.3], "sources_0": [-0.8]}, index=["a"])
    ages = [since, since + 0.01, since + 1, since + 12, since + 40]
    ours = model.estimate_incidence({"a": ages}, effects, event_free_at={"a": since})
    given = np.float64(70.0), np.float64(0.3), np.array([-0.8])
    exact = [[exact_incidence(model, given, since, age, cause) for cause in range(3)] for age in ages]
    np.testing.assert_allclose(ours.filter(like="cif"), exact, atol=2e-5)


def test_the_incidence_is_conditional_on_the_last_visit():
    """It is not CIF(t) / S(t*), which can exceed 1."""
    model, data, _ = subjects("joint")
    data = data.without_events()
    ours = model.cumulative_incidence(
        data, {s: last + np.array([-1, 0, 1, 4, 60]) for s, last in zip(data.ids, data.last_times, strict=True)}
    )
    np.testing.assert_allclose(ours.sum(axis=1), 1)
    for subject, visits in data.to_dataframe().groupby("ID"):
        rows, last = ours.loc[subject], visits["TIME"].max()
        np.testing.assert_allclose(rows.iloc[:2], [[1, 0, 0]] * 2, atol=1e-12)
        assert (rows.filter(like="cif").diff().dropna() >= 0).all(axis=None)
        tau, xi, weights, _ = reference.posterior_grid(model, visits)
        effects, ages = (tau, xi, np.zeros((len(tau), 0))), last + (np.arange(50) + 0.5) * 0.08
        before = reference.cumulative_hazards(model, last, *effects)
        alive = (weights * np.exp((before - reference.cumulative_hazards(model, age, *effects)).sum(1)) for age in ages)
        exact = 0.08 * sum(
            each @ reference.hazards(model, age, *effects) for age, each in zip(ages, alive, strict=True)
        )
        np.testing.assert_allclose(rows.iloc[3, 1:], exact, atol=0.003)
        alone = model.cumulative_incidence(data, {subject: [last + 4]})
        np.testing.assert_allclose(alone.iloc[0], rows.iloc[3], atol=1e-7)


def test_with_one_event_the_incidence_is_still_an_incidence():
    model = truth("joint, no source")
    data = Data.from_dataframe(pd.DataFrame({"ID": ["a"], "TIME": [74.0], "y0": [0.7], "y1": [0.7]}))
    risks = model.cumulative_incidence(data, {data.ids[0]: data.last_times[0] + np.array([0, 2, 200])}, level=0.9)
    assert risks["cif_1"].is_monotonic_increasing and risks["cif_1"].iloc[[0, 2]].tolist() == pytest.approx([0, 1])
    assert risks["cif_1_lower"].iloc[1] < risks["cif_1"].iloc[1] < risks["cif_1_upper"].iloc[1]


def test_predictions_of_an_event_ignore_later_visits_and_forecasts_ignore_later_events():
    model = truth(MODELS["joint"])
    visits = pd.DataFrame({"ID": "a", "TIME": [70.0, 71, 73], "y0": [0.3, 0.35, 0.9], "y1": [0.3, 0.4, 0.95]})
    before, times = Data.from_dataframe(visits[:2]), {"a": [75.0]}
    ill = Data.from_dataframe(visits.assign(EVENT_TIME=72.0, EVENT_BOOL=1))
    pd.testing.assert_frame_equal(model.cumulative_incidence(ill, times), model.cumulative_incidence(before, times))
    pd.testing.assert_frame_equal(model.forecast(ill.keep_visits(ill.times < 72), times), model.forecast(before, times))
    pd.testing.assert_frame_equal(model.personalize(ill.keep_visits(ill.times < 72)), model.personalize(before))
    prevalent = Data.from_dataframe(visits.assign(EVENT_TIME=69.0, EVENT_BOOL=1))
    assert model.cumulative_incidence(prevalent, times).isna().all(axis=None)


def test_answers_come_in_own_units_and_inside_the_range():
    scaled = truth(MODELS["plain"])
    outcomes = {"y0": Outcome(best=30, worst=0), "y1": Outcome(best=0.1, worst=50, log=True)}
    own = LogisticModel.from_parameters(scaled.parameters, outcomes)
    visit = {"ID": ["a"], "TIME": [70.0]}
    in_units = Data.from_dataframe(pd.DataFrame(visit | {"y1": [2.0], "y0": [24.0]}))
    on_scale = Data.from_dataframe(pd.DataFrame(visit | {"y0": [0.2], "y1": [np.log(20) / np.log(500)]}))
    times = {"a": [30.0, 72.0, 120.0]}
    ours, plain = (
        m.forecast(d, times).set_index(["outcome", "TIME"]) for m, d in ((own, in_units), (scaled, on_scale))
    )
    columns = ["lower", "estimate", "upper"]
    np.testing.assert_allclose(ours.loc["y0", columns], 30 - 30 * plain.loc["y0", columns[::-1]].clip(0, 1), atol=0.02)
    np.testing.assert_allclose(ours.loc["y1", columns], 0.1 * 500 ** plain.loc["y1", columns].clip(0, 1))
    assert ours.loc["y0", "upper"].max() == 30 and ours.loc["y0", "lower"].min() == 0

    effects = own.personalize(in_units)
    age = brentq(lambda t: own.estimate({"a": [t]}, effects)["y0"].iloc[0] - 15, 50, 100)
    assert own.age_at(in_units, "y0", 15).loc["a", "lower"] < age < own.age_at(in_units, "y0", 15).loc["a", "upper"]
    with pytest.raises(InputError, match="never crosses"):
        own.age_at(in_units, "y0", 30)


def test_shrinkage_falls_as_visits_say_more():
    model = truth("one outcome")
    few, many = (model.shrinkage(model.simulate(500, seed=0, visits=VisitDesign(n)).data) for n in (1, 14))
    assert few["xi"] > 0.4 and many["xi"] < 0.15 and few["tau"] > many["tau"]
