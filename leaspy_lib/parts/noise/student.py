"""Noise with heavy tails."""

import math

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.constraints import above
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise.additive import Additive, standardised
from leaspy_lib.parts.noise.law import Information, Tuned, first_draw, on_visits
from leaspy_lib.parts.parameter import Parameter, Values

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
NODES, LOG_WEIGHTS = tuple(_NODES.tolist()), tuple((np.log(_WEIGHTS) + _NODES**2 / 2).tolist())


class Student(Additive, Tuned):
    """e is Student's t with ν > 2 degrees of freedom."""

    name, contains = "student", ("gaussian-diagonal", "gaussian-scalar")

    def shape(self) -> list[Parameter]:
        return [Parameter("noise_df", "Degrees of freedom of the noise", above(2), start=6.5, absent="boundary")]

    def standard_density(self, e: Tensor, noise_df: Tensor) -> Tensor:
        return _log_constant(noise_df.double()).to(e.dtype) - (noise_df + 1) / 2 * (e.square() / noise_df).log1p()

    def standard_quantile(self, uniform: Tensor, noise_df: Tensor) -> Tensor:
        from scipy.special import stdtrit

        return torch.from_numpy(stdtrit(noise_df.cpu().numpy(), uniform.cpu().numpy())).to(noise_df)

    def normal_mixture(self, noise_df: Tensor) -> tuple[Tensor, Tensor]:
        """e has variance 1 / λ, for λ ~ Gamma(ν/2, ν/2). With ln λ = x − x²/6 + x³/36, x is nearly N(0, 2/ν)."""
        nodes, log_weights = (
            constant(each, noise_df.dtype, noise_df.device).view(-1, *[1] * noise_df.ndim)
            for each in (NODES, LOG_WEIGHTS)
        )
        x = nodes * (2 / noise_df).sqrt()
        log_precision, stretch = x * (1 + x * (x / 36 - 1 / 6)), 1 + x * (x / 12 - 1 / 3)
        log_density = noise_df / 2 * (log_precision - log_precision.expm1())
        return (log_weights + log_density + stretch.log()).log_softmax(0), (-log_precision).exp()

    def rows(self, value: Tensor, signal: Tensor, own: Values) -> list[Tensor]:
        """The location's row, and the two of the Cholesky factor of the information in (ln σ, ν)."""
        std, nu = own["noise_std"], first_draw(own["noise_df"])
        e = (value - signal) / first_draw(std)
        by_scale, mixed, by_tails = _fisher(nu)
        return [
            e * _weight(first_draw(e), nu).sqrt(),
            (by_scale * std.log() + mixed * own["noise_df"]) / by_scale.sqrt(),
            (by_tails - mixed.square() / by_scale).clamp_min(0).sqrt() * own["noise_df"],
        ]

    def evaluate(self, curve: Curve, link: Tensor, cells: Cells, values: Values, derivatives: bool) -> list[Tensor]:
        std, exact = values["noise_std"], values["noise_df"]  # its special functions cancel badly in float32
        position, slope = curve.with_slope(link) if derivatives else (curve.position(link), None)
        e, scale = standardised(position, cells, std)
        count, nu = cells.observed.sum(1, keepdim=True), exact.to(e.dtype)
        stretch = e.square().div_(nu).add_(1)
        logs = on_visits(stretch.log())
        log_density = count * (_log_constant(exact) - std.log()).to(e.dtype) - (nu + 1) / 2 * logs
        if slope is None:
            return [log_density]
        pull = e / stretch * (1 + 1 / nu)
        by_log_std = on_visits(pull * e) - count
        drift = (((exact + 1) / 2).digamma() - (exact / 2).digamma()).to(e.dtype)
        by_df = (count * drift - logs + by_log_std / nu) / 2
        return [log_density, slope.mul_(scale).mul_(pull), by_log_std / std.to(e.dtype), by_df]

    def information(self, curve: Curve, link: Tensor, cells: Cells, values: Values) -> Information:
        position, slope = curve.with_slope(link)
        e, scale = standardised(position, cells, values["noise_std"])
        nu, slope = values["noise_df"].to(e.dtype), slope.mul_(scale)
        std, (by_scale, mixed, by_tails) = values["noise_std"][..., 0, 0], _fisher(values["noise_df"][..., 0, 0])
        fisher = torch.cat([by_scale / std.square(), mixed / std, mixed / std, by_tails], -1).unflatten(-1, (2, 2))
        own = fisher / 2 * cells.observed.sum((1, 2, 3))[:, None, None]
        return Information(slope * e * (nu + 1) / (nu + e.square()), slope.square() * _weight(e, nu), None, own)


def _log_constant(nu: Tensor) -> Tensor:
    return ((nu + 1) / 2).lgamma() - (nu / 2).lgamma() - (math.pi * nu).log() / 2


def _weight(e: Tensor, nu: Tensor) -> Tensor:
    """A cell's curvature in e: the information (ν + 1) / (ν + 3), times a weight that discounts outliers."""
    return (nu + 1) ** 2 / (nu + 3) / (nu + e.square())


def _fisher(nu: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The information of one value in ln σ, between ln σ and ν, and in ν."""
    tails = ((nu / 2).polygamma(1) - ((nu + 1) / 2).polygamma(1)) / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    return 2 * nu / (nu + 3), -2 / ((nu + 1) * (nu + 3)), tails
