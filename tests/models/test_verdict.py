"""Ridges, limits and small cohorts: what a fit says of itself, and whether its intervals hold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import real
from benchmarks.common import clean
from benchmarks.trust import BASE
from benchmarks.truths import VISITS
from leaspy_lib.models import JointModel, LogisticModel, LogisticMultivariateMixtureModel, load
from leaspy_lib.models.result import Result

NAMES = [f"y{k}" for k in range(4)]


@pytest.mark.usefixtures("shared")
def test_a_ridge_is_named_and_its_rows_get_no_interval():
    data = real.raw("aids")
    short, long = (JointModel(covariates={"hazard": ["drug"]}).fit(data, n_iter=each) for each in (None, 400))
    for model in (short, long):
        assert model.verdict.startswith("Converged in likelihood only")
        assert "held steady" not in model.verdict and "nu[1]" in model.verdict
        assert model.summary().loc[["tau_mean", "nu[1]"], "note"].eq("not identified").all()
        assert model.summary().loc["noise_std[CD4]", "std_error"] > 0
    ratios = [model.summary().loc["hazard_ratio[1,drug=ddI]"] for model in (short, long)]
    assert ratios[0]["estimate"] == pytest.approx(ratios[1]["estimate"], abs=0.2 * ratios[0]["std_error"])


@pytest.mark.usefixtures("shared")
def test_a_class_that_does_not_progress_ends_the_fit_early_and_in_words():
    model = LogisticMultivariateMixtureModel(n_clusters=2).fit(real.raw("renal"))
    assert not model.converged and "one class that progresses" in model.verdict
    assert len(model.traces) <= 120


def test_intervals_of_a_rate_reach_its_peak_when_the_reference_point_is_weak():
    """v0 is highest where g is 1. If g may be 1, then v0 may be that high, which a symmetric interval would miss."""
    true = LogisticModel.from_parameters(BASE | {"xi_std": 0.25}, NAMES).canonical()
    visits, checked = replace(VISITS, n_visits=4, interval=0.5), 0
    for seed in range(6):
        table = LogisticModel(source_dimension=1).fit(true.simulate(200, seed, visits).data).summary()
        g, v0 = table.loc["g[y0]"], table.loc["v0[y0]"]
        if g["lower"] < 1 < g["upper"]:
            peak, checked = v0["estimate"] * (1 + g["estimate"]) ** 2 / g["estimate"] / 4, checked + 1
            assert 0.97 * peak < v0["upper"] < 1.25 * peak
    assert checked >= 4


def test_a_small_cohort_widens_forecasts_by_what_refits_show(tmp_path):
    true = LogisticModel.from_parameters(BASE, NAMES).canonical()
    fits = [LogisticModel(source_dimension=1).fit(true.simulate(30, s, VISITS).data) for s in range(20)]
    new = true.simulate(20, 99, replace(VISITS, n_visits=2)).data
    times = pd.DataFrame({"ID": new.ids, "TIME": new.last_times + 4})

    def ends(model):
        return model.forecast(new, times, interval="trajectory")[["lower", "estimate", "upper"]].to_numpy()

    def as_if_known(model):
        known = model.clone()
        known.hold(Result(model.blueprint, model.parameters), model.visit_design)
        return known

    wide, plain = (np.array([ends(each(fit)) for fit in fits]) for each in (lambda fit: fit, as_if_known))
    np.testing.assert_allclose(wide[..., 1], plain[..., 1])
    added = (wide[..., ::2] - wide[..., [1]]) ** 2 - (plain[..., ::2] - plain[..., [1]]) ** 2
    assert added.mean() / 1.96**2 == pytest.approx(plain[..., ::2].var(0, ddof=1).mean(), rel=0.4)
    fits[0].save(tmp_path / "model.json")
    np.testing.assert_allclose(ends(load(tmp_path / "model.json")), wide[0], atol=1e-6)


def test_subjects_with_hundreds_of_visits_converge_as_others_do():
    true = LogisticModel.from_parameters(BASE, NAMES).canonical()
    model = LogisticModel(source_dimension=1).fit(
        true.simulate(60, 0, replace(VISITS, n_visits=600, interval=0.013)).data
    )
    assert model.verdict.startswith("Converged after") and len(model.traces) < 40


@pytest.mark.usefixtures("shared")
def test_a_curve_that_sinks_onto_a_crowded_floor_is_not_converged_and_the_advice_works():
    data = real.raw("cav")
    for seed in range(3):
        model = LogisticModel().fit(data, seed=seed)
        assert not model.converged and "79% of the values of 'grade'" in model.verdict and len(model.traces) <= 60
    assert LogisticModel(obs_models="ordinal").fit(data).converged


@pytest.mark.usefixtures("shared")
def test_a_fit_whose_posteriors_have_split_is_not_converged():
    """Seeds end tens of units of log-likelihood apart here."""
    parts = {"trend": "linear", "ends": "learned", "transform": "learned", "correlated": True}
    model = LogisticModel(deviations=["level", "slope", "serial"], **parts).fit(clean("pbc"), seed=1)
    assert not model.converged and model.result.record.has_split_posteriors
