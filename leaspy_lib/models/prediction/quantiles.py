"""Quantiles of weighted draws, without chance."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

POINTS = 610
STRIDES = (1, 377, 263)  # of an even lattice: Fibonacci numbers for two coordinates, and the best third beside them


def lattice(like: Tensor) -> Tensor:
    """(3, POINTS) uniform numbers, of which the first increase."""
    steps = torch.arange(POINTS, device=like.device, dtype=like.dtype)
    return torch.stack([(steps * stride % POINTS + 0.5) / POINTS for stride in STRIDES])


def evenly(draws: Tensor, weights: Tensor) -> Tensor:
    """The positions of POINTS increasing values of equal weight, among draws (K, V, M) with weights (V, M)."""
    order = draws.argsort(-1) if draws.is_cuda else torch.from_numpy(draws.numpy().argsort(-1))
    reached = weights.expand_as(draws).gather(2, order).cumsum_(2).mul_(POINTS).add_(0.5).long()
    passed = order.new_zeros(*draws.shape[:2], POINTS + 1).scatter_add_(2, reached, order.new_ones(()).expand_as(order))
    return order.gather(2, passed[..., :-1].cumsum(2))


def sort(values: Tensor) -> Tensor:
    """On a CPU, NumPy sorts several times faster than PyTorch."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def at(increasing: Tensor, probabilities: Sequence[float], between: bool = False) -> Tensor:
    """Of values of equal weight along the last axis: the nearest, or `between` two where they have no other error."""
    count = increasing.shape[-1]
    places = (np.array(probabilities, dtype=float) * count - 0.5).clip(0, count - 1)
    if not between:
        return increasing[..., (places + 0.5).astype(int).clip(max=count - 1).tolist()]
    below, above = (increasing[..., each.astype(int).tolist()] for each in (np.floor(places), np.ceil(places)))
    return below.lerp(above, increasing.new_tensor(places % 1))


def of_weighted(draws: Tensor, weights: Tensor, probabilities: Sequence[float]) -> Tensor:
    """(K, V, P), from draws (K, V, M)."""
    return at(draws.gather(2, evenly(draws, weights)), probabilities)


def of_crossings(ages: np.ndarray, chances: np.ndarray, now: int, probabilities: Sequence[float]) -> np.ndarray:
    """Quantiles (N, P) of the age of a crossing, from the chance of being past the value at each of `ages` (N, G).

    It is the crossing nearest to the column `now`, since far from the visits a trend or a personal slope may turn the
    trajectory back. A quantile outside the ages is infinite.
    """
    past, future = np.minimum.accumulate(chances[:, now::-1], 1), np.maximum.accumulate(chances[:, now:], 1)
    chances = np.hstack([past[:, :0:-1], future])
    columns = []
    for probability in probabilities:
        after = (chances < probability).sum(1, keepdims=True)
        pair = after.clip(1, ages.shape[1] - 1) + np.array([-1, 0])
        (early, late), (low, high) = (np.take_along_axis(each, pair, 1).T for each in (ages, chances))
        inside = early + (late - early) * (probability - low) / (high - low).clip(min=1e-300)
        columns.append(np.select([after[:, 0] == 0, after[:, 0] == ages.shape[1]], [-np.inf, np.inf], inside))
    return np.column_stack(columns)
