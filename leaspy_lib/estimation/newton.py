"""Newton's step within the bounds of the parameters."""

import torch
from torch import Tensor

from leaspy_lib.estimation.space import Space

PASSES, STIFFNESS = 4, 1e7


def solve(matrix: Tensor, rows: Tensor) -> Tensor:
    """Rows (R, T, p) times the inverse of positive matrices (R, p, p); NaN where one is not positive."""
    lower, failure = torch.linalg.cholesky_ex(matrix)
    half = torch.linalg.solve_triangular(lower, rows.mT, upper=False)
    return torch.linalg.solve_triangular(lower.mT, half, upper=True).mT.masked_fill(
        failure[:, None, None] != 0, torch.nan
    )


def newton_move(
    space: Space, theta: Tensor, curvature: Tensor, gradient: Tensor, carried: Tensor | float = 0.0, share: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The move d (R, p), in steps, that maximises g·d − dᵀHd / 2 within the bounds; and H, with the held entries stiff.

    An entry that would cross its bound is held there by a stiff spring, and let go again if the spring must pull
    outwards. What momentum has `carried` over is added to the move, which goes at most a `share` of the way to a bound.
    """
    if not space.is_bounded:
        return solve(curvature, gradient[:, None])[:, 0] + carried, curvature
    down, up = (each * share - carried for each in space.room(theta))
    move, diagonal = 1e-12 * gradient.sign(), curvature.diagonal(0, 1, 2)
    for _ in range(PASSES):
        target = move.clamp(down, up)
        springs = (move != target) * (STIFFNESS * diagonal)
        stiffened = curvature + springs.diag_embed()
        move = solve(stiffened, torch.addcmul(gradient, springs, target)[:, None])[:, 0]
    return move.clamp(down, up) + carried, stiffened


def gain_of(move: Tensor, curvature: Tensor, gradient: Tensor) -> Tensor:
    """g·d − dᵀHd / 2, (R,)."""
    return ((gradient - (curvature @ move[..., None])[..., 0] / 2) * move).sum(1)
