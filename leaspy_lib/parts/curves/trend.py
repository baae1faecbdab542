"""Mean changes over time that need no curve."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Glance, Stage
from leaspy_lib.parts.splines import bends, weighted_sum


class Intercept(Stage):
    """The level of an outcome that follows no curve."""

    def parameters(self) -> list[Parameter]:
        return [Parameter("intercept", "Mean value where the trends start", in_outcome_units=True)]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return signal + values["intercept"]

    def guess(self, values: Values, glance: Glance) -> Values:
        return {
            "intercept": torch.from_numpy(glance.cohort.values)
            .nanmean(0)
            .expand(len(values["intercept"]), -1)[..., None]
        }


@dataclass(frozen=True)
class Trend(Stage):
    """slope × x + Σ_b bend_b B_b(x), where x is the time `since_entry`, or else the age less `origin`.

    Without inner knots it is a line. A bend is the distance from that line at its knot.
    """

    since_entry: bool
    knots: tuple[float, ...]
    origin: float = 0.0

    @property
    def prefix(self) -> str:
        return "entry" if self.since_entry else "time"

    def parameters(self) -> list[Parameter]:
        words, span = "time since entry" if self.since_entry else "time", self.knots[-1] - self.knots[0]
        inner = Axis.of("knot", (f"{knot:g}" for knot in self.knots[1:-1]))
        common = {"in_outcome_units": True, "absent": "inside"}
        slope = Parameter(f"{self.prefix}_slope", f"Mean change per unit of {words}", step=2 / span, **common)  # type: ignore[arg-type]
        bend = Parameter(f"{self.prefix}_bend", f"Departure from that line, at this {words}", columns=inner, **common)  # type: ignore[arg-type]
        return [slope, bend] if inner.size else [slope]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        shift = -when.subjects.entry if self.since_entry else (when.subjects.anchor - self.origin).to(z.dtype)
        x = when.clock + shift
        trend = values[f"{self.prefix}_slope"] * x
        if len(self.knots) > 2:
            knots = tuple(knot - self.origin for knot in self.knots)
            trend = weighted_sum(values[f"{self.prefix}_bend"], bends(x, knots), trend)
        return signal + trend
