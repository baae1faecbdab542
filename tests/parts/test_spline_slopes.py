import numpy as np
import torch
from scipy.interpolate import CubicSpline

from leaspy_lib.parts.splines import bends


def test_a_spline_has_its_own_slope_at_every_knot():
    knots = (0.0, 6.0, 12.0, 36.0)
    x = torch.tensor(knots, dtype=torch.float64)[:, None, None].requires_grad_()
    (slopes,) = torch.autograd.grad(bends(x, knots)[0].sum(), x)
    np.testing.assert_allclose(slopes.flatten(), CubicSpline(knots, [0, 1, 0, 0], bc_type="natural")(knots, 1))
