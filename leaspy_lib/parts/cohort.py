"""A cohort as the engine takes it: plain arrays on the model's scale."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class ScaledCohort:
    """Subject i has the visits starts[i]:starts[i + 1]."""

    starts: np.ndarray  # (N + 1,)
    times: np.ndarray  # (V,)
    values: np.ndarray  # (V, K), NaN where missing
    beyond: np.ndarray | None  # (V, K): 1 if the true value is at least the given one, −1 if at most, else 0
    visit_covariates: np.ndarray  # (V, X′)
    covariates: np.ndarray  # (N, X)
    treated_from: np.ndarray  # (N,) +inf for never
    at_risk_from: np.ndarray  # (N,) −inf for "from τ on"
    free_until: np.ndarray  # (N,) the last age known to be event-free; `exit` unless the event lies in an interval
    exit: np.ndarray  # (N,) the age of the event or of censoring
    cause: np.ndarray  # (N,) 0 for censored

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def anchors(self) -> np.ndarray:
        """Each subject's mean visit age."""
        return np.add.reduceat(self.times, self.starts[:-1]) / np.diff(self.starts)

    @property
    def first_times(self) -> np.ndarray:
        return self.times[self.starts[:-1]]

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self.starts[1:] - 1]

    def take(self, subjects: np.ndarray) -> "ScaledCohort":
        counts = np.diff(self.starts)[subjects]
        starts = np.r_[0, counts.cumsum()]
        visits = np.repeat(self.starts[subjects] - starts[:-1], counts) + np.arange(starts[-1])
        by_visit = ("times", "values", "beyond", "visit_covariates")
        arrays = {
            field.name: None if array is None else array[visits if field.name in by_visit else subjects]
            for field in fields(self)
            for array in [getattr(self, field.name)]
        }
        return ScaledCohort(**(arrays | {"starts": starts}))  # type: ignore[arg-type]
