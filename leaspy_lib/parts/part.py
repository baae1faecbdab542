"""A piece of a model, which owns its parameters."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.parameter import Parameter, Values


class Glance(NamedTuple):
    """What can be read off a cohort before any fit."""

    cohort: ScaledCohort
    onsets: np.ndarray  # (N,) a rough τ
    noise: np.ndarray  # (K,) the rough size of the noise


class Part:
    """Only `parameters` is usually needed. The other methods take the model's values, and return what they change."""

    def parameters(self) -> list[Parameter]:
        return []

    def guess(self, values: Values, glance: Glance) -> Values:
        """Better starts than the declared ones."""
        return {}

    def constrained(self, values: Values) -> Values:
        """What a constraint that involves several parameters makes of them."""
        return {}

    def idle(self, values: Values) -> list[tuple[str, Tensor]]:
        """Moves (R, count, rows, columns) of a parameter's free numbers that change no likelihood."""
        return []

    def recentred(self, values: Values, xi: Tensor, sources: Tensor) -> Values:
        """What keeps the model the same when `xi` (R, 1, 1) and `sources` (R, 1, S) are taken off all effects."""
        return {}

    def reported(self) -> list[Parameter]:
        """What users see, if that is not what is estimated. `report` and `adopt` then convert."""
        return self.parameters()

    def report(self, values: Values) -> Values:
        return {}

    def adopt(self, values: Values) -> Values:
        """From the reported values, and what the parts before this one have adopted."""
        return {}

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters()]

    def own(self, values: Values) -> Values:
        return {name: values[name] for name in self.names}


class Stage(Part, ABC):
    """A step on the way from a subject's effects to the expected value of an outcome."""

    @abstractmethod
    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        """The cells' signal after this step. The first step gets zero."""
