"""Outcomes with a few ordered levels."""

import math
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from leaspy_lib.data import Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.constraints import INCREASING, POSITIVE
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise.law import VISITS, Information, Noise, Tuned, first_draw, on_visits
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Glance

MOST_LEVELS, NO_THRESHOLD = 100, 1e4


class Ordinal(Noise, Tuned):
    """P(level ≥ h) = sigmoid(η − c_h) for h = 1…top, with c_1 = 0. Values are levels divided by `top`.

    Under a curve with the rate a, users see the delays D = c / a.
    """

    name = "ordinal"

    @classmethod
    def declared(cls, outcome: Outcome, lowest: float, highest: float) -> Outcome:
        """An undeclared outcome runs from its lowest value to its highest."""
        return outcome if outcome.declared or not lowest < highest else Outcome(lowest, highest)

    @classmethod
    def of(cls, name: str, outcome: Outcome) -> Self:
        span = cls.span(outcome)
        if outcome.log or not 1 <= span < MOST_LEVELS or span % 1:
            raise InputError(
                f"The {cls.name} outcome {name!r} needs 2 to {MOST_LEVELS} levels, coded as consecutive integers "
                "and not on a log scale. Recode it, or give it another law in obs_models."
            )
        return cls(int(span))

    @staticmethod
    def span(outcome: Outcome) -> float:
        return outcome.limits[1] - outcome.limits[0]

    def parameters(self) -> list[Parameter]:
        levels = Axis.of("level", range(2, self.top + 1))
        return [Parameter(f"thresholds/{self.top}", "c", INCREASING, columns=levels)] * (self.top > 1)

    def reported(self) -> list[Parameter]:
        free, levels = [level > 1 for level in range(1, self.top + 1)], Axis.of("level", range(1, self.top + 1))
        meaning, constraint = (
            "Delay of a level after the first",
            replace(INCREASING, value=_led_by_zero, free=_without_zero),
        )
        return [Parameter(f"delays/{self.top}", meaning, constraint, columns=levels, free=free, split=True)] * (
            self.top > 1
        )

    def report(self, values: Values) -> Values:
        return {f"delays/{self.top}": pad(values[name], (1, 0)) / values.get("rate", 1) for name in self.names}

    def adopt(self, values: Values) -> Values:
        return {name: values[f"delays/{self.top}"][..., 1:] * values.get("rate", 1) for name in self.names}

    def guess(self, values: Values, glance: Glance) -> Values:
        cells = torch.from_numpy(glance.cohort.values)
        below = ((cells * self.top).round()[..., None] <= torch.arange(self.top)).sum(0)
        cuts = (
            (below + torch.arange(1, self.top + 1)).double() / ((~cells.isnan()).sum(0)[:, None] + self.top + 1)
        ).logit()
        # Within a subject, levels lie further apart than across subjects.
        guesses = dict.fromkeys(self.names, cuts[:, 1:] - cuts[:, :1]) | dict.fromkeys(
            ("offset", "intercept"), -cuts[:, :1]
        )
        return {name: 1.5 * guess.expand_as(values[name]) for name, guess in guesses.items() if name in values}

    def log_density(self, value: Tensor, signal: Tensor, **own: Tensor) -> Tensor:
        lower, upper = self._bounds(value, own, signal)
        return logsigmoid(signal - lower) + logsigmoid(upper - signal) + (-(lower - upper).expm1()).log()

    def quantile(self, uniform: Tensor, signal: Tensor, **own: Tensor) -> Tensor:
        latent = signal + uniform.logit()
        return (
            torch.stack([latent > cut for cut in self._cuts(own, signal).split(1, 2)]).sum(0).to(signal.dtype)
            / self.top
        )

    def mean(self, signal: Tensor, values: Values) -> Tensor:
        return torch.stack([(signal - cut).sigmoid() for cut in self._cuts(values, signal).split(1, 2)]).mean(0)

    def threshold(self, value: float, values: Values) -> Tensor | float:
        level = round(value * self.top, 6) if math.isfinite(value) else 0
        if level not in range(1, self.top + 1):
            return math.nan
        return 0.0 if level == 1 else values[self.names[0]][:, :, int(level) - 2, None]

    def rows(self, value: Tensor, signal: Tensor, own: Values) -> list[Tensor]:
        """One for each of the three terms of the log density, weighted by the root of its curvature."""
        lower, upper = self._bounds(value, own, signal)
        over, under, gap = signal - lower, upper - signal, upper - lower
        return [
            *(each / (2 * (first_draw(each) / 2).cosh()) for each in (over, under)),
            gap / (2 * (first_draw(gap) / 2).sinh()),
        ]

    def evaluate(self, curve: Curve, link: Tensor, cells: Cells, values: Values, derivatives: bool) -> list[Tensor]:
        lower, upper = self._bounds(cells.values, values, link)
        over, under = logsigmoid(link - lower), logsigmoid(upper - link)
        log_density = on_visits((over + under + (-(lower - upper).expm1()).log()) * cells.observed)
        if not derivatives:
            return [log_density]
        too_low, too_high, squeeze = -over.expm1(), -under.expm1(), 1 / (upper - lower).expm1()
        is_lower, is_upper = self._roles(cells)
        by_cut = is_upper * (too_high + squeeze)[:, :, :, None] - is_lower * (too_low + squeeze)[:, :, :, None]
        return [log_density, (too_low - too_high) * cells.observed, *[by_cut.sum(VISITS)] * len(self.names)]

    def information(self, curve: Curve, link: Tensor, cells: Cells, values: Values) -> Information:
        lower, upper = self._bounds(cells.values, values, link)
        too_low, too_high = (lower - link).sigmoid(), (link - upper).sigmoid()
        at_lower, at_upper = too_low * (1 - too_low), too_high * (1 - too_high)
        is_lower, is_upper = (role[:, :, :, 0] for role in self._roles(cells))
        shared = is_lower * at_lower + is_upper * at_upper
        gap = (is_upper - is_lower) / (2 * ((upper - lower) / 2).sinh())
        own = shared.sum((2, 4)).diag_embed() + (gap @ gap.mT).sum(2)
        return Information((too_low - too_high) * cells.observed, (at_lower + at_upper) * cells.observed, -shared, own)

    def _cuts(self, values: Values, like: Tensor) -> Tensor:
        """c_1…c_top, along the columns."""
        if not self.names:
            return like.new_zeros(1, 1, 1, 1, 1)
        return pad(values[self.names[0]].to(like.dtype), (0, 0, 0, 0, 1, 0))

    def _bounds(self, value: Tensor, values: Values, like: Tensor) -> tuple[Tensor, Tensor]:
        """The thresholds on either side of each cell's level."""
        cuts = pad(self._cuts(values, like), (0, 0, 0, 0, 1, 0), value=-NO_THRESHOLD)
        cuts = pad(cuts, (0, 0, 0, 0, 0, 1), value=NO_THRESHOLD)
        level = (value * self.top).round().long()[None]
        return cuts.take_along_dim(level, 2), cuts.take_along_dim(level + 1, 2)

    def _roles(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """(K, J, top − 1, 1, n) indicators of which parameter is a cell's lower and upper threshold."""
        entry = torch.arange(2, self.top + 1, device=cells.values.device)[:, None, None]
        level, observed = (cells.values * self.top).round()[:, :, None], cells.observed[:, :, None]
        return (level == entry) * observed, (level + 1 == entry) * observed


class Bernoulli(Ordinal):
    """The worse of two values has the chance sigmoid(η)."""

    name = "bernoulli"

    @staticmethod
    def span(outcome: Outcome) -> float:
        return 1


def _led_by_zero(free: Tensor) -> Tensor:
    return pad(INCREASING.value(free[..., 1:]), (1, 0))


def _without_zero(delays: Tensor) -> Tensor:
    return pad(POSITIVE.free(pad(delays[..., 1:], (1, 0)).diff()), (1, 0))
