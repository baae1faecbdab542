"""Baseline hazards on age, or on the time since entry."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constraints import POSITIVE, limited
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Part
from leaspy_lib.parts.splines import bends, weighted_sum


@dataclass(frozen=True)
class Baseline(Part, ABC):
    """ln h0(x), less its value at the middle of the events."""

    causes: Axis
    on_age: bool
    knots: tuple[float, ...]  # they span the events

    @property
    def middle(self) -> float:
        return (self.knots[0] + self.knots[-1]) / 2

    def origin(self, when: When) -> Tensor:
        """Where x is 0, as an age less the anchor."""
        return -when.subjects.anchor.to(when.elapsed.dtype) if self.on_age else when.subjects.entry

    @abstractmethod
    def log_hazard(self, values: Values, x: Tensor) -> Tensor: ...


class WeibullBaseline(Baseline):
    """h0 ∝ x^(ρ − 1)."""

    def parameters(self) -> list[Parameter]:
        return [Parameter("rho", "Weibull shape of the event", limited(math.log(200), POSITIVE), 1.0, rows=self.causes)]

    def log_hazard(self, values: Values, x: Tensor) -> Tensor:
        return (values["rho"] - 1) * (x / self.middle).clamp_min(1e-6).log()


class SplineBaseline(Baseline):
    """ln h0 is a natural cubic spline."""

    def parameters(self) -> list[Parameter]:
        inner, span = Axis.of("knot", (f"{knot:g}" for knot in self.knots[1:-1])), self.knots[-1] - self.knots[0]
        return [
            Parameter("baseline_slope", "Change of the log hazard per unit of time", rows=self.causes, step=2 / span),
            Parameter(
                "baseline_bend",
                "Departure from that line, at this time",
                rows=self.causes,
                columns=inner,
                absent="inside",
            ),
        ]

    def log_hazard(self, values: Values, x: Tensor) -> Tensor:
        line = values["baseline_slope"] * (x - self.middle)
        return weighted_sum(values["baseline_bend"], bends(x, self.knots), line) if len(self.knots) > 2 else line
