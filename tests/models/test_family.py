"""Every kind of model, and combinations of parts, through the same checks."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize

from benchmarks.truths import CASES, RICH, cohort, truth
from leaspy_lib import Data, load
from leaspy_lib.parts.blocks import pack
from leaspy_lib.parts.factor import Factor
from tests import reference

every_case = pytest.mark.parametrize(
    "case", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES | RICH]
)
leaspys_cases = pytest.mark.parametrize("case", CASES)  # test_rich_parts.py has these checks for the others


@cache
def fitted(case):
    true = truth(case)
    data = cohort(case, 400, seed=1, missing=0.1, dropout=0.05)
    return true, data, true.clone(keep_reference=case in RICH).fit(data, seed=0)


def some_draws(case):
    """The engine's view of a few subjects, and points scattered around their true effects."""
    true = truth(case)
    simulated = true.simulate(8, seed=2, missing=0.2)
    data = cohort(case, 8, seed=2, missing=0.2)
    (block,) = pack(true.blueprint.cohort(data), torch.device("cpu"), torch.float64)
    effects = simulated.individual_parameters.iloc[block.positions]
    centre = torch.zeros(true.blueprint.structure.n_effects, 8, dtype=torch.float64)
    if true.curve:
        stage = np.exp(effects["xi"]) * (block.subjects.anchor[0].numpy() - effects["tau"])
        leading = np.column_stack([effects["xi"], stage, effects.filter(like="sources_")]).T
        centre[: len(leading)] = torch.tensor(leading)
    noise = torch.randn(1, len(centre), 3, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return true, data, block, centre[:, None] + 0.2 * noise


@leaspys_cases
def test_the_density_is_the_published_one(case):
    true, data, block, z = some_draws(case)
    density = replace(true.result.density(block.device), jacobian=False)
    ours, effects = density.log_density(z, block)[0], density.individual(z, block)[0].numpy()
    subjects = [visits for _, visits in data.to_dataframe().groupby("ID")]
    for column, subject in enumerate(block.positions):
        xi, tau, sources = effects[0, :, column], effects[1, :, column], effects[2:, :, column].T
        np.testing.assert_allclose(
            ours[:, column], reference.log_joint(true, subjects[subject], tau, xi, sources), rtol=1e-8
        )


@pytest.mark.parametrize("case", [name for name in CASES | RICH if truth(name).blueprint.structure.n_effects])
def test_kernels_match_autograd(case):
    true, _, block, z = some_draws(case)
    density = true.blueprint.structure.density({name: each.clone() for name, each in true.result.values.items()})
    weights = torch.rand(z[:, 0].shape, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    for factor in density.factors:
        ours, exact = factor.score(z, block), Factor.score(factor, z, block)
        torch.testing.assert_close(ours[:2], exact[:2])
        torch.testing.assert_close(factor.log_density(z, block), exact.log_density)
        torch.testing.assert_close(factor.packing.table(ours.by_name), factor.packing.table(exact.by_name))

    # The same through the folded coordinates, by subject as a fit takes them, and by differences.
    leaf = z.clone().requires_grad_()
    (by_z,) = torch.autograd.grad(density.log_density(leaf, block).sum(), leaf)
    by_draw, score = density.score(z, block, by_draw=True).by_draw(), density.score(z, block)
    torch.testing.assert_close([by_draw.by_effect, score.in_effects()], [by_z, by_z])
    torch.testing.assert_close(tuple(score.weighted(weights)), tuple((each * weights).sum(2) for each in by_draw))
    torch.testing.assert_close(density.curvature(z[:, :, 0], block).by_effect, by_z[:, :, 0], atol=0.01, rtol=1e-4)


@every_case
def test_a_fit_recovers_the_truth(case):
    true, data, model = fitted(case)
    assert model.converged, model.verdict
    summary = model.summary()
    errors = ((summary["estimate"] - true.estimates()) / summary["std_error"]).abs()
    assert errors.notna().all() and errors.max() < 4, errors.nlargest(3)
    # Twice the gain over the truth is chi-squared, with one degree of freedom for each parameter.
    gain, size = model.log_likelihood(data) - true.log_likelihood(data), model.n_parameters
    assert 0 < 2 * gain < size + 4.5 * np.sqrt(2 * size)


@every_case
def test_the_parameters_are_counted(case):
    _, _, model = fitted(case)
    space, theta = model.result.record.fit.space, model.result.record.fit.window.theta
    moves = space.linearised(theta)[1][0]
    rotations = model.n_sources * (model.n_sources - 1) // 2
    assert torch.linalg.matrix_rank(moves, atol=1e-5) - rotations == model.n_parameters


@every_case
def test_a_saved_model_loads_whole(case, tmp_path):
    _, data, model = fitted(case)
    model.save(tmp_path / "model.json")
    few = data.take(np.arange(5))
    times = {subject: [70, 80] for subject in few.ids}
    for copy in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.settings, copy.outcomes) == (type(model), model.settings, model.outcomes)
        assert (copy.converged, copy.verdict, copy.fit_metrics) == (model.converged, model.verdict, model.fit_metrics)
        for view in (
            lambda each: each.summary(),
            lambda each: each.traces,
            lambda each: each.personalize(few),
            lambda each: each.forecast(few, times),
            lambda each: each.simulate(5, seed=3).data.to_dataframe(),
        ):
            pd.testing.assert_frame_equal(view(copy), view(model), check_exact=True, check_index_type=False)
    assert not any(subject in (tmp_path / "model.json").read_text() for subject in data.ids)


@every_case
def test_the_order_of_rows_and_columns_changes_nothing(case):
    _, data, model = fitted(case)
    frame = data.to_dataframe().sample(frac=1, random_state=0).iloc[:, ::-1]
    outcomes = dict(reversed(data.outcomes.items()))
    covariates = {"covariates": model.covariate_columns, "visit_covariates": model.visit_covariate_columns}
    shuffled = Data.from_dataframe(frame, outcomes=outcomes, **covariates)
    other = model.clone(keep_reference=case in RICH).fit(shuffled, seed=0)
    assert list(other.outcomes) == list(outcomes)
    pd.testing.assert_series_equal(other.estimates().sort_index(), model.estimates().sort_index(), check_exact=True)
    few = np.arange(10)
    pd.testing.assert_frame_equal(model.personalize(shuffled.take(few)), model.personalize(data.take(few)))


@leaspys_cases
def test_no_optimiser_finds_a_more_probable_mode(case):
    true, data, _, _ = some_draws(case)
    modes = true.personalize(data)
    for subject, visits in list(data.to_dataframe().groupby("ID"))[:2]:
        mode = modes.loc[subject].filter(regex="^(tau|xi|sources_)").to_numpy(float)

        def loss(x, visits=visits):
            nudged = x + 1e-6 * np.vstack([np.zeros(len(x)), np.eye(len(x))])
            values = -reference.log_joint(true, visits, nudged[:, 0], nudged[:, 1], nudged[:, 2:])
            return values[0], (values[1:] - values[0]) / 1e-6

        assert loss(mode)[0] <= minimize(loss, mode - 0.2, jac=True, options={"gtol": 1e-3}).fun + 1e-6


@every_case
def test_a_subject_is_predicted_alike_in_any_company(case):
    true, data, _, _ = some_draws(case)
    alone, times = data.take([3]), {data.ids[3]: [75.0]}
    pd.testing.assert_frame_equal(true.forecast(alone, times), true.forecast(data, times), atol=1e-6, rtol=0)
    pd.testing.assert_frame_equal(true.personalize(alone), true.personalize(data).iloc[[3]], atol=1e-5, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_case
def test_the_gpu_agrees_with_the_cpu(case, tmp_path):
    true, data, model = fitted(case)
    on_gpu = true.clone(keep_reference=case in RICH).fit(data, seed=0, device="cuda")
    assert on_gpu.converged
    assert on_gpu.log_likelihood(data) == pytest.approx(model.log_likelihood(data), abs=0.7)
    assert ((on_gpu.estimates() - model.estimates()) / model.summary()["std_error"]).abs().max() < 0.7
    np.testing.assert_allclose(on_gpu.summary()["std_error"], model.summary()["std_error"], rtol=0.35)
    assert on_gpu.estimates().equals(
        true.clone(keep_reference=case in RICH).fit(data, seed=0, device="cuda").estimates()
    )

    on_gpu.save(tmp_path / "model.json")
    on_cpu, times = load(tmp_path / "model.json"), {subject: [80] for subject in data.ids[:20]}
    views = [
        lambda each: each.personalize(data),
        lambda each: each.personalize(data, "mean_posterior"),
        lambda each: each.forecast(data, times),
        lambda each: each.estimate(times, on_cpu.personalize(data)),
        lambda each: each.shrinkage(data).to_frame(),
        lambda each: each.simulate(50, seed=3).data.to_dataframe(),
        *[lambda each: each.cumulative_incidence(data, times, 0.95)] * (model.n_events > 0),
    ]
    for view in views:
        pd.testing.assert_frame_equal(view(on_gpu), view(on_cpu), atol=0.02, rtol=0)
