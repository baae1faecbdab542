"""How a subject departs from the trajectory: a personal level, a personal slope, and a serial process.

d_k(t) = level_k + slope_k x(t) + serial_k(t) is Gaussian with mean 0. Level and slope are correlated, and the serial
process has the covariance ω² exp(−|t − t′| / range). Outcomes' deviations are independent.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constraints import CORRELATION, POSITIVE
from leaspy_lib.parts.parameter import Parameter, Values
from leaspy_lib.parts.part import Part, Stage

KINDS = LEVEL, SLOPE, SERIAL = "level", "slope", "serial"


@dataclass(frozen=True)
class Deviations(Part):
    """Integrated out by the filter in `kalman.py`."""

    kinds: tuple[str, ...]  # in the order of KINDS
    follow_up: float  # a typical time since entry
    origin: float | None = None  # the age from which x counts; None for the subject's entry

    def parameters(self) -> list[Parameter]:
        def spread(kind: str, meaning: str, start: float) -> Parameter:
            return Parameter(f"{kind}_std", meaning, POSITIVE, start, in_outcome_units=True, absent="boundary")

        correlation = "Correlation of personal level and slope"
        memory = "Time over which the serial correlation falls to 1 / e"
        needs = {
            (LEVEL,): spread(LEVEL, "Spread of personal levels", 0.4),
            (SLOPE,): spread(SLOPE, "Spread of personal slopes", 0.2 / self.follow_up),
            (LEVEL, SLOPE): Parameter("correlation", correlation, CORRELATION, absent="inside"),
            (SERIAL,): spread(SERIAL, "Spread of the serial process", 0.3),
            (SERIAL, SERIAL): Parameter("serial_range", memory, POSITIVE, self.follow_up, absent="open"),
        }
        return [parameter for kinds, parameter in needs.items() if set(kinds) <= set(self.kinds)]

    def lever(self, when: When) -> Tensor:
        """x, which the personal slope multiplies."""
        if self.origin is None:
            return when.since_entry
        return when.elapsed + (when.subjects.anchor - self.origin).to(when.elapsed.dtype)

    def line(self, values: Values, standard: Tensor) -> Values:
        """The personal level and slope, as far as there are any, from standard normals (R, kinds, K, 1, M, N)."""
        units = dict(zip(self.kinds, standard.unbind(1), strict=False))
        if LEVEL in units and SLOPE in units:
            correlation = values["correlation"]
            units[SLOPE] = (
                correlation * units[LEVEL] + (1 - correlation.square()).clamp_min(1e-12).sqrt() * units[SLOPE]
            )
        return {kind: values[f"{kind}_std"] * unit for kind, unit in units.items() if kind != SERIAL}

    def added(self, signal: Tensor, line: Values, when: When) -> Tensor:
        if LEVEL in line:
            signal = signal + line[LEVEL]
        return torch.addcmul(signal, line[SLOPE], self.lever(when)) if SLOPE in line else signal


@dataclass(frozen=True, eq=False)
class PersonalLine(Stage):
    """The same level and slope as effects that are sampled, where a hazard, clusters or levels keep them from being
    integrated out. Its rows of the effects are standard normal: each kind in turn, for every outcome."""

    deviations: Deviations
    rows: slice

    def parameters(self) -> list[Parameter]:
        return self.deviations.parameters()

    def line(self, values: Values, z: Tensor) -> Values:
        return self.deviations.line(values, z[:, self.rows].unflatten(1, (len(self.deviations.kinds), -1, 1)))

    def standard(self, values: Values, line: Values) -> Tensor:
        """The inverse of `line`."""
        units = {kind: line[kind] / values[f"{kind}_std"] for kind in self.deviations.kinds}
        if len(units) == 2:
            correlation = values["correlation"]
            units[SLOPE] = (units[SLOPE] - correlation * units[LEVEL]) * (1 - correlation.square()).clamp_min(
                1e-12
            ).rsqrt()
        return torch.cat(list(units.values()), 1)[:, :, 0]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return self.deviations.added(signal, self.line(values, z), when)
