import pytest
import torch

from leaspy_lib.models.base import KINDS
from leaspy_lib.parts.curves import Logistic
from leaspy_lib.parts.geometry import orthogonal_part

CURVES = {type(kind.curve).__name__: kind.curve for kind in KINDS.values() if hasattr(kind, "curve")}
START = torch.tensor([0.2, 0.5, 0.85], dtype=torch.float64)
VELOCITY = torch.tensor([0.03, 0.08, 0.01], dtype=torch.float64)
every_curve = pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)


def slope(values, variable):
    """Elementwise, and zero where the values do not depend on the variable."""
    return torch.autograd.grad((values + 0 * variable**2).sum(), variable, create_graph=True)[0]


@every_curve
@pytest.mark.parametrize("time", [-6.0, 0.0, 4.0])
def test_geodesics_solve_the_geodesic_equation(curve, time):
    elapsed = torch.full_like(START, time, requires_grad=True)
    point = curve.geodesic(START, VELOCITY, elapsed)
    velocity = slope(point, elapsed)
    here = point.detach().requires_grad_()
    christoffel = slope(curve.metric(here).log(), here) / 2
    assert torch.allclose(slope(velocity, elapsed), -christoffel * velocity**2, atol=1e-12)
    if time == 0:
        assert torch.allclose(point, START) and torch.allclose(velocity, VELOCITY)


def test_the_logistic_metric_is_the_published_one():
    assert torch.allclose(Logistic().metric(START), 1 / (START * (1 - START)) ** 2)


@every_curve
def test_an_exp_parallel_curve_is_a_line_in_link_space(curve):
    shift = torch.tensor([0.05, -0.1, 0.02], dtype=torch.float64)
    line = curve.link(START) + (VELOCITY * 3.0 + shift) * curve.metric(START).sqrt()
    assert torch.allclose(curve.exp_parallel(START, VELOCITY, shift, 3.0), curve.position(line))


@every_curve
def test_the_basis_spans_what_is_orthogonal_to_the_velocity_in_the_metric(curve):
    basis = curve.orthogonal_basis(START, VELOCITY)
    assert ((curve.metric(START) * VELOCITY) @ basis).abs().max() < 1e-12
    assert torch.allclose(basis.T @ basis, torch.eye(2, dtype=torch.float64))
    rate, loadings = (each / curve.derivative(START)[:, None] for each in (VELOCITY[:, None], basis))
    assert torch.allclose(orthogonal_part(loadings + 2 * rate, rate), loadings)


@every_curve
def test_g_stands_for_the_offset(curve):
    assert torch.allclose(curve.from_g(curve.to_g(START)), START)
