"""The parts beyond Leaspy's, against dense matrices, quadrature and simulation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from benchmarks.truths import RICH, VISITS, cohort, truth
from leaspy_lib import Data, Outcome
from leaspy_lib.models import TrendModel
from tests.dense import Posterior, Subject, subjects_of

LEVELS = np.array([0.5, 0.025, 0.975])
STUDENT = "student deviations"  # the filter's error is larger for it
WITH_EVENTS = [name for name in RICH if truth(name).n_events]
WITH_CURVES = [name for name, case in RICH.items() if case.kind.curve]


def cases(names, without=None):
    return pytest.mark.parametrize(
        "case", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names if name != without]
    )


@cache
def few(case):
    """A model, and some subjects who have had no event yet."""
    model, data = truth(case), cohort(case, 4, seed=3, missing=0.15, dropout=0.15).without_events()
    return model, data, subjects_of(model, data)


def assert_at_levels(chances):
    """Rows of the chance below a median and an interval's ends, within the error of 300 effective draws.

    A subject at the flat end of a curve has fewer.
    """
    errors = (np.array(chances) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / 300)
    assert np.abs(errors).max() < 4.5 and np.abs(errors).mean() < 1, errors.round(1)


@cases(RICH)
def test_each_subjects_likelihood(case):
    model, data = truth(case), cohort(case, 6, seed=5, missing=0.15, dropout=0.1)
    assert not model.n_events or data.events["EVENT_BOOL"].any()
    exact = [Posterior(subject).log_likelihood for subject in subjects_of(model, data).values()]
    ours = [model.log_likelihood(data.take([row])) for row in range(6)]
    np.testing.assert_allclose(ours, exact, atol={"trend": 1e-6, STUDENT: 0.3}.get(case, 0.05))


@pytest.mark.parametrize("serial", [{}, {"serial_std": 0.05, "serial_range": 3}])
def test_exact_values_cannot_contradict_an_earlier_limit_for_free(serial):
    parameters = {"intercept": 0.4, "time_slope": 0, "level_std": 0.35, "noise_std": 0.06} | serial
    model = TrendModel.from_parameters(
        parameters, {"y": Outcome(0, 1)}, deviations=["level", *["serial"] * bool(serial)]
    )
    visits = pd.DataFrame({"ID": "a", "TIME": np.arange(6.0), "y": [0, 0, 0.4, 0.35, 0.42, 0.38]})
    data, exact = Data.from_dataframe(visits, outcomes=model.outcomes), Posterior(Subject(model, visits), [0.5, 7])
    assert model.log_likelihood(data) == pytest.approx(exact.log_likelihood, abs=0.05)
    medians = model.forecast(data, {"a": [0.5, 7]})["estimate"]
    np.testing.assert_allclose(medians, exact.weights @ exact.means[0], atol=0.003)


@cases(RICH, without="latest")  # whose survival depends on visits to come: see the simulated cohorts below
@pytest.mark.parametrize("interval", ["measurement", "trajectory"])
def test_forecasts_before_between_and_after_the_visits(case, interval):
    model, data, subjects = few(case)
    times = {id: [each.entry - 1, each.entry + 0.5, each.exit + 2] for id, each in subjects.items()}
    table, chances = model.forecast(data, times, interval=interval).set_index(["ID", "TIME", "outcome"]), []
    for id, subject in subjects.items():
        posterior = Posterior(subject, times[id])
        for place, age in enumerate(times[id]):
            weights = posterior.weights
            if model.n_events:
                weights = weights * np.exp(
                    -subject.accumulated(subject.exit, max(age, subject.exit), posterior.effects).sum(1)
                )
                assert table.loc[(id, age, "y0"), "event_free"] == pytest.approx(weights.sum(), abs=0.01)
            for k, (name, outcome) in enumerate(model.outcomes.items()):
                values = np.sort(outcome.scale(table.loc[(id, age, name), ["estimate", "lower", "upper"]]))[[1, 0, 2]]
                below = [weights @ posterior.below(k, place, value, interval == "measurement") for value in values]
                below = np.array(below) / weights.sum()
                held = outcome.declared & ((values == 0) & (below > LEVELS) | (values == 1) & (below < LEVELS))
                chances.append(np.where(held, LEVELS, below))
    assert_at_levels(chances)


@cases(["deviations", "trend mixture", "value in intervals"])
def test_ages_at_a_value(case):
    """The median trajectory reaches its own forecast then, whichever way it goes and wherever it turns later."""
    model, data, subjects = few(case)
    for id, subject in subjects.items():
        own, soon = data.take([data.ids.get_loc(id)]), Posterior(subject, [subject.exit + 1])
        for k, name in enumerate(model.outcomes):
            value = soon.weights @ soon.means[k][:, 0]
            ages = model.age_at(own, name, value, level=0.5).loc[id].to_numpy()
            posterior = Posterior(subject, ages[np.isfinite(ages)])
            below = [posterior.weights @ posterior.below(k, at, value, False) for at in range(np.isfinite(ages).sum())]
            assert ages[1] < ages[0] < ages[2] and ages[0] == pytest.approx(subject.exit + 1, abs=1.2)
            np.testing.assert_allclose(np.abs(np.array(below) - 0.5), [0, 0.25, 0.25][: len(below)], atol=0.04)


@cases(WITH_CURVES)
def test_stages(case):
    model, data, subjects = few(case)
    stages, chances = model.stage(data), []
    for id, subject in subjects.items():
        posterior, p = Posterior(subject), model.parameters
        latent = np.exp(posterior.effects["xi"]) * (subject.exit - posterior.effects["tau"])
        latent += np.average(p["tau_mean"], weights=p.get("probs"))
        chances.append([posterior.weights @ (latent < age) for age in stages.loc[id]])
    assert_at_levels(chances)


@cases(RICH)
def test_posterior_means_and_trajectories_for_given_effects(case):
    model, data, subjects = few(case)
    table = model.personalize(data, "mean_posterior")
    for id, subject in subjects.items():
        posterior, ours = Posterior(subject), table.loc[id]
        for name, draws in posterior.effects.items():
            mean = posterior.weights @ draws
            assert ours[name] == pytest.approx(mean, abs=0.15 * np.sqrt(posterior.weights @ (draws - mean) ** 2))
        if model.n_clusters > 1:
            share = softmax(subject.by_cluster(posterior.effects), 0)[0] @ posterior.weights
            assert ours["prob_cluster_0"] == pytest.approx(share, abs=0.015)
        subject.visits, age = subject.visits.assign(dose=0.0), subject.exit + 2
        given = {name: np.array([value]) for name, value in ours.items()}
        for k, (name, value) in enumerate(model.estimate({id: [age]}, table).iloc[0].items()):
            height = subject.transformed(k, model.outcomes[name].scale(value))[0]
            assert height == pytest.approx(subject.signal(k, age, given)[0], abs=1e-6)


@cases(WITH_EVENTS, without="latest")
@pytest.mark.parametrize("known", [0, 1.5])
def test_incidences_from_a_known_event_free_time(case, known):
    model, data, _ = few(case)
    data = replace(data, events=pd.DataFrame({"EVENT_TIME": data.last_times + known, "EVENT_BOOL": 0}, data.ids))
    for id, subject in subjects_of(model, data).items():
        posterior, ages = Posterior(subject), subject.exit + np.array([0, 1, 5])
        ours = model.cumulative_incidence(data, {id: ages}).filter(like="cif").to_numpy()
        exact = [posterior.weights @ subject.incidence(subject.exit, age, posterior.effects) for age in ages[1:]]
        np.testing.assert_allclose(ours[0], 0, atol=1e-6)
        np.testing.assert_allclose(ours[1:], exact, atol=0.008)


def surprise(happened, chance):
    """In standard errors."""
    chance = np.broadcast_to(chance, np.shape(happened))
    return abs((happened - chance).sum()) / np.sqrt((chance * (1 - chance)).sum())


@cases([*WITH_EVENTS, "joint"])
def test_risks_and_forecasts_given_survival_come_true(case):
    """From two visits to the seventh, in a simulated cohort."""
    model = truth(case)
    interval = model.blueprint.scales.visit_interval
    data = model.simulate(2500, seed=1, visits=replace(VISITS, n_visits=7, interval=interval, jitter=0)).data
    data = data.take(np.flatnonzero(data.visit_counts > 1))
    early = data.keep_visits(data.times < data.first_times[data.subject_of_visit] + 1.5 * interval)
    times, alive = pd.DataFrame({"ID": data.ids, "TIME": data.first_times + 6 * interval}), data.visit_counts == 7
    risks = model.cumulative_incidence(early, times)
    for cause in range(1, model.n_events + 1):
        happened, risk = data.events["EVENT_BOOL"].to_numpy() == cause, risks[f"cif_{cause}"].to_numpy()
        assert all(surprise(happened[third], risk[third]) < 3.5 for third in np.array_split(risk.argsort(), 3))

    forecast = model.forecast(early, times).query("outcome == 'y0'")
    np.testing.assert_allclose(forecast["event_free"], risks["survival"], atol=0.03)
    last = data.values[data.starts[1:] - 1, 0][alive]
    for column, level in zip(("estimate", "lower", "upper"), LEVELS, strict=True):
        assert surprise(last < forecast[column][alive].to_numpy(), level) < 3.5
    if case in ("joint", "value and slope"):  # where survival says most, a forecast that ignores it fails
        model.hold(replace(model.result, blueprint=replace(model.blueprint, terminal=[])), model.visit_design)
        blind = model.forecast(early, times).query("outcome == 'y0'")
        assert surprise(last < blind["estimate"][alive].to_numpy(), 0.5) > 3.5
