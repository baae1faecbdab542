"""Limits of values and intervals of events: each removes a bias that ignoring it leaves."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.truths import LINES, VISITS, Case, found_at_visits, truth
from leaspy_lib import Outcome
from leaspy_lib.models import LinearModel, TrendModel


def error_of(model, true, row):
    """In standard errors."""
    estimate, std_error = model.summary().loc[row, ["estimate", "std_error"]]
    assert model.converged
    return abs(estimate - true.estimates()[row]) / std_error


@pytest.mark.parametrize(("law", "tails"), [("gaussian-diagonal", {}), ("student", {"noise_df": 5})])
def test_a_third_of_values_beyond_a_detection_limit_leave_the_slope_unbiased(law, tails):
    true = truth(Case(TrendModel, 1, 0, LINES | {"time_slope": 0.03} | tails, {"obs_models": law}))
    data = true.simulate(2000, seed=0).data
    limit = np.quantile(data.values, 1 / 3)
    clipped = replace(data, values=data.values.clip(min=limit))
    flagged = replace(clipped, beyond=-(data.values < limit).astype(np.int8))
    aware, naive = (true.clone(keep_reference=True).fit(each) for each in (flagged, clipped))
    assert error_of(aware, true, "time_slope[y0]") < 3 < 10 < error_of(naive, true, "time_slope[y0]")


def test_a_floor_leaves_the_spread_of_speeds_unbiased():
    true = truth(Case(LinearModel, 1, 0, {"g": 0.125, "v0": 0.03}, declared={"y0": Outcome(0, 100)}))
    data = true.simulate(1000, seed=0).data
    assert (data.values == 0).mean() == pytest.approx(0.26, abs=0.02)
    ignored = replace(data, outcomes={"y0": Outcome(0, 100, censored=False)})
    aware, naive = (LinearModel().fit(each) for each in (data, ignored))
    assert error_of(aware, true, "xi_std") < 3 < 6 < error_of(naive, true, "xi_std")


def test_intervals_remove_the_bias_of_midpoints():
    hazard = {"baseline_hazard": [0.15], "rho": 0.8, "value_association": 3}
    true = truth(Case(TrendModel, 1, 0, LINES | hazard, {"association": "value"}))
    visits = replace(VISITS, n_visits=4, interval=3, jitter=0)
    found = found_at_visits(true.simulate(2000, seed=0, visits=visits).data, visits.interval)
    times = found.events[["EVENT_AFTER", "EVENT_TIME"]].mean(axis=1)
    midway = replace(found, events=found.events.drop(columns="EVENT_AFTER").assign(EVENT_TIME=times))
    aware, naive = (true.clone(keep_reference=True).fit(each) for each in (found, midway))
    assert error_of(aware, true, "hazard_ratio[1,y0]") < 3
    assert error_of(aware, true, "rho[1]") < 3 < 6 < error_of(naive, true, "rho[1]")
