"""Ends of a curve that are fitted."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.constraints import REAL, Constraint, around
from leaspy_lib.parts.parameter import Parameter, Values
from leaspy_lib.parts.part import Stage

# Where nobody gets near an end, the likelihood may rise for ever as it recedes. So the ends lie within WIDEST ranges of
# each other, and on the way there a logarithm of their distance trades against the curve's offset in a straight line.
WIDEST, NARROW = 2.0, 0.05


@dataclass(frozen=True, eq=False)
class Ends(Stage):
    """low + (high − low) f(η), in place of 0 and 1. They may come in either order, for an outcome that improves."""

    ranges: np.ndarray  # (2, K) of every outcome: 0 and 1, unless its values are on another scale
    outcomes: slice

    def parameters(self) -> list[Parameter]:
        widths, reach = np.diff(self.ranges.T), math.asinh(WIDEST / NARROW)
        units = tuple(map(tuple, (NARROW * widths).tolist()))

        def unit(like: Tensor) -> Tensor:
            return constant(units, like.dtype, like.device)

        either_way = Constraint(
            "finite",
            lambda free: free.sinh() * unit(free),
            lambda span: (span / unit(span)).asinh(),
            bounds=(-reach, reach),
        )
        low = around(tuple(self.ranges.mean(0).tolist()), REAL, 6)
        return [
            Parameter(
                "low_end",
                "low",
                low,
                self.ranges[0, self.outcomes, None],
                step=0.3 * widths[self.outcomes],
                absent="inside",
            ),
            Parameter("span", "high − low", either_way, widths[self.outcomes], absent="inside"),
        ]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return torch.addcmul(values["low_end"], values["span"], signal)

    def reported(self) -> list[Parameter]:
        return [
            Parameter("low_end", "Value long before the reference age"),
            Parameter("high_end", "Value long after the reference age"),
        ]

    def report(self, values: Values) -> Values:
        return {"high_end": values["low_end"] + values["span"]}

    def adopt(self, values: Values) -> Values:
        return {"span": values["high_end"] - values["low_end"]}
