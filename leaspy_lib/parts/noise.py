"""Laws of a measurement around its trajectory.

Cells are shaped (R, K, J, M, n), and a law's parameters are a table (R, K, Q).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from leaspy_lib.parts.geometry import Curve

VISITS = 2  # the axis that sums run over
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Information(NamedTuple):
    """The Gauss–Newton view of a panel at one draw."""

    by_link: Tensor  # per cell: the derivative of the log density in η
    weight: Tensor  # per cell: its curvature in η
    cross: Tensor | None  # (R, K, J, Q, n) between η and the law's parameters, or None for a scale
    own: Tensor  # (R, K, Q, Q); half the Fisher information for a scale, as Gauss–Newton gives for every variance


class Noise(ABC):
    """Its methods may overwrite `link`."""

    width: int  # Q

    @abstractmethod
    def evaluate(
        self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor, derivatives: bool
    ) -> list[Tensor]:
        """The log density summed over visits; if asked, its derivatives in η per cell and in the table."""

    @abstractmethod
    def information(self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor) -> Information: ...

    @abstractmethod
    def mean(self, link: Tensor, table: Tensor) -> Tensor:
        """The trajectory, for links (…, K, M) and one run's table (K, Q)."""

    @abstractmethod
    def measure(self, link: Tensor, table: Tensor, uniform: Tensor) -> Tensor:
        """Measurements, as the quantiles `uniform` of the law; shapes as in `mean`."""

    @abstractmethod
    def guess(self, values: Tensor, noise: Tensor) -> Tensor:
        """Starting tables, from the values (V, K) and the rough size of their noise (R, K)."""

    def table(self, free: Tensor) -> Tensor:
        """The table, from unconstrained numbers."""
        return free

    def free(self, table: Tensor) -> Tensor:
        return table


