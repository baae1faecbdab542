"""The fit of a model with no effects to sample: its likelihood is exact, so Fisher scoring climbs it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import no_effects
from leaspy_lib.estimation.newton import gain_of, newton_move
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import Trace
from leaspy_lib.estimation.threads import for_each_block, summed
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import block_diagonal

MOST_ITERATIONS, TOLERANCE = 200, 2e-4  # what a further step may still gain, in log-likelihood
DAMPING = 0.1
RIDGE, LONGEST_STEP, NUDGE = 0.01, 1.5, 1e-3


class Point(NamedTuple):
    theta: Tensor  # (1, p)
    log_likelihood: Tensor  # (1,)
    gradient: Tensor  # (1, p), per step
    information: Tensor  # (1, p, p)


def evaluate(space: Space, theta: Tensor, blocks: list[Block]) -> Point:
    values, by_table = space.linearised(theta)
    density = space.structure.density(values)

    def sums(block: Block) -> list[Tensor]:
        z = no_effects(block, len(theta))
        *_, owns, totals, scores = zip(*(factor.curvature(z, block, True) for factor in density.factors), strict=True)
        by_run = zip(*(block_diagonal(own()) for own in owns), strict=True)
        information = torch.stack([torch.block_diag(*of_run) for of_run in by_run])
        return [torch.stack(totals).sum(0), torch.cat([each.flatten(1) for each in scores], 1), information]

    log_likelihood, score, information = summed(for_each_block(sums, blocks))
    return Point(theta, log_likelihood, (by_table @ score[..., None])[..., 0], by_table @ information @ by_table.mT)


def climb(
    space: Space,
    theta: Tensor,
    blocks: list[Block],
    n_iter: int | None = None,
    report: Callable[[int, float], None] | None = None,
    tilt: Tensor | float = 0.0,
    tolerance: float = TOLERANCE,
) -> tuple[Trace, float]:
    """The path to the maximum of the log-likelihood plus tilt·θ, and what a further step would gain.

    The information is corrected along the last steps by the change in the gradient, as in BFGS: it is only the expected
    curvature, and real cohorts do not follow the model. A step that does not gain is shortened.
    """
    here, path, secants, reach = evaluate(space, theta, blocks), [], list[tuple[Tensor, Tensor]](), 1.0
    gained = 10.0
    for done in range(1, (n_iter or MOST_ITERATIONS) + 1):
        path.append(here)
        if report:
            report(done, float(here.log_likelihood))
        curvature = _corrected(here.information[0], secants[-2:])
        gradient = here.gradient + tilt
        gain = float(
            gain_of(newton_move(space, here.theta, curvature[None], gradient)[0], curvature[None], gradient).nan_to_num(
                0
            )
        )
        if (gain < tolerance and not n_iter) or reach < 1e-6:
            break
        damped = curvature + DAMPING * gained * torch.eye(space.size, dtype=theta.dtype, device=theta.device)
        direction = newton_move(space, here.theta, damped[None], gradient)[0].nan_to_num(0, 0, 0)
        gained = float((gradient * direction).sum())
        move = direction * (reach / max(float(direction.abs().max()) / LONGEST_STEP, 1))
        there = evaluate(space, here.theta + move * space.steps, blocks)
        if there.log_likelihood + (tilt * move).sum() >= here.log_likelihood and there.information.isfinite().all():
            secants = [*secants, (move[0], (here.gradient - there.gradient)[0])] if gain < 5 else []
            here, reach = there, min(2 * reach, 1.0)
        else:
            secants, reach = [], reach / 4
    thetas, heights, gradients, _ = zip(*path, strict=True)
    return Trace(torch.cat(thetas), torch.cat(gradients), torch.cat(heights)), gain


def restricted(space: Space, theta: Tensor, blocks: list[Block], means: list[str]) -> tuple[Tensor, bool]:
    """The maximum of the restricted likelihood, and whether it was reached, where each outcome has its own parameters.

    That is the log-likelihood less ½ ln |I|, for the information I about the parameters `means`. The term changes
    slowly, so its slope −½ tr(I⁻¹ ∂I) at the plain maximum serves as a tilt. One nudge of a parameter serves all
    outcomes.
    """
    theta = climb(space, theta, blocks, tolerance=0.01)[0].theta[-1:]
    places = {name: each.flatten() for name, each in space.places.items() if (each >= 0).all() and each.numel()}
    of_means, others = torch.cat([places[name] for name in means]), [name for name in places if name not in means]
    nearby = theta.repeat(1 + len(others), 1)
    for run, name in enumerate(others, 1):
        nearby[run, places[name]] += NUDGE * space.steps[places[name]]
    information = evaluate(space, nearby, blocks).information[:, of_means][:, :, of_means]
    changes = torch.linalg.pinv(information[0], hermitian=True) @ (information[1:] - information[0]) / NUDGE
    tilt = torch.zeros_like(theta)
    for name, change in zip(others, changes, strict=True):
        tilt[0, places[name]] = -change.diagonal().view(len(means), -1).sum(0) / 2
    trace, gain = climb(space, theta, blocks, tilt=tilt, tolerance=TOLERANCE / 100)
    return trace.theta[-1:], gain < 0.01


def _corrected(information: Tensor, secants: list[tuple[Tensor, Tensor]]) -> Tensor:
    curvature = information + RIDGE * torch.eye(len(information), dtype=information.dtype, device=information.device)
    for move, fall in secants:
        expected = curvature @ move
        if move @ fall > 0.1 * (move @ expected):
            curvature = curvature + fall.outer(fall) / (move @ fall) - expected.outer(expected) / (move @ expected)
    return curvature
