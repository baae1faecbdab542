import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats

from benchmarks import trial_cases as cases
from benchmarks.truths import truth
from leaspy_lib import Data, Outcome, VisitDesign
from leaspy_lib.errors import InputError
from leaspy_lib.examples import load_example
from leaspy_lib.models import AutoModel, JointModel, LMEModel, LogisticModel, TrendModel
from leaspy_lib.report import plots, write_trial_report
from leaspy_lib.studies import treatment_effect, trial_power
from leaspy_lib.studies.trials import blind
from leaspy_lib.studies.trials.scores import Scores

CURVE, LINE, SPLINE = LogisticModel(source_dimension=1), TrendModel(), TrendModel(trend="spline")
ENDS = ["slowing", "lower", "upper"]


def analysed(data, model=LINE, **settings):
    return treatment_effect(data, "arm", "placebo", model, **settings)


def assert_near(row, slowing, widest):
    """Within 3.5 standard errors, of an interval that is narrow enough for that to mean something."""
    width = row["upper"] - row["lower"]
    assert abs(row["slowing"] - slowing) < 0.9 * width < 0.9 * widest


def lines(slopes, count, seed=0, times=cases.MONTHS):
    """Personal lines, with a mean slope for the placebo arm and one for the treated."""
    random, treated = np.random.default_rng(seed), np.arange(count) % 2 == 1
    own = np.take(slopes, treated.astype(int)) + random.normal(0, 0.1, count)
    values = random.normal(20, 5, (count, 1)) + np.outer(own, times) + random.normal(0, 2, (count, len(times)))
    return cases.repeated_measures(values, treated, times)


@pytest.mark.parametrize("pace", [0.55, 1, 1.3])
@pytest.mark.parametrize("model", [cases.FOUR, cases.DEADLY], ids=["curve", "joint"])
def test_scores_are_the_slope_of_the_marginal_likelihood(model, pace, monkeypatch):
    monkeypatch.setattr("leaspy_lib.studies.trials.scores.FEWEST_DRAWS", 509)
    data = cases.simulated(60, 0.3, 0, model)
    everyone = replace(data, covariates=pd.DataFrame({"on": 1.0}, data.ids))
    nearby = (
        type(model).from_parameters(model.parameters | {"treated_speed": each}, model.outcomes, treatment="on")
        for each in (pace - 0.02, pace + 0.02)
    )
    slope = np.diff([each.log_likelihood(everyone) for each in nearby])[0] / 0.04
    scores = Scores.of(model, data).at(pace)[:, 0]
    assert scores.sum() == pytest.approx(slope, rel=0.05, abs=0.15 * np.linalg.norm(scores))


def test_for_lines_the_interval_is_fiellers():
    data = lines([0.2, 0.12], 400, times=np.array([0.0, 18]))
    before, after = data.values.reshape(-1, 2).T
    change = after - before - np.polyfit(before, after - before, 1)[0] * (before - before.mean())

    def t(ratio):
        return stats.ttest_ind(change[1::2], ratio * change[::2], equal_var=False).statistic

    fieller = [1 - optimize.brentq(lambda ratio, z=z: t(ratio) - z, 0, 2) for z in (0, -1.966, 1.966)]
    np.testing.assert_allclose(analysed(data, TrendModel(deviations=["level"])).table[ENDS].iloc[0], fieller, atol=0.01)


@pytest.mark.parametrize(
    ("draw", "model"),
    [
        (lambda: cases.simulated(200, 0.3, 0, share=0.3, dropout=0.1), CURVE),
        (lambda: cases.raket(300, 0.3, 0), SPLINE),
        (lambda: cases.lifted(cases.raket(400, 0.3, 0), 5), LINE),
    ],
    ids=["curve", "spline", "imbalanced"],
)
def test_swapping_the_labels_gives_the_reciprocal_speed(draw, model):
    one, other = (treatment_effect(draw(), "arm", control, model).table.iloc[0] for control in ("placebo", "drug"))
    np.testing.assert_allclose(1 - one[ENDS], 1 / (1 - other[["slowing", "upper", "lower"]]), rtol=1e-4)
    assert one["p_value"] == other["p_value"]


def test_the_interval_leaves_out_no_effect_just_when_the_test_rejects():
    data = cases.hostile(300, 0.3, 2)
    p_value = analysed(data, SPLINE).table["p_value"].iloc[0]
    assert 0.005 < p_value < 0.45
    for margin in (-2e-4, 2e-4):
        row = analysed(data, SPLINE, level=1 - p_value - margin).table.iloc[0]
        assert (row["lower"] > 0 or row["upper"] < 0) == (margin > 0)
        assert min(abs(row["lower"]), abs(row["upper"])) < 0.005


