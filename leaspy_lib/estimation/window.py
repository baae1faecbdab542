"""The stopping rule: the average of the latest iterations, and how far from the maximum it may be."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import State, Trace, likelihood_slack, solve

SHORTEST_WINDOW = 5
NOISE_TOLERANCE, NOISE_PER_PARAMETER = 0.05, 0.002  # in log-likelihood
LARGE_COHORT = 2500  # beyond it, the drift that is allowed grows with the root of the number of subjects


class Window(NamedTuple):
    """The average of the latest iterations, and how much log-likelihood it may be short of the maximum."""

    theta: Tensor  # (1, p)
    drift: float  # what a Newton step on the mean score would still gain
    noise: float  # the expected loss from Monte Carlo error
    length: int
    long_enough: bool = False
    fallen: bool = False  # whether the likelihood has been clearly higher, so that the sampler has lost its way
    leniency: float = 1.0  # a factor on the drift that is allowed

    @property
    def noise_allowed(self) -> float:
        return max(NOISE_TOLERANCE, NOISE_PER_PARAMETER * self.theta.shape[1])

    @property
    def moving(self) -> bool:
        return not self.drift < self.noise + self.leniency * self.noise_allowed / 5

    @property
    def converged(self) -> bool:
        return self.long_enough and not self.fallen and not self.moving and self.noise < self.noise_allowed


def latest_window(
    space: Space, state: State, trace: Trace, burn_in: int | None, whole: bool, n_subjects: int
) -> Window:
    """The `whole` run after the burn-in, or else its later two thirds.

    With the curvature H, a score g promises the gain gᵀH⁻¹g / 2. The drift is that of the window's mean score. The
    noise is the mean of that of each score's departure from it, over the window's length.
    """
    since, shortest = 0 if burn_in is None else len(trace.theta) - burn_in, SHORTEST_WINDOW * space.structure.patience
    length = since if whole else max(min(since, shortest), 2 * since // 3)
    if length < 2:
        return Window(state.theta, np.inf, np.inf, length)
    thetas, scores = trace.theta[-length:], trace.gradient[-length:]
    mean = scores.mean(0, keepdim=True)
    drift, *departures = _gains(torch.cat([mean, scores - mean]), state.curvature)
    heights = trace.log_likelihood
    return Window(
        theta=thetas.mean(0, keepdim=True),
        drift=drift / _flatness(thetas / space.steps, scores, state.curvature[0]),
        noise=sum(departures) / length**2,
        length=length,
        long_enough=length >= shortest,
        fallen=bool(heights[-length:].mean() < heights[-since:].max() - likelihood_slack(n_subjects)),
        leniency=max(n_subjects / LARGE_COHORT, 1) ** 0.5,
    )


def _gains(scores: Tensor, curvature: Tensor) -> list[float]:
    return ((scores * solve(curvature, scores[None])[0]).sum(1) / 2).nan_to_num(np.inf).tolist()


def _flatness(positions: Tensor, scores: Tensor, curvature: Tensor) -> float:
    """Along a flat ridge H is overstated, and so is how near the top is.

    Between the window's halves, a move Δθ lowered the score by Δg. So the true curvature is Δθ·Δg / ΔθᵀHΔθ of H's.
    """
    half = len(positions) // 2
    move = positions[half:].mean(0) - positions[:half].mean(0)
    fall = scores[:half].mean(0) - scores[half:].mean(0)
    return float((move @ fall / (move @ curvature @ move)).nan_to_num(1).clamp(0.1, 1))
