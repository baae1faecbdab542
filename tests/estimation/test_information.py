from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.truths import EFFECTS, Case, truth
from leaspy_lib import VisitDesign
from leaspy_lib.estimation.inference import information
from leaspy_lib.estimation.inference.information import Information
from leaspy_lib.estimation.inference.portions import portions
from leaspy_lib.estimation.inference.posterior import proposal, weigh
from leaspy_lib.estimation.sampler import shifted
from leaspy_lib.models import JointModel, LinearModel, LogisticModel
from leaspy_lib.parts.blocks import pack


@pytest.mark.parametrize("case", ["student", "everything", Case(LogisticModel, 4, 2, {"noise_std": 0.002})])
def test_it_is_the_curvature_of_the_likelihood(case):
    """Along its own weakest, middle and strongest directions, by differences of the likelihood itself."""
    true = truth(case)
    training = true.clone().fit(true.simulate(400, seed=0).data).result.record
    space, theta = training.fit.space, training.fit.window.theta
    (block,) = pack(training.cohort, theta.device, torch.float64)
    shift = torch.rand(
        1, space.structure.n_effects, 400, generator=torch.Generator().manual_seed(0), dtype=torch.float64
    )

    def log_likelihood(point):
        density = space.density(point)
        return weigh(density, block, proposal(density, block), shifted(shift, 1021))[1].sum()

    found = Information(space, theta, training.cohort, seed=0)
    strengths, axes = torch.linalg.eigh(next(found.estimates()).mean(0))
    weakest, top = space.size - space.structure.n_parameters, log_likelihood(theta)
    for index in (weakest + 2, space.size // 2, -1):
        move = 0.5 * axes[:, index] / strengths[index].sqrt() * space.steps
        fall = (2 * top - log_likelihood(theta + move) - log_likelihood(theta - move)) / 0.25
        assert fall == pytest.approx(1, abs=0.2)
        row = found.rows(axes[None, :, index], 20_000).mean(0)[0] @ axes[:, weakest:]
        whitened = row / (strengths[index] * strengths[weakest:]).sqrt()
        assert whitened[index if index < 0 else index - weakest] == pytest.approx(float(fall), abs=0.2)
        assert whitened.abs().sort().values[-2] < 0.2


def test_a_sample_of_a_large_cohort_gives_its_errors_even_for_a_rare_covariate(monkeypatch):
    true = truth(Case(LogisticModel, 2, 0, EFFECTS, {"covariates": {"tau": ["x"], "xi": ["x"]}}))
    covariates = pd.DataFrame({"x": (np.arange(20_000) % 1000 == 0).astype(float)})
    training = true.clone().fit(true.simulate(seed=0, covariates=covariates).data).result.record
    seen, original = [], Information._of
    monkeypatch.setattr(
        Information,
        "_of",
        lambda self, some, *more, **named: seen.append(len(some)) or original(self, some, *more, **named),
    )
    sampled = training.uncertainty.table["std_error"]
    assert sum(seen) < 6000
    monkeypatch.setattr(information, "LARGE_COHORT", 10**6)
    assert sampled.to_numpy() == pytest.approx(replace(training).uncertainty.table["std_error"].to_numpy(), rel=0.08)


@given(st.integers(information.LARGE_COHORT, 60_000), st.integers(0, 50))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_the_portions_hold_every_subject_once(size, rare):
    true = truth("covariates")
    two = true.blueprint.cohort(true.simulate(covariates=pd.DataFrame({"x": [1.0, 0.0]})).data)
    cohort = two.take(np.where(np.arange(size) < rare, 0, 1))
    unusual, rounds = portions(cohort, np.random.default_rng(0))
    assert np.array_equal(np.sort(np.concatenate([unusual, *chain.from_iterable(rounds)])), np.arange(size))
    assert np.array_equal(unusual, np.arange(rare))


@pytest.mark.parametrize("case", ["everything", Case(JointModel, 4, 2, {"nu": [14], "rho": [4], "zeta": [[7], [0]]})])
def test_the_fit_reports_the_likelihood_of_the_model_that_it_gives(case):
    """Also with survival shifts at their limit, when the sources are rotated for the report."""
    true = truth(case)
    data = true.simulate(60, seed=4).data
    model = true.clone().fit(data, seed=4, n_iter=60)
    assert model.fit_metrics["log_likelihood"] == pytest.approx(model.log_likelihood(data), abs=0.01)


def test_intervals_cover_and_the_check_fails_on_narrowed_ones():
    true = truth(Case(LogisticModel, 2, 1))
    covered = {1.0: [], 0.6: []}
    for seed in range(25):
        summary = true.clone().fit(true.simulate(80, seed=seed).data).summary()
        for width, hits in covered.items():
            lower, upper = (
                summary["estimate"] + width * (summary[end] - summary["estimate"]) for end in ("lower", "upper")
            )
            hits.append(true.estimates().between(lower, upper).drop(summary.filter(like="mixing", axis=0).index).mean())
    # Rows of one cohort are correlated, so the error comes from the spread between cohorts.
    assert stats.ttest_1samp(covered[1.0], 0.95).pvalue > 0.005
    assert stats.ttest_1samp(covered[0.6], 0.95).pvalue < 0.005


def test_what_the_data_leave_open_is_said_to_be_not_identified():
    """With one speed for everyone, moving the reference point along a line changes nothing."""
    true = truth(Case(LinearModel, 1, 0, {"xi_std": 1e-4}))
    summary = true.clone().fit(true.simulate(150, seed=0, visits=VisitDesign(4)).data).summary()
    assert (summary.loc[["tau_mean", "g[y0]"], "note"] == "not identified").all()
    assert summary.loc["tau_mean", ["std_error", "lower", "upper"]].isna().all()
    assert summary.loc["noise_std[y0]", "std_error"] == pytest.approx(0.05 / np.sqrt(2 * 450), rel=0.15)