def test_p_values_are_uniform_under_a_wrong_model_with_dropout_and_unequal_arms():
    def p_values(slowing, count):
        return [analysed(cases.hostile(80, slowing, seed), seed=seed).table["p_value"].iloc[0] for seed in range(count)]

    assert stats.kstest(p_values(0, 100), "uniform").pvalue > 0.001
    assert stats.kstest(p_values(0.5, 15), "uniform").pvalue < 0.001


@pytest.mark.parametrize(
    ("draw", "model"),
    [
        (lambda: cases.simulated(1500, 0.3, 0), CURVE),
        (lambda: cases.simulated(1500, 0.3, 0, cases.DEADLY), JointModel(source_dimension=1)),
        (lambda: cases.hostile(2500, 0.3, 0), SPLINE),
    ],
    ids=["curve", "joint", "hostile"],
)
def test_a_slowing_is_recovered(draw, model):
    effect = analysed(draw(), model)
    assert_near(row := effect.table.loc["drug"], 0.3, 0.17)
    assert row["time_saved"] == pytest.approx(row["slowing"] * effect.visits[-1])


def test_events_alone_can_show_the_slowing():
    """The outcome is so noisy that the deaths carry the information."""
    parameters = {"g": [2], "v0": [0.01], "tau_mean": 66, "tau_std": 1, "xi_std": 0.1, "noise_std": 0.15}
    model = JointModel.from_parameters(parameters | {"nu": [2.5], "rho": [2]}, ["y"])
    data = cases.simulated(600, 0.5, 0, model)
    effect = replace(analysed(data, TrendModel(nb_events=1)), model=model)
    assert effect.table["p_value"].iloc[0] < 0.001 < effect.by_outcome["p_value"].iloc[0]


@pytest.mark.parametrize("case", ["student", "ordinal", "covariates", "mixture", "everything"])
def test_every_kind_of_model_analyses_a_trial(case):
    model, treated = truth(case), cases.allocation(600, 0.5, 0)
    data = model.simulate(600, treatment=1 - 0.4 * treated).data
    arms = cases.with_arms(data, treated).covariates
    effect = analysed(replace(data, covariates=arms if data.covariates is None else arms.join(data.covariates)), model)
    assert_near(effect.table.loc["drug"], 0.4, 0.35)
    for _, row in effect.by_outcome.iterrows():
        assert_near(row, 0.4, 0.8)
    assert effect.means["fitted"].notna().all()


def test_each_outcome_and_each_arm_has_its_own_slowing():
    random, arms = np.random.default_rng(0), np.arange(900) % 3
    slopes = np.array([[0.3, 0.3], [0.21, 0.3], [-0.06, 0.15]])[arms] + random.normal(0, 0.08, (900, 2))
    values = slopes[:, None] * cases.MONTHS[:, None] + random.normal(0, 2, (900, 6, 2))
    frame = pd.DataFrame(values.reshape(-1, 2), columns=["b", "a"])
    frame = frame.assign(ID=np.arange(900).repeat(6), TIME=np.tile(cases.MONTHS, 900), dose=(10 * arms).repeat(6))
    effect = treatment_effect(Data.from_dataframe(frame), "dose", 0, LINE)  # the arm was read as an outcome
    assert effect.table.index.tolist() == ["10", "20"]
    for key, slowing in {("10", "b"): 0.3, ("10", "a"): 0, ("20", "b"): 1.2, ("20", "a"): 0.5}.items():
        assert_near(row := effect.by_outcome.loc[key], slowing, 0.13)
        assert row["difference"] == pytest.approx(-0.3 * 36 * slowing, abs=1.1)
    np.testing.assert_allclose(effect.means["fitted"], effect.means["observed"], atol=0.6)


@pytest.mark.parametrize(
    ("draw", "model"),
    [
        (lambda: cases.lifted(cases.raket(8000, 0, 0), 8), LINE),
        (lambda: cases.by_baseline(lines([0.2, 0.2], 2000), 0), LINE),
        (lambda: cases.earlier(1500, 3, 0), CURVE),
    ],
    ids=["level", "allocation", "onset"],
)
def test_a_difference_at_baseline_is_not_slowing(draw, model):
    effect = analysed(draw(), model)
    assert_near(effect.table.loc["drug"], 0, 0.25)
    assert any("differs from the control at baseline" in note for note in effect.notes)


