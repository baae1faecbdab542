from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks.truths import LINES, SERIAL, Case, truth
from leaspy_lib import Data, InputError, load
from leaspy_lib.evaluation.risk_scores import score_risks
from leaspy_lib.models import AutoModel, JointModel, LogisticModel, TrendModel, VisitDesign
from leaspy_lib.models.auto import model as auto
from leaspy_lib.models.auto.candidates import Candidate, Forecasts, Recipe
from leaspy_lib.models.auto.choice import best_hazard, ranked
from leaspy_lib.models.landmarks import choose_windows, follow_up, landmark_risks
from leaspy_lib.models.scores import censoring_weights
from leaspy_lib.models.settings import FitSettings

LATENT = Case(JointModel, 2, 1, {"nu": [8], "rho": [3]})
VALUE = Case(
    JointModel, 2, 1, {"baseline_hazard": [0.1], "rho": 1, "value_association": [[5, -3]]}, {"association": "value"}
)


@pytest.fixture(scope="module")
def recovering():
    """Most subjects improve along a line of their own, in units of its own."""
    random, times = np.random.default_rng(0), np.arange(6.0)
    lines = random.normal(50, 8, (150, 1)) + random.normal(-2, 1.5, (150, 1)) * times
    columns = {
        "ID": np.arange(150).repeat(6),
        "TIME": np.tile(times, 150),
        "y": (lines + random.normal(0, 2, lines.shape)).ravel(),
    }
    data = Data.from_dataframe(pd.DataFrame(columns))
    return data, AutoModel().fit(data)


@pytest.mark.parametrize("seed", range(2))
def test_a_plain_logistic_cohort_gets_the_plain_model(seed):
    model = AutoModel().fit(truth("logistic").simulate(200, seed=seed).data)
    assert model.converged and type(model.chosen) is LogisticModel
    assert model.n_parameters == truth("logistic").n_parameters


def test_a_cohort_that_improves_gets_a_trend_with_its_slope(recovering):
    data, model = recovering
    slope = model.summary().loc["time_slope[y]"]
    assert model.converged and type(model.chosen) is TrendModel
    assert slope["lower"] < -2 < slope["upper"]
    with pytest.raises(InputError, match="no disease clock"):
        model.stage(data)


def test_what_was_chosen_is_shown_stored_and_can_be_refitted(recovering, tmp_path):
    data, model = recovering
    assert model.candidates["chosen"].sum() == 1 < len(model.candidates)
    model.save(tmp_path / "model.json")
    loaded, times = load(tmp_path / "model.json"), {data.ids[0]: [7.0]}
    pd.testing.assert_frame_equal(loaded.candidates, model.candidates)
    pd.testing.assert_frame_equal(loaded.forecast(data, times), model.forecast(data, times))
    assert loaded.notes == model.notes
    assert loaded.chosen.fit(data).log_likelihood(data) == pytest.approx(model.log_likelihood(data), abs=0.1)


def test_given_settings_stay_fixed(recovering):
    model = AutoModel(deviations=["level"], trend="linear", transform="none").fit(recovering[0])
    assert (model.blueprint.deviations, model.blueprint.trend, model.blueprint.transform) == (
        ["level"],
        "linear",
        "none",
    )


def test_outliers_and_serial_deviations_are_found_together():
    settings = {"obs_models": "student", "deviations": ["serial"]}
    case = Case(LogisticModel, 2, 0, SERIAL | {"noise_df": 2.5, "serial_range": 3}, settings)
    blueprint = AutoModel().fit(truth(case).simulate(200).data).blueprint
    assert blueprint.curve and blueprint.deviations == ["serial"] and {*blueprint.laws.values()} == {"student"}


def test_personal_lines_beside_a_curve_are_found():
    case = Case(LogisticModel, 2, 0, LINES, {"deviations": ["level", "slope"]})
    blueprint = AutoModel().fit(truth(case).simulate(300).data).blueprint
    assert blueprint.curve and {"level", "slope"} <= {*blueprint.deviations}


@pytest.mark.parametrize(("case", "association"), [(LATENT, []), (VALUE, ["value"])])
def test_a_joint_cohort_gets_its_own_hazard(case, association):
    model = AutoModel().fit(truth(case).simulate(300).data)
    assert model.converged and type(model.chosen) is LogisticModel and model.n_events == 1
    assert list(model.blueprint.association) == association
    assert model.candidates["risk_score"].count() >= 2 and "Brier score" in model.notes[0]


