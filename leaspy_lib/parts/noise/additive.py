"""Noise that is added to the curve, and what censoring and deviations make of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.constraints import POSITIVE, SPREAD
from leaspy_lib.parts.noise.law import Noise, first_draw
from leaspy_lib.parts.noise.normal import Innovation, innovation, upper_tail
from leaspy_lib.parts.parameter import Parameter, Values

# ∫ from 0 to ∞ by the trapezoid rule in t, for u = exp(π/2 sinh t): it suits light and heavy tails alike.
_T = np.arange(-12, 12) * 0.2
OUTWARDS = tuple(np.exp(np.pi / 2 * np.sinh(_T)).tolist())
LOG_WIDTHS = tuple(np.log(np.array(OUTWARDS) * np.pi / 2 * np.cosh(_T) * 0.2).tolist())


class Additive(Noise):
    """value = signal + σ e. A subclass gives the law of e, which should lie around 0, and declares its `shape`.

    standard_density(e): the log density.
    standard_quantile(uniform): the inverse of the distribution function.
    """

    shared: ClassVar[bool] = False  # whether its outcomes have one σ between them
    standard_density: ClassVar[Callable[..., Tensor]]
    standard_quantile: ClassVar[Callable[..., Tensor]]
    # Deviations need e as a mixture of centred normal laws: this gives their log weights and variances, on a new axis
    # 0.
    normal_mixture: ClassVar[Callable[..., tuple[Tensor, Tensor]] | None] = None

    def shape(self) -> list[Parameter]:
        return []

    def parameters(self) -> list[Parameter]:
        scale = Parameter("noise_std", "Scale of measurement noise", POSITIVE, shared=self.shared)
        if self.may_vanish:
            scale = replace(scale, constraint=SPREAD, step=0.25, in_outcome_units=True)
        return [scale, *self.shape()]

    def log_density(self, value: Tensor, signal: Tensor, noise_std: Tensor, **shape: Tensor) -> Tensor:
        return self.standard_density((value - signal) / noise_std, **shape) - noise_std.log()

    def quantile(self, uniform: Tensor, signal: Tensor, noise_std: Tensor, **shape: Tensor) -> Tensor:
        return signal + noise_std * self.standard_quantile(uniform, **shape)

    def blurred_quantile(self, uniform: Tensor, normal: Tensor, signal: Tensor, spread: Tensor, own: Values) -> Tensor:
        """A measurement of a signal that is itself normal with the variance `spread`, from two independent numbers."""
        return self.quantile(uniform, torch.addcmul(signal, spread.sqrt(), normal), **own)

    def log_tail(self, e: Tensor, side: Tensor, **shape: Tensor) -> Tensor:
        """ln P(E ≥ e) where `side` is 1, and ln P(E ≤ e) where it is −1. The outer tail is integrated."""
        away = torch.ones_like(e).copysign(e.detach())
        distances, log_widths = (
            constant(each, e.dtype, e.device)[:, None, None, None] for each in (OUTWARDS, LOG_WIDTHS)
        )
        outer = (self.standard_density(e + away * distances, **shape) + log_widths).logsumexp(0)
        return outer.where(away == side, (-outer.exp()).log1p())

    def observed_density(self, value: Tensor, signal: Tensor, cells: Cells, own: Values) -> Tensor:
        """A censored cell has the probability of lying at or beyond its value."""
        density = self.log_density(value, signal, **own) * cells.exact
        if cells.censored is not None and cells.beyond is not None:
            outcome, visit, subject = cells.censored
            at = (slice(None), outcome, visit, slice(None), subject)
            there = {name: each.expand_as(density)[at] for name, each in own.items()}
            e = (value - signal).expand_as(density)[at] / there.pop("noise_std")
            density[at] = self.log_tail(e, cells.beyond[None][at], **there)
        return density

    def observed_rows(self, value: Tensor, signal: Tensor, cells: Cells, own: Values) -> list[Tensor]:
        """A censored cell counts as it would under normal noise."""
        rows = super().observed_rows(value, signal, cells, own)
        if cells.beyond is None:
            return rows
        x = (value - signal) * cells.beyond / own["noise_std"]
        return [rows[0] + x * upper_tail(first_draw(x)).precision.sqrt(), *rows[1:]]

    def innovation(
        self, gap: Tensor, spread: Tensor, beyond: Tensor | None, noise_std: Tensor, **shape: Tensor
    ) -> Innovation:
        """Of a value `gap` above its expectation, when the signal is itself normal with the variance `spread`."""
        assert self.normal_mixture
        log_weights, variances = self.normal_mixture(**shape)
        each = innovation(gap, torch.addcmul(spread, noise_std.square(), variances), beyond)
        joint = each.log_density + log_weights
        top = joint.detach().amax(0)
        shares = (joint - top).clamp_min(-40).exp()
        total = shares.sum(0)
        pull = (shares * each.pull).sum(0) / total
        bend = (shares * torch.addcmul(each.precision, each.pull, each.pull, value=-1)).sum(0) / total
        return Innovation(total.log() + top, pull, torch.addcmul(bend, pull, pull))


def standardised(position: Tensor, cells: Cells, noise_std: Tensor) -> tuple[Tensor, Tensor]:
    """For kernels: e, and the cell's 1 / σ, which is 0 if it is missing."""
    scale = cells.observed * noise_std.reciprocal().to(position.dtype)
    return torch.addcmul(cells.values * scale, position, scale, value=-1), scale