@dataclass(frozen=True)
class Additive(Noise):
    """y = f(η) + σ e. The table's first column is ln σ."""

    curve: Curve

    def mean(self, link: Tensor, table: Tensor) -> Tensor:
        return self.curve.position(link)

    def guess(self, values: Tensor, noise: Tensor) -> Tensor:
        return pad(noise.log()[..., None], (0, self.width - 1), value=1.5)

    def _residuals(
        self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """e, f(η) and the cell's 1 / σ, which is 0 if it is missing."""
        scale = observed * (-table[..., 0, None, None, None]).exp().to(link.dtype)
        position = self.curve.position(link)
        return torch.addcmul(values * scale, position, scale, value=-1), position, scale


class Gaussian(Additive):
    """e is standard normal."""

    width = 1

    def evaluate(
        self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor, derivatives: bool
    ) -> list[Tensor]:
        residual, position, scale = self._residuals(link, values, observed, table)
        by_link = self.curve.derivative(position).mul_(scale).mul_(residual) if derivatives else None
        count, squares = observed.sum(1), residual.square_().sum(VISITS)
        log_density = torch.add(count * (-HALF_LOG_2PI - table[..., None]).to(link.dtype), squares, alpha=-0.5)
        return [log_density] if by_link is None else [log_density, by_link, (squares - count)[:, :, None]]

    def information(self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor) -> Information:
        residual, position, scale = self._residuals(link, values, observed, table)
        slope = self.curve.derivative(position).mul_(scale)
        own = observed.sum((1, 2, 3), keepdim=True)[..., 0].expand(len(table), -1, 1, 1)
        return Information(residual.mul_(slope), slope.mul_(slope), None, own)

    def measure(self, link: Tensor, table: Tensor, uniform: Tensor) -> Tensor:
        return self.mean(link, table) + table.exp() * torch.special.ndtri(uniform)


class Student(Additive):
    """e is Student's t with ν > 2 degrees of freedom. The table's second column is ln(ν − 2)."""

    width = 2

    def evaluate(
        self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor, derivatives: bool
    ) -> list[Tensor]:
        residual, position, scale = self._residuals(link, values, observed, table)
        exact = 2 + table[..., 1, None, None].exp()  # its special functions cancel badly in float32
        constant = (
            ((exact + 1) / 2).lgamma() - (exact / 2).lgamma() - (math.pi * exact).log() / 2 - table[..., :1, None]
        )
        count, freedom = observed.sum(1), exact.to(link.dtype)
        stretch = residual.square().div_(freedom[..., None]).add_(1)
        logs = stretch.log().sum(VISITS)
        log_density = count * constant.to(link.dtype) - (freedom + 1) / 2 * logs
        if not derivatives:
            return [log_density]
        pull = residual / stretch * (1 + 1 / freedom[..., None])
        by_scale = (pull * residual).sum(VISITS) - count
        drift = (((exact + 1) / 2).digamma() - (exact / 2).digamma()).to(link.dtype)
        by_freedom = (freedom - 2) / 2 * (count * drift - logs + by_scale / freedom)
        by_link = self.curve.derivative(position).mul_(scale).mul_(pull)
        return [log_density, by_link, torch.stack([by_scale, by_freedom], 2)]

    def information(self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor) -> Information:
        residual, position, scale = self._residuals(link, values, observed, table)
        nu = 2 + table[..., 1].exp()
        freedom = nu[..., None, None, None].to(link.dtype)
        slope = self.curve.derivative(position).mul_(scale)
        damped = slope * (freedom + 1) / (freedom + residual.square())
        mixed = -2 * (nu - 2) / ((nu + 1) * (nu + 3))
        tails = ((nu / 2).polygamma(1) - ((nu + 1) / 2).polygamma(1)) / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
        fisher = torch.stack([2 * nu / (nu + 3), mixed, mixed, tails * (nu - 2) ** 2], -1).unflatten(-1, (2, 2))
        own = fisher / 2 * observed.sum((1, 2, 3))[:, None, None]
        return Information(damped * residual, damped * slope * ((freedom + 1) / (freedom + 3)), None, own)

    def measure(self, link: Tensor, table: Tensor, uniform: Tensor) -> Tensor:
        from scipy.special import stdtrit

        unit = torch.from_numpy(stdtrit((2 + table[:, 1:].exp()).cpu().numpy(), uniform.cpu().numpy())).to(link)
        return self.mean(link, table) + table[:, :1].exp() * unit


@dataclass(frozen=True)
class Ordinal(Noise):
    """P(level ≥ h) = sigmoid(η − c_h) for h = 1…top, with c_1 = 0. The table holds c_2…c_top.

    Values are levels divided by `top`. With top = 1 this is the Bernoulli law.
    """

    top: int

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.top - 1

    def guess(self, values: Tensor, noise: Tensor) -> Tensor:
        below = ((values * self.top).round()[..., None] <= torch.arange(self.top)).sum(0)
        cuts = (
            (below + torch.arange(1, self.top + 1)).double() / ((~values.isnan()).sum(0)[:, None] + self.top + 1)
        ).logit()
        return 1.5 * (cuts[:, 1:] - cuts[:, :1])  # within a subject, levels lie further apart than across subjects

    def table(self, free: Tensor) -> Tensor:
        return free.exp().cumsum(-1)

    def free(self, table: Tensor) -> Tensor:
        return pad(table, (1, 0)).diff().log()

    def evaluate(
        self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor, derivatives: bool
    ) -> list[Tensor]:
        level, lower, upper = self._bounds(values, table)
        over, under = logsigmoid(link - lower), logsigmoid(upper - link)
        log_density = ((over + under + (-(lower - upper).expm1()).log()) * observed).sum(VISITS)
        if not derivatives:
            return [log_density]
        too_low, too_high, squeeze = -over.expm1(), -under.expm1(), 1 / (upper - lower).expm1()
        is_lower, is_upper = self._roles(level, observed)
        by_table = (is_upper * (too_high + squeeze)[:, :, :, None] - is_lower * (too_low + squeeze)[:, :, :, None]).sum(
            2
        )
        return [log_density, (too_low - too_high) * observed, by_table]

    def information(self, link: Tensor, values: Tensor, observed: Tensor, table: Tensor) -> Information:
        level, lower, upper = self._bounds(values, table)
        too_low, too_high = (lower - link).sigmoid(), (link - upper).sigmoid()
        at_lower, at_upper = too_low * (1 - too_low), too_high * (1 - too_high)
        is_lower, is_upper = (role[:, :, :, 0] for role in self._roles(level, observed))
        shared = is_lower * at_lower + is_upper * at_upper
        gap = (is_upper - is_lower) / (2 * ((upper - lower) / 2).sinh())
        own = shared.sum((2, 4)).diag_embed() + (gap @ gap.mT).sum(2)
        return Information((too_low - too_high) * observed, (at_lower + at_upper) * observed, -shared, own)

    def mean(self, link: Tensor, table: Tensor) -> Tensor:
        return torch.stack([(link - cut).sigmoid() for cut in pad(table, (1, 0)).T[..., None]]).mean(0)

    def measure(self, link: Tensor, table: Tensor, uniform: Tensor) -> Tensor:
        latent = link + uniform.logit()
        return torch.stack([latent > cut for cut in pad(table, (1, 0)).T[..., None]]).sum(0).double() / self.top

    def _bounds(self, values: Tensor, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's level, and the thresholds on either side of it."""
        level = (values * self.top).round().long()
        cuts = pad(pad(pad(table, (1, 0)), (1, 0), value=-1e4), (0, 1), value=1e4).to(values.dtype)
        outcome = torch.arange(len(level), device=level.device)[:, None, None, None]
        return level, cuts[:, outcome, level], cuts[:, outcome, level + 1]

    def _roles(self, level: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        """(K, J, Q, 1, n) indicators of which entry of the table is a cell's lower and upper threshold."""
        entry = torch.arange(2, self.top + 1, device=level.device)[:, None, None]
        level, observed = level[:, :, None], observed[:, :, None]
        return (level == entry) * observed, (level + 1 == entry) * observed
