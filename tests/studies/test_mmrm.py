import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.regression.linear_model import OLS

from benchmarks import trial_cases as cases
from leaspy_lib.errors import InputError
from leaspy_lib.models import TrendModel
from leaspy_lib.studies import treatment_effect
from leaspy_lib.studies.trials.arms import Trial
from leaspy_lib.studies.trials.mmrm import mmrm
from leaspy_lib.studies.trials.schedule import scheduled_visits, values_at


def measured(count, seed):
    values = np.random.default_rng(seed).multivariate_normal(cases.MEANS, cases.COVARIANCE, count)
    return values[:, 1:], values[:, 0], np.arange(count) % 3, np.empty((count, 0))


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(20, 80), st.sampled_from([1e-6, 1, 1e6]))
def test_with_nothing_missing_it_is_least_squares_at_each_visit(seed, count, unit):
    values, baseline, arms, others = measured(count, seed)
    table = mmrm(unit * values, unit * baseline, arms, others, 0.9)
    design = np.column_stack([np.ones(count), arms == 1, arms == 2, baseline - baseline.mean()])
    for visit, column in enumerate((values - baseline[:, None]).T):
        fit, rows = OLS(unit * column, design).fit(), table.xs(visit, level="visit")
        expected = [fit.params[1:3], fit.bse[1:3], *fit.conf_int(0.1)[1:3].T, fit.pvalues[1:3], [count - 4] * 2]
        np.testing.assert_allclose(rows.T, [*expected, [fit.params[0]] * 2], rtol=1e-3, atol=1e-4 * min(unit, 1))


def test_dropout_of_the_worst_biases_the_completers_and_not_the_mmrm():
    values, baseline, arms, others = measured(6000, 0)
    values[(arms == 1) & (values[:, 2] - baseline > 4), 3:] = np.nan
    last = mmrm(values, baseline, arms, others, 0.95).loc[1, 4]
    changes = values[:, 4] - baseline
    assert np.nanmean(changes[arms == 1]) - changes[arms == 0].mean() < -6 * last["std_error"]
    assert abs(last["difference"]) < 3 * last["std_error"]


def test_a_visit_that_too_few_attend_is_left_out():
    values, baseline, arms, others = measured(60, 0)
    values[7:, 4] = np.nan
    assert mmrm(values, baseline, arms, others, 0.95).index.unique("visit").tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="no visit has enough"):
        mmrm(values[:, 4:], baseline, arms, others, 0.95)


@pytest.mark.skipif("LEASPY_SHARED" not in os.environ, reason="needs the reference cohorts")
def test_armd_matches_nlme():
    """gls(visual ~ 0 + v + v:base + v:active, corSymm(form = ~k | ID), varIdent(form = ~1 | v)), by REML in R 4.4."""
    table = treatment_effect(*cases.real("armd"), TrendModel()).mmrm.loc["Active", "visual"]
    assert table.index.tolist() == [4, 12, 24, 52]
    np.testing.assert_allclose(table["difference"], [-2.26912, -3.61685, -3.20018, -5.12985], atol=2e-4)
    np.testing.assert_allclose(table["std_error"], [1.07757, 1.53937, 1.86990, 2.22071], atol=2e-4)


@pytest.mark.parametrize("weeks", [[0, 4, 12, 24, 52], [0, 26, 52, 78], [0, 2, 4, 8, 12, 26, 52, 104]])
def test_visits_near_their_times_are_found_and_matched(weeks):
    random, weeks = np.random.default_rng(0), np.array(weeks, float)
    values = np.where(
        random.random((200, len(weeks))) < 0.15 * (weeks > 0), np.nan, random.normal(size=(200, len(weeks)))
    )
    off = random.uniform(-0.15, 0.15, values.shape) * np.diff(weeks, prepend=0)
    data = cases.repeated_measures(values, np.arange(200) % 2 == 0, random.uniform(3000, 4000, (200, 1)) + weeks + off)
    trial = Trial.of(data, "arm", "placebo")
    visits = scheduled_visits(trial, None)
    np.testing.assert_allclose(visits, weeks[1:], rtol=0.045)  # four standard errors of a median
    np.testing.assert_array_equal(values_at(trial, visits, "ADAS"), values[:, 1:])


def test_a_missed_baseline_does_not_move_the_start():
    values = np.random.default_rng(0).normal(size=(20, 6))
    values[:2, 0] = np.nan
    trial = Trial.of(cases.repeated_measures(values, np.arange(20) % 2 == 0), "arm", "placebo")
    np.testing.assert_array_equal(trial.baselines["ADAS"], values[:, 0])
    np.testing.assert_array_equal(values_at(trial, scheduled_visits(trial, None), "ADAS"), values[:, 1:])
    assert "2 of the subjects have no baseline" in trial.notes[0]


def test_of_two_values_in_a_window_the_nearer_counts():
    data = cases.repeated_measures(np.tile(np.arange(5.0), (8, 1)), np.arange(8) < 4, np.array([0, 4, 5.5, 12, 30]))
    trial = Trial.of(data, "arm", "placebo")
    assert values_at(trial, scheduled_visits(trial, [0, 6, 12]), "ADAS")[0].tolist() == [2, 3]
