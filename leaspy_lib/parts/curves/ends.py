"""Ends of a curve that are fitted."""

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constraints import REAL, Constraint
from leaspy_lib.parts.parameter import Parameter, Values
from leaspy_lib.parts.part import Stage

FROM_ONE = Constraint("finite", lambda free: free + 1, lambda value: value - 1, REAL)


class Ends(Stage):
    """low + (high − low) f(η), in place of 0 and 1. They may come in either order, for an outcome that improves."""

    def parameters(self) -> list[Parameter]:
        return [
            Parameter("low_end", "Value long before the reference age", in_outcome_units=True, absent="inside"),
            Parameter(
                "high_end", "Value long after the reference age", FROM_ONE, in_outcome_units=True, absent="inside"
            ),
        ]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return torch.addcmul(values["low_end"], values["high_end"] - values["low_end"], signal)
