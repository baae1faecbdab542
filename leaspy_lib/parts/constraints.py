"""The ranges that parameters live in, each as a map from free numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

Map = Callable[[Tensor], Tensor]
LIMIT_MARGIN = 0.01  # a start keeps this share away from a limit, where its gradient would vanish


def same(values: Tensor) -> Tensor:
    return values


@dataclass(frozen=True)
class Constraint:
    """`value` maps free numbers (R, rows, columns) onto the range, and `free` is its inverse."""

    words: str
    value: Map = same
    free: Map = same
    entrywise: "Constraint | None" = None  # the `scale`, if the map ties entries together or has a limit
    eased: Map = same  # moves a start off a limit

    @property
    def scale(self) -> "Constraint":
        """A map of single entries, on whose free side an estimate is nearly normal. Intervals are symmetric there."""
        return self.entrywise or self


def above(bound: float) -> Constraint:
    return Constraint(
        f"finite and above {bound:g}", lambda free: free.exp() + bound, lambda value: (value - bound).log()
    )


def clamped(limit: float) -> Constraint:
    return Constraint("finite", lambda free: free.clamp(-limit, limit), entrywise=REAL)


def limited(limit: float, inner: Constraint) -> Constraint:
    """`inner`, with each row's free numbers squeezed into a ball of radius `limit`. Rotating them changes nothing."""

    def share(free: Tensor) -> Tensor:
        return (free.square().sum(-1, keepdim=True) + 1e-30).sqrt() / limit

    def squeezed(free: Tensor) -> Tensor:
        return inner.value(free * (share(free).tanh() / share(free)))

    def released(value: Tensor) -> Tensor:
        free = inner.free(value)
        return free * (share(free).clamp_max(1 - 1e-12).atanh() / share(free))

    def eased(value: Tensor) -> Tensor:
        free = inner.free(value)
        return inner.value(free / (share(free) / (1 - LIMIT_MARGIN)).clamp_min(1))

    return Constraint(inner.words, squeezed, released, inner, eased)


REAL = Constraint("finite")
POSITIVE = Constraint("finite and positive", torch.exp, torch.log)
CORRELATION = Constraint(
    "between −1 and 1",
    lambda free: free.atan().mul(2 / math.pi),  # it nears ±1 slowly enough never to round to them
    lambda value: value.mul(math.pi / 2).tan().where(value.abs() <= 1, torch.nan),
    Constraint("between −1 and 1", torch.tanh, torch.atanh),
    lambda value: value.clamp(LIMIT_MARGIN - 1, 1 - LIMIT_MARGIN),
)
INCREASING = Constraint(
    "positive and increasing",
    lambda free: free.exp().cumsum(-1),
    lambda value: pad(value, (1, 0)).diff().log(),
    POSITIVE,
)
SHARES = Constraint(  # of the rows, whose first one is the reference
    "finite and positive",
    lambda free: free.softmax(-2),
    lambda value: value.log() - value[..., :1, :].log(),
    Constraint("between 0 and 1", torch.sigmoid, torch.logit),
)
