"""The ranges that parameters live in, each as a map from free numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.constants import constant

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
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of the free numbers, in steps. A fit may end on one
    power: int = 0  # of a value's unit, in the unit of the free numbers

    @property
    def scale(self) -> "Constraint":
        """A map of single entries, on whose free side an estimate is nearly normal. Intervals are symmetric there."""
        return self.entrywise or self


def above(bound: float) -> Constraint:
    return Constraint(
        f"finite and above {bound:g}", lambda free: free.exp() + bound, lambda value: (value - bound).log()
    )


def clamped(limit: float) -> Constraint:
    return Constraint("finite", lambda free: free.clamp(-limit, limit), entrywise=REAL, power=1)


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


def around(centres: tuple[float, ...], inner: Constraint, reach: float) -> Constraint:
    """`inner`, with each row's free numbers counted from a centre, and within `reach` steps of it."""

    def centre(like: Tensor) -> Tensor:
        return constant(centres, like.dtype, like.device)[:, None]

    return Constraint(
        inner.words,
        lambda free: inner.value(free + centre(free)),
        lambda value: inner.free(value) - centre(value),
        inner,
        bounds=(-reach, reach),
    )


REAL = Constraint("finite", power=1)
POSITIVE = Constraint("finite and positive", torch.exp, torch.log)
# A spread that is estimated as a variance. Covariances are linear in that, so ridges are straight, and 0 is in reach.
SPREAD = Constraint(
    "finite and positive",
    torch.sqrt,
    lambda value: value * value.abs().where(value > 0, torch.nan),
    POSITIVE,
    bounds=(1e-6, math.inf),
    power=2,
)
CORRELATION = Constraint("between −1 and 1", torch.tanh, lambda value: (value * (1 - 1e-15)).atanh())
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
