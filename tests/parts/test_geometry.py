"""The engine's lines in link space, against the Riemannian definitions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import solve_ivp

from leaspy_lib.models.base import KINDS
from leaspy_lib.parts.curves.shapes import Logistic
from leaspy_lib.parts.geometry import orthogonal_part

MODELS = {
    type(kind.curve).__name__: kind for kind in KINDS.values() if getattr(kind, "curve", None) and not kind.shared_speed
}
START = torch.tensor([0.2, 0.5, 0.85], dtype=torch.float64)
VELOCITY = torch.tensor([0.03, 0.08, 0.01], dtype=torch.float64)
every_curve = pytest.mark.parametrize("kind", MODELS.values(), ids=MODELS)


def metric(curve, position):
    return curve.with_slope(curve.link(torch.as_tensor(position)).clone())[1].numpy() ** -2


def geodesic(curve, start, velocity, elapsed, carried=0.0):
    """The point reached, and the parallel transport of `carried` to it, by integrating their equations."""

    def change(_, state):
        point, speed, vector = state.reshape(3, -1)
        christoffel = np.log(metric(curve, point + 1e-6) / metric(curve, point - 1e-6)) / 4e-6
        return np.r_[speed, -christoffel * speed**2, -christoffel * speed * vector]

    first = np.r_[start, velocity, carried + 0 * start]
    point, _, vector = solve_ivp(change, (0, elapsed), first, rtol=1e-10, atol=1e-12).y[:, -1].reshape(3, -1)
    return point, vector


@every_curve
@pytest.mark.parametrize("time", [-6.0, 4.0])
def test_a_trajectory_is_the_exp_parallel_of_the_geodesic(kind, time):
    curve, shift = kind.curve, np.array([0.05, -0.1, 0.02])
    parameters = {"g": curve.to_g(curve.link(START)).numpy(), "v0": VELOCITY.numpy(), "mixing_matrix": [shift]}
    parameters |= {"tau_mean": 70, "tau_std": 5, "xi_std": 0.5, "noise_std": 0.1}
    model = kind.from_parameters(parameters, ["a", "b", "c"], n_clusters=1, nb_events=0)
    ours = model.estimate({0: [70 + time / 2]}, pd.DataFrame({"tau": [70.0], "xi": np.log(2), "sources_0": 1.0}))
    point, transported = geodesic(curve, START.numpy(), VELOCITY.numpy(), time, shift)
    np.testing.assert_allclose(ours.iloc[0], geodesic(curve, point, transported, 1.0)[0], atol=1e-6)


def test_the_logistic_metric_is_the_published_one():
    np.testing.assert_allclose(metric(Logistic(), START), 1 / (START * (1 - START)) ** 2)


@every_curve
def test_the_basis_spans_what_is_orthogonal_to_the_velocity_in_the_metric(kind):
    curve, weights = kind.curve, torch.from_numpy(metric(kind.curve, START))
    basis = curve.orthogonal_basis(curve.to_g(curve.link(START)), VELOCITY)
    assert ((weights * VELOCITY) @ basis).abs().max() < 1e-12
    assert torch.allclose(basis.T @ basis, torch.eye(2, dtype=torch.float64))
    rate, loadings = (each * weights.sqrt()[:, None] for each in (VELOCITY[:, None], basis))
    assert torch.allclose(orthogonal_part(loadings + 2 * rate, rate), loadings)


@every_curve
def test_g_stands_for_the_offset(kind):
    assert torch.allclose(kind.curve.from_g(kind.curve.to_g(START)), START)
