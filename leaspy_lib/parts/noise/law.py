"""What a law of the measurements gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from leaspy_lib.data import Outcome
from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.part import Part

LAWS: dict[str, type["Noise"]] = {}
VISITS = 2  # the axis of the cells that sums run over
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
TYPICAL = list(zip(ndtr(_NODES).tolist(), (0.9 * _WEIGHTS / _WEIGHTS.sum()).tolist(), strict=True))  # quantile, weight


@dataclass(frozen=True)
class Noise(Part, ABC):
    """The law of a value, given the cell's signal. Its methods get the law's own parameters by keyword.

    log_density(value, signal): with its constant, since likelihoods are compared.
    quantile(uniform, signal): the sampler, as the inverse of the distribution function.
    """

    name: ClassVar[str]
    contains: ClassVar[tuple[str, ...]] = ()  # the laws that are special cases of it
    top: int = 0  # if values are levels: the highest, counted from 0. The signal is then the link, not the curve
    may_vanish: bool = False  # whether a serial process stands beside it, which could take its place

    log_density: ClassVar[Callable[..., Tensor]]
    quantile: ClassVar[Callable[..., Tensor]]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LAWS[cls.name] = cls

    @classmethod
    def declared(cls, outcome: Outcome, lowest: float, highest: float) -> Outcome:
        """The outcome as the law needs it declared, given the range of its values."""
        return outcome

    @classmethod
    def of(cls, name: str, outcome: Outcome) -> Self:
        return cls()

    def mean(self, signal: Tensor, values: Values) -> Tensor:
        """The trajectory."""
        return signal

    def threshold(self, value: float, values: Values) -> Tensor | float:
        """The signal at which the outcome is as likely as not to have reached `value`; NaN if there is none."""
        return value

    def observed_density(self, value: Tensor, signal: Tensor, cells: Cells, own: Values) -> Tensor:
        """The log density of every cell, and 0 for a missing one."""
        return self.log_density(value, signal, **own) * cells.observed

    def observed_rows(self, value: Tensor, signal: Tensor, cells: Cells, own: Values) -> list[Tensor]:
        return [row * cells.exact for row in self.rows(value, signal, own)]

    def rows(self, value: Tensor, signal: Tensor, own: Values) -> list[Tensor]:
        """As in `Terms`. The information is the mean square of the score, here over typical values and this one."""
        base = {name: first_draw(each) for name, each in own.items()}
        typical = [
            (self.quantile(signal.new_full((), uniform), first_draw(signal), **base), weight)
            for uniform, weight in TYPICAL
        ]
        shift = value - first_draw(value)  # under a transform, the values themselves move with the parameters
        return [
            self.log_density(each + shift, signal, **own) * weight**0.5
            for each, weight in [*typical, (first_draw(value), 0.1)]
        ]


class Information(NamedTuple):
    """The Gauss–Newton view of a panel at one draw."""

    by_link: Tensor  # per cell: the derivative of the log density in η
    weight: Tensor  # per cell: its curvature in η
    cross: Tensor | None  # (R, K, J, Q, n) between η and the law's Q columns, or None for a scale
    own: Tensor  # (R, K, Q, Q); half the Fisher information for a scale, as Gauss–Newton gives for every variance


class Tuned(ABC):
    """A law with hand-written derivatives, for measurements around a plain curve. Its methods may overwrite `link`."""

    takes_censored: ClassVar[bool] = False

    @abstractmethod
    def evaluate(self, curve: Curve, link: Tensor, cells: Cells, values: Values, derivatives: bool) -> list[Tensor]:
        """The log density summed over visits; if asked, its derivatives in η per cell, and in each own parameter."""

    @abstractmethod
    def information(self, curve: Curve, link: Tensor, cells: Cells, values: Values) -> Information: ...


def first_draw(cells: Tensor) -> Tensor:
    return cells[..., :1, :] if cells.ndim else cells


def on_visits(cells: Tensor) -> Tensor:
    """Summed over visits, in the shape of a parameter's derivative."""
    return torch.sum(cells, VISITS, keepdim=True)
