"""The stopping rule: the average of the latest iterations, and how far from the maximum it may be."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from leaspy_lib.estimation.newton import gain_of, newton_move, solve
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import State, Trace, likelihood_slack, restrained

SHORTEST_WINDOW = 5
NOISE_TOLERANCE, NOISE_PER_PARAMETER = 0.05, 0.002  # in log-likelihood
RIDGE_WINDOW, RIDGE_RISE, FAIR_TRIAL = 12, 0.008, 24
RIDGE_DRIFT = 3.0  # beyond it, a rise near 0 is only a wandering run that happens to turn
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
    rise: float = np.inf  # of the log-likelihood, per iteration; infinite until the window is long enough to tell

    @property
    def noise_allowed(self) -> float:
        return max(NOISE_TOLERANCE, NOISE_PER_PARAMETER * self.theta.shape[1])

    @property
    def moving(self) -> bool:
        return not self.drift < self.noise + self.leniency * self.noise_allowed / 5

    @property
    def on_ridge(self) -> bool:
        """Whether some parameters go on moving while the likelihood has stopped rising."""
        return self.moving and abs(self.rise) < RIDGE_RISE and self.drift < RIDGE_DRIFT

    def is_hopeless(self, iterations_left: int) -> bool:
        """Whether the noise would be far above its limit even if all the iterations that are left were averaged too."""
        longest = self.length + iterations_left
        return self.length >= FAIR_TRIAL and self.noise * self.length / longest > 2 * self.noise_allowed

    @property
    def converged(self) -> bool:
        steady = not self.moving or self.on_ridge
        return self.long_enough and not self.fallen and steady and self.noise < self.noise_allowed


def latest_window(
    space: Space, state: State, trace: Trace, burn_in: int | None, whole: bool, n_subjects: int
) -> Window:
    """The `whole` run after the burn-in, or else its later two thirds.

    With the curvature H, a score g promises the gain gᵀH⁻¹g / 2. The drift is that of the window's mean score. The
    noise is the mean of that of each score's departure from it, over the window's length. The rise is the mean
    score times the move between the window's halves.
    """
    since, shortest = 0 if burn_in is None else len(trace.theta) - burn_in, SHORTEST_WINDOW * space.structure.patience
    length = since if whole else max(min(since, shortest), 2 * since // 3)
    if length < 2:
        return Window(state.theta, np.inf, np.inf, length)
    thetas, scores = trace.theta[-length:], trace.gradient[-length:]
    theta, mean = thetas.mean(0, keepdim=True), scores.mean(0, keepdim=True)
    move, held = newton_move(space, theta, restrained(state.curvature, state.restraints), mean)
    drift = float(gain_of(move, state.curvature, mean).nan_to_num(np.inf))
    departures = ((scores - mean) * solve(held, (scores - mean)[None])[0]).sum() / 2
    heights, half = trace.log_likelihood, length // 2
    travel, fall = (each[half:].mean(0) - each[:half].mean(0) for each in (thetas / space.steps, -scores))
    rise = float(travel @ mean[0]) / (length / 2)
    return Window(
        theta=theta,
        drift=drift / _flatness(travel, fall, state.curvature[0]),
        noise=float(departures.nan_to_num(np.inf)) / length**2,
        length=length,
        long_enough=length >= shortest,
        fallen=bool(heights[-length:].mean() < heights[-since:].max() - likelihood_slack(n_subjects)),
        leniency=max(n_subjects / LARGE_COHORT, 1) ** 0.5,
        rise=rise if length >= RIDGE_WINDOW * space.structure.patience else np.inf,
    )


def _flatness(move: Tensor, fall: Tensor, curvature: Tensor) -> float:
    """Along a flat ridge H is overstated, and so is how near the top is.

    Between the window's halves, a move Δθ lowered the score by Δg. So the true curvature is Δθ·Δg / ΔθᵀHΔθ of H's.
    """
    return float((move @ fall / (move @ curvature @ move)).nan_to_num(1).clamp(0.1, 1))