def test_a_trend_with_events_is_chosen_on_forecasts_and_risks():
    lines = {"level_std": 0.1, "slope_std": 0.02, "time_slope": -0.02}
    hazard = {"baseline_hazard": [0.1], "rho": 1, "value_association": [[8]]}
    model = AutoModel().fit(truth(Case(TrendModel, 1, 0, lines | hazard, {"association": "value"})).simulate(300).data)
    assert model.converged and type(model.chosen) is TrendModel and model.n_events == 1
    assert len(model.candidates.dropna()) == 2 and "forecasts and risks" in model.notes[0]


def test_a_cohort_in_which_nobody_had_the_event_gets_no_hazard(recovering):
    data = recovering[0]
    censored = pd.DataFrame({"EVENT_TIME": data.last_times, "EVENT_BOOL": 0}, data.ids)
    assert AutoModel().fit(replace(data, events=censored)).chosen.settings == recovering[1].chosen.settings


def test_the_score_of_risks_is_the_brier_score_of_an_evaluation():
    data, recipe = truth(LATENT).simulate(150).data, Recipe(JointModel, {})
    candidate, model = Candidate(recipe, *recipe.fitted(data, FitSettings())), JointModel().fit(data)
    scores = []
    for landmark, horizon in choose_windows(data, None, None, None):
        at_risk = data.take(follow_up(data)[0] > landmark)
        (times, causes), risks = follow_up(at_risk), landmark_risks(model, at_risk, landmark, [horizon]).ravel()
        scores.append(score_risks(risks, (causes > 0) & (times <= horizon), censoring_weights(times, causes, horizon)))
    table = pd.DataFrame(scores)
    assert candidate.risk_losses.sum() == pytest.approx(np.average(table["brier"], weights=table["at_risk"]))


class Scored:
    """A candidate whose 100 subjects have about these losses."""

    def __init__(self, bic, forecasts=1.0, risks=None, latest=False, has_clock=False, tells_time=False):
        self.bic, self.has_clock, self.tells_time = bic, has_clock, tells_time
        noise = np.resize([0.1, -0.1], 100) * (-1) ** bic
        self.forecasts, self.risk_losses = Forecasts(forecasts + noise, 0.95, 0.01), (risks or 0) + noise
        structure = SimpleNamespace(hazard=SimpleNamespace(follows_measurements=latest))
        self.training = SimpleNamespace(blueprint=SimpleNamespace(n_events=risks is not None, structure=structure))


def test_bic_chooses_the_hazard_unless_risks_clearly_disagree():
    likeliest, alike, sharper = Scored(0, risks=1), Scored(1, risks=0.99), Scored(1, risks=0.9)
    assert best_hazard([alike, likeliest]) is likeliest and best_hazard([likeliest, sharper]) is sharper


@pytest.mark.parametrize(("bic", "risks", "wins"), [(0, 0.9, True), (0, 0.99, False), (2, 0.9, False)])
def test_a_hazard_on_the_latest_measurements_must_win_on_both_counts(bic, risks, wins):
    latest = Scored(bic, risks=risks, latest=True)
    assert (best_hazard([Scored(1, risks=1), latest]) is latest) == wins


def test_risks_count_as_much_as_forecasts():
    forecaster, prognostic = Scored(0, forecasts=0.97, risks=1), Scored(1, forecasts=1, risks=0.9)
    assert ranked([forecaster, prognostic]) == [prognostic, forecaster]


def test_a_tie_goes_to_a_clock_only_if_it_tells_time():
    faint, trend, clear = Scored(0, has_clock=True), Scored(1), Scored(2, has_clock=True, tells_time=True)
    assert ranked([faint, trend, clear]) == [clear, trend, faint]


@pytest.mark.parametrize(("interval", "tells_time"), [(0.5, False), (2, True)])
def test_a_clock_tells_time_if_the_cohort_outlasts_the_spread_of_onsets(interval, tells_time):
    visits, recipe = VisitDesign(5, interval, 0, 68, 0), Recipe(LogisticModel, {})
    data = truth("one outcome").simulate(200, visits=visits).data
    assert Candidate(recipe, *recipe.fitted(data, FitSettings())).tells_time == tells_time


def test_a_finalist_whose_full_fit_fails_gives_way(recovering, monkeypatch):
    verdicts = iter([False, True])
    monkeypatch.setattr(auto, "verdict_on", lambda training: (next(verdicts), ""))
    model = AutoModel().fit(recovering[0])
    assert model.chosen.settings != recovering[1].chosen.settings and "did not reach a sound fit" in model.notes[0]
