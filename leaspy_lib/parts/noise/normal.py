"""The standard normal law, exact or censored."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
FAR_TAIL = 8.0  # beyond it, the log of the tail goes on as a parabola: float32 cannot hold the square of the tail


class Innovation(NamedTuple):
    """What a value says of its expectation μ: the log density, its slope in μ, and minus its curvature in μ."""

    log_density: Tensor
    pull: Tensor
    precision: Tensor


def upper_tail(x: Tensor) -> Innovation:
    """Of knowing that E ≥ x. The pull is the mean of E given that, and the precision is 1 less its variance."""
    near = x.clamp_max(FAR_TAIL)
    tail = (near * 0.5**0.5).erfc()
    mean = (near.square() * -0.5).exp() / tail * (2 / math.pi) ** 0.5
    excess = x - near
    log_tail = tail.log() - math.log(2) - excess * torch.add(mean, excess, alpha=0.5)
    return Innovation(log_tail, mean + excess, (mean * (mean - near)).clamp(0, 1))


def innovation(gap: Tensor, variance: Tensor, beyond: Tensor | None) -> Innovation:
    """Of a normal value that lies `gap` above its expectation, or is only known to lie `beyond` that."""
    precision = variance.reciprocal()
    pull = gap * precision
    exact = Innovation(torch.addcmul(precision.log() / 2 - HALF_LOG_2PI, gap, pull, value=-0.5), pull, precision)
    if beyond is None:
        return exact
    scale = beyond * variance.rsqrt()
    tail, is_exact = upper_tail(gap * scale), beyond == 0
    censored = tail.log_density, tail.pull * scale, tail.precision * precision
    return Innovation(*(one.where(is_exact, other) for one, other in zip(exact, censored, strict=True)))