def test_strata_keep_a_site_from_passing_for_the_treatment():
    fast = np.arange(600) % 2 == 1
    data = cases.with_arms(lines([0.1, 0.3], 600), np.random.default_rng(1).random(600) < 0.3 + 0.4 * fast)
    data = replace(data, covariates=data.covariates.assign(site=np.where(fast, "north", "south")))
    assert analysed(data).table["p_value"].iloc[0] < 0.001
    for settings in ({"strata": ["site"]}, {"covariates": ["site"]}):
        effect = analysed(data, **settings)
        assert_near(effect.table.loc["drug"], 0, 0.25)
        assert effect.mmrm["p_value"].min() > 0.001


@pytest.mark.parametrize("controls", ["placebo", "never", "switch"])
def test_treatment_starts_when_a_column_says(controls):
    random, treated, times = np.random.default_rng(0), np.arange(1000) % 2 == 1, np.arange(0.0, 42, 6)
    starts = random.choice([12.0, 18], 1000)
    clock = times - 0.5 * treated[:, None] * (times - starts[:, None]).clip(min=0)
    data = cases.repeated_measures(
        0.3 * clock + random.normal(0, 1, (1000, 1)) + random.normal(0, 1, clock.shape), treated, times
    )
    given = np.where(treated, starts, {"placebo": starts, "never": np.nan, "switch": 36}[controls])
    effect = analysed(replace(data, treatment_starts=given))
    assert_near(effect.table.loc["drug"], 0.5, 0.07)
    assert effect.visits.tolist() == [6, 12, 18, 24]
    assert any("switched" in note for note in effect.notes) == (controls == "switch")
    assert analysed(data).table["upper"].iloc[0] < 0.4


@pytest.mark.parametrize("slopes", [(0, -0.1), (-0.1, -0.2)], ids=["flat", "improving"])
def test_without_progression_there_is_a_difference_and_no_slowing(slopes, tmp_path):
    effect = analysed(lines(slopes, 300))
    assert effect.table[[*ENDS, "time_saved"]].isna().all(axis=None) and effect.table["p_value"].iloc[0] < 0.001
    assert effect.by_outcome["difference"].iloc[0] == pytest.approx(-3.6, abs=1.6)
    np.testing.assert_allclose(effect.means["fitted"], effect.means["observed"], atol=0.3)
    write_trial_report(tmp_path / "report.html", effect)
    assert "slowing has no meaning here; ADAS differs by −" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_outcome_that_improves_is_not_pooled():
    data = lines([0.2, 0.1], 300)
    both = replace(data, values=np.hstack([data.values, lines([-0.2, -0.4], 300, 1).values]))
    effect = analysed(replace(both, outcomes={"ADAS": Outcome(), "practice": Outcome()}))
    assert effect.table["slowing"].iloc[0] == pytest.approx(analysed(data).table["slowing"].iloc[0], abs=0.01)
    assert effect.by_outcome["slowing"].isna().tolist() == [False, True]


def test_the_model_is_chosen_and_fitted_without_the_arms():
    data = cases.raket(400, 0.3, 0)
    one, other = (analysed(each, None).model for each in (data, cases.with_arms(data, cases.allocation(400, 0.2, 5))))
    pd.testing.assert_series_equal(one.estimates(), other.estimates())
    assert one.blueprint.scales.time_knots == tuple(cases.MONTHS) and one.kind == "trend"
    deadly = analysed(cases.simulated(200, 0.3, 0, cases.DEADLY), None).model
    assert (deadly.kind, deadly.n_events) == ("logistic", 1)
    for given in (TrendModel(treatment="arm", control="placebo"), AutoModel(trend="spline")):
        effect = analysed(data, given)
        assert not effect.model.covariate_columns and effect.table["p_value"].iloc[0] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arm": "group"}, "covariate 'group'"),
        ({"control": "plasebo"}, "Did you mean 'placebo'"),
        ({"control": None}, "which arm is the `control`"),
        ({"model": TrendModel(covariates={"slope": ["arm"]})}, "must not see the arms"),
        ({"model": TrendModel(treatment="arm", symptomatic=True)}, "symptomatic"),
        ({"model": LMEModel()}, "progression model"),
        ({"strata": ["site"]}, "covariate 'site'"),
        ({"visits": [180, 360]}, "Nobody was seen"),
        ({"visits": ["soon"]}, "visits must list"),
        ({"level": 95}, "level"),
        ({"duration": -1}, "duration"),
        ({"data": pd.DataFrame()}, "Expected a Data"),
        ({"data": cases.raket(40, 0, 0, share=0.05)}, "only 2 of the subjects"),
        ({"data": cases.raket(40, 0, 0, share=0)}, "from 2 to 30 arms"),
        ({"data": replace(cases.raket(40, 0, 0), treatment_starts=np.full(40, 99.0))}, "No visit follows"),
        ({"data": replace(cases.raket(40, 0, 0), treatment_starts=np.full(40, np.nan))}, "has a treatment start"),
    ],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        treatment_effect(**{"data": cases.raket(40, 0, 0), "arm": "arm", "control": "placebo"} | settings)


