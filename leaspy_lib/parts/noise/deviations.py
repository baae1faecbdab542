"""How a subject departs from the trajectory: a personal level, a personal slope, and a serial process.

d_k(t) = level_k + slope_k x(t) + serial_k(t) is Gaussian with mean 0. Level and slope are correlated, and the serial
process has the covariance ω² exp(−|t − t′| / range). Outcomes' deviations are independent.
"""

import math
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constraints import CORRELATION, POSITIVE, SPREAD, around
from leaspy_lib.parts.parameter import Parameter, Values
from leaspy_lib.parts.part import Part, Stage

KINDS = LEVEL, SLOPE, SERIAL = "level", "slope", "serial"
LONGEST_MEMORY = math.log(100)  # in follow-ups. Beyond that, or its inverse, the process is a level, or noise


@dataclass(frozen=True)
class Deviations(Part):
    """Integrated out by the filter in `kalman.py`."""

    kinds: tuple[str, ...]  # in the order of KINDS
    follow_up: float  # a typical time since entry
    origin: float | None = None  # the age from which x counts; None for the subject's entry

    def parameters(self) -> list[Parameter]:
        """level = a z₁ and slope = b z₁ + c z₂, for standard normals z. Users see the slope's spread and the
        correlation."""
        per_time = 1 / self.follow_up
        memory = around((math.log(self.follow_up),), POSITIVE, LONGEST_MEMORY)
        return self._needed(
            {
                (LEVEL,): _spread("level_std", "Spread of personal levels", 0.4, 1.0),
                (LEVEL, SLOPE): Parameter(
                    "slope_on_level",
                    "b",
                    step=0.3 * per_time,
                    in_outcome_units=True,
                    absent="inside",
                    adds_to="slope_apart",
                ),
                (SLOPE,): _spread("slope_apart", "c", 0.2, per_time),
                (SERIAL,): _spread("serial_std", "Spread of the serial process", 0.3, 1.0),
                (SERIAL, SERIAL): Parameter(
                    "serial_range", "Time over which the serial correlation falls to 1 / e", memory, absent="open"
                ),
            }
        )

    def reported(self) -> list[Parameter]:
        seen = {
            "slope_apart": Parameter("slope_std", "Spread of personal slopes", POSITIVE),
            "slope_on_level": Parameter(
                "correlation", "Correlation of personal level and slope", CORRELATION, absent="inside"
            ),
        }
        return [seen.get(each.name, each) for each in self.parameters()]

    def report(self, values: Values) -> Values:
        if SLOPE not in self.kinds:
            return {}
        along = values.get("slope_on_level", torch.zeros(()))
        std = along.hypot(values["slope_apart"])
        return {"slope_std": std, "correlation": along / std}

    def adopt(self, values: Values) -> Values:
        if SLOPE not in self.kinds:
            return {}
        std, correlation = values["slope_std"], values.get("correlation", torch.zeros(()))
        return {
            "slope_on_level": std * correlation,
            "slope_apart": std * (1 - correlation.square()).clamp_min(1e-16).sqrt(),
        }

    def root(self, values: Values) -> dict[str, dict[str, Tensor]]:
        """For each kind of deviation, its weights on each kind's standard normal."""
        names = {
            (LEVEL, LEVEL): "level_std",
            (SLOPE, LEVEL): "slope_on_level",
            (SLOPE, SLOPE): "slope_apart",
            (SERIAL, SERIAL): "serial_std",
        }
        return {
            kind: {unit: values[names[kind, unit]] for unit in self.kinds if (kind, unit) in names}
            for kind in self.kinds
        }

    def _needed(self, needs: dict[tuple[str, ...], Parameter]) -> list[Parameter]:
        return [parameter for kinds, parameter in needs.items() if set(kinds) <= set(self.kinds)]

    def lever(self, when: When) -> Tensor:
        """x, which the personal slope multiplies."""
        if self.origin is None:
            return when.since_entry
        return when.elapsed + (when.subjects.anchor - self.origin).to(when.elapsed.dtype)

    def line(self, values: Values, standard: Tensor) -> Values:
        """The personal level and slope, as far as there are any, from standard normals (R, kinds, K, 1, M, N)."""
        units = dict(zip(self.kinds, standard.unbind(1), strict=False))
        weighted = {
            kind: [weight * units[unit] for unit, weight in row.items()]
            for kind, row in self.root(values).items()
            if kind != SERIAL
        }
        return {kind: reduce(torch.add, terms) for kind, terms in weighted.items()}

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

    def reported(self) -> list[Parameter]:
        return self.deviations.reported()

    def report(self, values: Values) -> Values:
        return self.deviations.report(values)

    def adopt(self, values: Values) -> Values:
        return self.deviations.adopt(values)

    def line(self, values: Values, z: Tensor) -> Values:
        return self.deviations.line(values, z[:, self.rows].unflatten(1, (len(self.deviations.kinds), -1, 1)))

    def standard(self, values: Values, line: Values) -> Tensor:
        """The inverse of `line`."""
        units: Values = {}
        for kind, row in self.deviations.root(values).items():
            units[kind] = (line[kind] - sum(row[other] * unit for other, unit in units.items())) / row[kind]
        return torch.cat(list(units.values()), 1)[:, :, 0]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return self.deviations.added(signal, self.line(values, z), when)


def _spread(name: str, meaning: str, start: float, unit: float) -> Parameter:
    return Parameter(name, meaning, SPREAD, start * unit, step=unit**2 / 4, in_outcome_units=True, absent="boundary")
