"""Covariates that act on an outcome directly."""

from dataclasses import dataclass

from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.parameter import Design, Parameter, Shown, Values
from leaspy_lib.parts.part import Stage
from leaspy_lib.parts.splines import weighted_sum


@dataclass(frozen=True, eq=False)
class Shifts(Stage):
    """β·x + (β′·x) e + β″·x(t), for the time e since entry, a subject's covariates x, and those x(t) of the visit."""

    design: Design
    visit_design: Design
    follow_up: float  # a typical time since entry

    def parameters(self) -> list[Parameter]:
        level, slope = "Shift of the outcome, per unit of the covariate", "Added slope, per unit of the covariate"
        return [
            *self.design.slopes("level", level, in_outcome_units=True, shown=Shown("level_shift")),
            *self.design.slopes("slope", slope, 1 / self.follow_up, in_outcome_units=True, shown=Shown("slope_shift")),
            *self.visit_design.slopes(
                "visit", f"{level} at the visit", in_outcome_units=True, shown=Shown("visit_shift")
            ),
        ]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        x = when.subjects.covariates.to(z.dtype)
        if "level_effects" in values:
            signal = signal + (values["level_effects"] * x).sum(2, keepdim=True)
        if "slope_effects" in values:
            signal = signal + (values["slope_effects"] * x).sum(2, keepdim=True) * (when.clock - when.subjects.entry)
        if "visit_effects" in values and when.covariates is not None:
            signal = weighted_sum(values["visit_effects"], when.covariates, signal)
        return signal
