"""A treatment: it changes the speed of the subject's clock from its start, and may shift the outcomes too."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constraints import POSITIVE
from leaspy_lib.parts.parameter import Design, Parameter, Values
from leaspy_lib.parts.part import Stage


@dataclass(frozen=True, eq=False)
class Treatment(Stage):
    """From its start the clock runs at θ = Π θ_a^x_a, for the indicators x of the arms. A `symptomatic` one adds δ·x.

    θ is the same for all outcomes and events if it is `pooled`.
    """

    design: Design
    pooled: bool
    symptomatic: bool

    def parameters(self) -> list[Parameter]:
        arms = {"columns": self.design.axis, "free": self.design.on("treatment"), "absent": "inside"}
        speed = Parameter("treated_speed", "Factor on speed under treatment", POSITIVE, shared=self.pooled, **arms)  # type: ignore[arg-type]
        shift = Parameter("treated_shift", "Shift of the outcome under treatment", in_outcome_units=True, **arms)  # type: ignore[arg-type]
        return [speed, shift] if self.symptomatic else [speed]

    def timed(self, values: Values, when: When) -> When:
        speeds = values["treated_speed"]
        return when.slowed((speeds.log() * when.subjects.covariates.to(speeds.dtype)).sum(2, keepdim=True).exp())

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        if not self.symptomatic:
            return signal
        shift = (values["treated_shift"] * when.subjects.covariates.to(z.dtype)).sum(2, keepdim=True)
        return torch.addcmul(signal, shift, (when.treated_for > 0).to(z.dtype))
