"""The subject's clock. Fitting, prediction, events and simulation all tell the time by it.

A subject's latent time is r(t) = e^ξ (t − τ). Times are counted from the subject's anchor, the mean visit age, and the
stage u = r(anchor) stands in for τ: visits pin it down whatever ξ is, so its posterior is nearly normal.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

XI, STAGE = 0, 1  # the first rows of the effects z, in a model that has a curve
TAU = STAGE  # the same row of individual parameters


class Subjects(NamedTuple):
    """What holds for a subject at all times, each (…, 1, N)."""

    anchor: Tensor  # always float64
    entry: Tensor  # the first visit, less the anchor
    treated_from: Tensor  # less the anchor
    covariates: Tensor  # (X, 1, N), always float64

    def map(self, change: Callable[[Tensor], Tensor]) -> "Subjects":
        return Subjects(*map(change, self))


class When(NamedTuple):
    """Times at which subjects are looked at."""

    subjects: Subjects
    elapsed: Tensor  # (J, 1, N) age less the anchor
    covariates: Tensor | None = None  # (X′, J, 1, N) those that change between visits
    latest: Tensor | None = None  # (K, J, 1, N) each outcome's last measurement, NaN if there is none; for hazards
    pace: Tensor | None = None  # θ: how fast the clock runs once treatment has started

    @property
    def since_entry(self) -> Tensor:
        return self.elapsed - self.subjects.entry

    @property
    def treated_for(self) -> Tensor:
        return (self.elapsed - self.subjects.treated_from).clamp_min(0)

    @property
    def clock(self) -> Tensor:
        """The time that the disease has seen, less the anchor: t₁ + θ (t − t₁) after the start t₁ of treatment."""
        return self.elapsed if self.pace is None else torch.addcmul(self.elapsed, self.pace - 1, self.treated_for)

    def at(self, elapsed: Tensor) -> "When":
        return self._replace(elapsed=elapsed)

    def map(self, change: Callable[[Tensor], Tensor]) -> "When":
        subjects, *others = self
        return When(subjects.map(change), *(None if each is None else change(each) for each in others))  # type: ignore[arg-type]

    def take(self, subjects: Tensor | slice) -> "When":
        return self.map(lambda each: each[..., subjects])

    def slowed(self, pace: Tensor) -> "When":
        return self._replace(pace=pace if self.pace is None else self.pace * pace)

    def elapsed_at(self, clock: Tensor) -> Tensor:
        """The inverse of `clock`."""
        if self.pace is None:
            return clock
        start = self.subjects.treated_from
        return clock.where(clock <= start, start + (clock - start) / self.pace)


def latent_time(z: Tensor, when: When) -> Tensor:
    """r = u + e^ξ (t − anchor), shaped like the cells of one outcome."""
    return torch.addcmul(z[:, STAGE, None, None], z[:, XI, None, None].exp(), when.clock)


def time_of(latent: Tensor, z: Tensor, when: When) -> Tensor:
    """The inverse of `latent_time`: an age less the anchor."""
    return when.elapsed_at((latent - z[:, STAGE, None, None]) * (-z[:, XI, None, None]).exp())


def with_stage(individual: Tensor, anchor: Tensor) -> Tensor:
    """From (ξ, τ, …) to (ξ, u, …)."""
    z = individual.clone()
    z[:, STAGE] = individual[:, XI].exp() * (anchor - individual[:, TAU])
    return z


def with_onset(z: Tensor, anchor: Tensor) -> Tensor:
    """From (ξ, u, …) to (ξ, τ, …), in float64."""
    individual = z.to(torch.float64, copy=True)
    individual[:, TAU] = anchor - individual[:, STAGE] * (-individual[:, XI]).exp()
    return individual