def test_the_report_shows_the_bundled_trial_and_keeps_text_as_text(tmp_path):
    data, odd = load_example("cognition-trial"), "_<script>$x^$"
    data = replace(data, covariates=data.covariates.replace("drug", odd))
    effect = treatment_effect(data, "arm", model=LogisticModel(), strata="region")
    assert_near(row := effect.table.loc[odd], 0.3, 0.25)
    assert list(write_trial_report(tmp_path / "report.html", effect)) == ["arm_means"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"is {row['slowing']:.0%} slower" in page and "saved in 18 months" in page and "within 3 strata" in page
    assert "&lt;script&gt;" in page and "<script" not in page and not any(f">{id}<" in page for id in data.ids)
    ax = plots.arm_means(effect, "MMSE")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), effect.means.loc[("placebo", "MMSE"), "observed"])
    assert len(ax.get_legend().get_texts()) == 2


@pytest.mark.skipif("LEASPY_SHARED" not in os.environ, reason="needs the reference cohorts")
@pytest.mark.parametrize(("name", "progresses"), [("aids", True), ("prothro", False), ("btheb", False)])
def test_real_trials_run_to_a_report(name, progresses, tmp_path):
    effect = treatment_effect(*cases.real(name))
    write_trial_report(tmp_path / "report.html", effect)
    assert effect.table["slowing"].notna().all() == progresses and effect.by_outcome["difference"].notna().all()
    assert effect.model.converged and len(effect.visits) == len(effect.mmrm)


def test_planning_gives_the_known_sizes_of_the_trial_with_four_outcomes():
    cohort = cases.FOUR.simulate(5000, visits=cases.HALF_YEARLY).data
    table = trial_power(cases.FOUR, cohort, visits=[0.5, 1, 1.5], sample_sizes=[80, 188]).set_index(
        ["enrolment", "per_arm"]
    )
    assert table.loc[("all", 188), ["power", "needed"]].tolist() == pytest.approx([0.8, 188], rel=0.06)
    assert table.loc[("all", 80), ["power_slowing", "needed_slowing"]].tolist() == pytest.approx([0.8, 80], rel=0.06)
    assert table.eval("needed_slowing < needed_misspecified < needed").all()
    drawn = plots.power_by_analysis(table.reset_index()).lines
    assert {line.get_label(): line.get_ydata()[0] for line in drawn}["Slowing"] == table["power_slowing"]["all", 80]


def test_the_planned_size_reaches_its_power_despite_dropout():
    model = TrendModel.from_parameters(
        {"intercept": 20, "time_slope": 2, "level_std": 5, "slope_std": 1.5, "noise_std": 2}, ["y"]
    )
    model.visit_design = VisitDesign(4, 0.5, 0, 0, 0)
    design = {"visits": [0.5, 1, 1.5], "duration": 2, "dropout": 0.3, "power": 0.9, "analysed": SPLINE}
    needed = trial_power(model, sample_sizes=[10], trials=1, **design).iloc[0].filter(like="needed")
    table = trial_power(model, sample_sizes=needed.astype(int).tolist(), **design).query("enrolment == 'all'")
    np.testing.assert_allclose(np.diag(table.filter(regex="^power")), 0.9, atol=0.027)  # four standard errors


def test_a_large_trials_model_is_chosen_on_a_sample_and_fitted_to_all(monkeypatch):
    monkeypatch.setattr(blind, "COMPARED_SUBJECTS", 150)
    data = cases.simulated(400, 0.3, seed=0)
    chosen = analysed(data, None)
    given = analysed(data, chosen.model)
    assert chosen.model.curve and chosen.model.fit_metrics["bic"] == given.model.fit_metrics["bic"]


@pytest.mark.parametrize("model", [CURVE, LINE])
def test_scores_are_the_same_when_threads_share_the_blocks(model):
    fitted, data = model.clone().fit(cases.simulated(200, 0, seed=0)), cases.simulated(4000, 0, seed=1)
    alone = Scores.of(fitted, data).at(1)
    torch.set_num_threads(2)
    try:
        np.testing.assert_allclose(Scores.of(fitted, data).at(1), alone, rtol=1e-4, atol=1e-4)
    finally:
        torch.set_num_threads(1)
