"""Fits of real cohorts, against those of R 4.4 that are listed with the cohorts, and against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

from leaspy_lib import Data, Outcome
from leaspy_lib.models import JointModel, TrendModel

DEATHS = {"event_time_column": "Time", "event_column": "death"}
TRIALS = {
    "aids": {"id_column": "patient", "time_column": "obstime", "outcomes": ["CD4"], "covariates": ["drug"]},
    "prothro": {"id_column": "id", "time_column": "time", "outcomes": ["pro"], "covariates": ["treat"]},
}


@pytest.mark.parametrize(("name", "nlme"), [("prothro", 2152.74), ("armd", 717.12)])
def test_a_trend_reaches_the_likelihood_of_nlme(shared, name, nlme):
    """A line, a random intercept and corExp with a nugget, by maximum likelihood."""
    model = TrendModel(deviations=["level", "serial"]).fit(Data.read(shared / f"cohorts/clean/{name}.csv"))
    assert model.converged and model.fit_metrics["log_likelihood"] == pytest.approx(nlme, abs=0.1)


@pytest.mark.parametrize(
    ("name", "baseline", "likelihood", "rows"),
    [
        ("aids", "weibull", -4327.5, {"CD4": (-0.281, 0.036), "drug=ddI": (0.331, 0.154)}),
        ("prothro", "weibull", -14023.7, {"pro": (-0.0385, 0.0036), "treat=prednisone": (-0.166, 0.123)}),
        ("prothro", "spline", None, {"pro": (-0.0412, 0.0037)}),  # JM's baseline is piecewise constant
    ],
)
def test_the_classical_joint_model_is_that_of_jm(shared, name, baseline, likelihood, rows):
    """JM 1.5-2: a line with a random intercept and slope, and a hazard on the current value and the arm."""
    data = Data.read(shared / f"cohorts/raw/{name}.csv", **TRIALS[name], **DEATHS)
    arm = {"hazard": TRIALS[name]["covariates"]}
    model = TrendModel(nb_events=1, association="value", baseline_hazard=baseline, covariates=arm).fit(data)
    assert model.converged
    assert likelihood is None or model.fit_metrics["log_likelihood"] == pytest.approx(likelihood, abs=1)
    for term, (log_ratio, error) in rows.items():
        ratio, std_error = model.summary().loc[f"hazard_ratio[1,{term}]", ["estimate", "std_error"]]
        assert np.log(ratio) == pytest.approx(log_ratio, abs=error / 4)
        assert std_error / ratio == pytest.approx(error, rel=0.1)


def test_viral_loads_beyond_detection_limits(shared):
    """Several patients go from below the limit to far above it. The maximum is that of the exact likelihood."""
    limits = {"limit_columns": {"RNA": "RNAcens"}, "limit_labels": {0: 0, 1: -1, 2: 1}}
    rna = {"RNA": Outcome(1, 1e7, log=True)}
    data = Data.read(shared / "cohorts/raw/uti.csv", id_column="Patid", time_column="Fup", outcomes=rna, **limits)
    model, nodes = TrendModel(deviations=["level"]).fit(data), np.linspace(-6, 6, 121)[:, None]
    values, sides = np.log10(data.values[:, 0]) / 7, data.beyond[:, 0]

    def loss(parameters):
        intercept, slope, level, noise = parameters
        e = (values - intercept - slope * data.times - level * nodes) / noise
        cells = np.where(sides, stats.norm.logcdf(-sides * e), stats.norm.logpdf(e) - np.log(noise))
        return -logsumexp(np.add.reduceat(cells, data.starts[:-1], 1), 0, 0.1 * stats.norm.pdf(nodes)).sum()

    summary = model.summary()
    best = minimize(loss, summary["estimate"], method="Nelder-Mead")
    assert model.converged and model.fit_metrics["log_likelihood"] == pytest.approx(-best.fun, abs=0.1)
    assert ((summary["estimate"] - best.x).abs() < summary["std_error"] / 10).all()


@pytest.mark.parametrize("kind", ["latent", "value"])
def test_dementia_between_two_visits(shared, kind):
    dementia = {"event_time_column": "agedem", "event_column": "dem", "event_after": "previous_visit"}
    scores = {"MMSE": Outcome(30, 0), "IST": Outcome(40, 0)}
    data = Data.read(shared / "cohorts/raw/paquid.csv", time_column="age", outcomes=scores, **dementia)
    model = JointModel(association=kind).fit(data)
    assert model.converged and model.blueprint.in_intervals and not model.blueprint.terminal
    if kind == "value":
        assert (model.summary().filter(like="hazard_ratio", axis=0)["upper"] < 1).all()


def test_vasculopathy_between_two_visits(shared):
    frame = pd.read_csv(shared / "cohorts/raw/cav.csv").drop(columns=["EVENT_TIME", "EVENT_BOOL"])
    onset = {"event_time_column": "TIME", "event_column": "grade", "event_labels": {1: 0, 2: 1, 3: 1}}
    data = Data.from_dataframe(
        frame, outcomes=["grade"], covariates=["donor_age"], event_after="previous_visit", **onset
    )
    model = TrendModel(association={"value": []}, covariates={"hazard": ["donor_age"]}).fit(data)
    after, until = data.events["EVENT_AFTER"].to_numpy(), data.events["EVENT_TIME"].to_numpy()
    had_event, age = data.events["EVENT_BOOL"].to_numpy() > 0, data.covariates["donor_age"].to_numpy() - 30

    def loss(parameters):
        """A Weibull regression."""
        level, shape, effect = parameters
        start, end = (np.exp(-(np.nan_to_num(t) ** shape) * np.exp(level + effect * age)) for t in (after, until))
        return -np.log(np.where(had_event, start - end, end)).sum()

    _, shape, effect = minimize(loss, [-2, 1, 0], method="Nelder-Mead").x
    rows = model.summary().loc[["rho[1]", "hazard_ratio[1,donor_age]"]]
    assert model.converged and ((rows["estimate"] - [shape, np.exp(effect)]).abs() < rows["std_error"] / 10).all()
