"""An outcome's units and direction."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from leaspy_lib.errors import InputError


@dataclass(frozen=True)
class Outcome:
    """Maps an outcome's own units to the model's scale, where `best` is 0 and `worst` is 1.

    The map is linear in the value, or in its logarithm with `log`. Measurements must lie between the two ends.
    `Outcome()` is already on the model's scale, and has no limits. With `censored`, a model takes a value at
    either end to mean "this, or beyond".
    """

    best: float | None = None
    worst: float | None = None
    log: bool = False
    censored: bool = True

    def __post_init__(self) -> None:
        for flag in ("log", "censored"):
            if not isinstance(getattr(self, flag), bool | np.bool_):
                raise InputError(f"An outcome's {flag} must be true or false.")
            object.__setattr__(self, flag, bool(getattr(self, flag)))
        if self.best is None and self.worst is None and not self.log:
            return
        for end in ("best", "worst"):
            value = getattr(self, end)
            if not isinstance(value, Real) or not abs(float(value)) < 1e300:
                raise InputError("An outcome needs finite numbers for best and worst, as in Outcome(best=30, worst=0).")
            object.__setattr__(self, end, float(value))
        if self.log and self.limits[0] <= 0:
            raise InputError("On a log scale, an outcome's best and worst must both be above zero.")
        if not self._ends[0] - self._ends[1]:
            raise InputError("An outcome's best and worst must differ, as in Outcome(best=30, worst=0).")

    @property
    def declared(self) -> bool:
        return self.best is not None

    @property
    def definition(self) -> dict[str, float | bool | None]:
        """What fixes the scale. Results on two outcomes with the same definition can be compared."""
        return {"best": self.best, "worst": self.worst, "log": self.log}

    @property
    def falls(self) -> bool:
        """Whether low values are the bad ones."""
        return self._ends[0] > self._ends[1]

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value that a measurement can have."""
        if self.best is None or self.worst is None:
            return -math.inf, math.inf
        return min(self.best, self.worst), max(self.best, self.worst)

    @property
    def _ends(self) -> tuple[float, float]:
        if self.best is None or self.worst is None:
            return 0.0, 1.0
        return (math.log(self.best), math.log(self.worst)) if self.log else (self.best, self.worst)

    def scale(self, values: ArrayLike) -> np.ndarray:
        """From own units to the model's scale."""
        best, worst = self._ends
        own = np.asarray(values, dtype=float)
        return ((np.log(own) if self.log else own) - best) / (worst - best) + 0.0  # adding zero clears −0

    def unscale(self, values: ArrayLike) -> np.ndarray:
        """From the model's scale to own units. Values in [0, 1] land within the limits, whatever the rounding."""
        best, worst = self._ends
        scaled = np.asarray(values, dtype=float)
        linear = best + scaled * (worst - best)
        own = np.exp(linear) if self.log else linear
        return np.where((scaled >= 0) & (scaled <= 1), np.clip(own, *self.limits), own)

    def excludes(self, values: np.ndarray) -> np.ndarray:
        """Which values lie beyond the limits by more than the rounding of a single-precision file."""
        low, high = self.limits
        return (values < low - 1e-7 * abs(low)) | (values > high + 1e-7 * abs(high))
