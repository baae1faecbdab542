"""Natural cubic splines, as a line and its bends."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.constants import constant


def bends(x: Tensor, knots: tuple[float, ...]) -> Tensor:
    """For each inner knot, the natural spline that is 1 there and 0 at the other knots: (…, inner knots, J, M, N).

    Each is a combination of the cubes (x − knot)₊³ and of x itself, and goes on as a straight line beyond the knots.
    """
    span = knots[-1] - knots[0]
    unit = ((x - knots[0]) / span)[..., None, :, :, :]
    inside = unit.clamp(0, 1)
    places, weights, first_slope, last_slope = (
        constant(each, x.dtype, x.device)[..., None, None, None] for each in _coefficients(knots)
    )
    cubes = (inside - places).clamp_min(0) ** 3
    bent = (weights * cubes[..., None, :, :, :, :]).sum(-4)
    return bent + first_slope * unit.clamp_max(1) + last_slope * (unit - 1).relu()  # one slope at the last knot


def knots_for(times: np.ndarray, most: int, origin: float | None = None) -> tuple[float, ...]:
    """At round values near evenly spaced quantiles of `times`, or from `origin` on. Fewer if there are few times."""
    later = times if origin is None else times[times > origin]
    shares = np.linspace(0.02, 0.98, most)[origin is not None :]
    quantiles = np.quantile(later, shares, method="nearest") if len(later) else []
    spread = max(float(times.std()), 1e-300)
    knots = [] if origin is None else [origin]
    for knot in np.round(quantiles, 2 - int(np.floor(np.log10(spread)))).tolist():
        if not knots or knot - knots[-1] > spread / 10:
            knots.append(knot)
    return tuple(knots)


@cache
def _coefficients(knots: tuple[float, ...]) -> tuple[tuple, ...]:
    """On [0, 1]: the places of the cubes, each spline's weights on them, and its slopes at the two ends."""
    at = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    places = at[:-1]
    interpolates = np.column_stack([(at[1:, None] - places).clip(min=0) ** 3, at[1:]])
    straight_at_end = np.append(1 - places, 0)
    solution = np.linalg.solve(np.vstack([interpolates, straight_at_end]), np.eye(len(at), len(at) - 2)).T
    weights, first_slope = solution[:, :-1], solution[:, -1]
    last_slope = first_slope + 3 * weights @ (1 - places) ** 2
    return (
        tuple(places.tolist()),
        tuple(map(tuple, weights.tolist())),
        tuple(first_slope.tolist()),
        tuple(last_slope.tolist()),
    )


def weighted_sum(coefficients: Tensor, basis: Tensor, total: Tensor) -> Tensor:
    """`total` + Σ_b c_b B_b, for a parameter (R, rows, B, ·, ·) and a basis (…, B, J, ·, N)."""
    for coefficient, function in zip(coefficients[:, :, :, None].unbind(2), basis.unbind(-4), strict=True):
        total = torch.addcmul(total, coefficient, function)
    return total
