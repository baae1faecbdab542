"""Normal noise."""

from typing import ClassVar

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Cells
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise.additive import Additive, standardised
from leaspy_lib.parts.noise.law import Information, Tuned, first_draw, on_visits
from leaspy_lib.parts.noise.normal import HALF_LOG_2PI, Innovation, innovation, upper_tail
from leaspy_lib.parts.parameter import Values


class Gaussian(Additive, Tuned):
    """e is standard normal."""

    name, takes_censored = "gaussian-diagonal", True
    contains: ClassVar[tuple[str, ...]] = ("gaussian-scalar",)

    def standard_density(self, e: Tensor) -> Tensor:
        return e.square() * -0.5 - HALF_LOG_2PI

    def standard_quantile(self, uniform: Tensor) -> Tensor:
        return torch.special.ndtri(uniform)

    def normal_mixture(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(1), torch.ones(1)

    def blurred_quantile(self, uniform: Tensor, normal: Tensor, signal: Tensor, spread: Tensor, own: Values) -> Tensor:
        return self.quantile(uniform, signal, (spread + own["noise_std"].square()).sqrt())

    def log_tail(self, e: Tensor, side: Tensor, **shape: Tensor) -> Tensor:
        return upper_tail(e * side).log_density

    def innovation(
        self, gap: Tensor, spread: Tensor, beyond: Tensor | None, noise_std: Tensor, **shape: Tensor
    ) -> Innovation:
        return innovation(gap, torch.addcmul(spread, noise_std, noise_std), beyond)

    def rows(self, value: Tensor, signal: Tensor, own: Values) -> list[Tensor]:
        """The information is 1 / σ² in the signal, and 2 in ln σ."""
        return [(value - signal) / first_draw(own["noise_std"]), own["noise_std"].log() * 2**0.5]

    def evaluate(self, curve: Curve, link: Tensor, cells: Cells, values: Values, derivatives: bool) -> list[Tensor]:
        std = values["noise_std"]
        position, slope = curve.with_slope(link) if derivatives else (curve.position(link), None)
        e, scale = standardised(position, cells, std)
        by_link = None if slope is None else slope.mul_(scale)
        tails = _take_out_censored(e, by_link, cells)
        by_link = None if by_link is None else by_link.mul_(e)
        count, squares = cells.exact.sum(1, keepdim=True), on_visits(e.square_())
        log_density = torch.add(count * (-HALF_LOG_2PI - std.log()).to(e.dtype), squares, alpha=-0.5)
        if tails is not None:
            outcome, visit, subject = cells.censored  # type: ignore[misc]
            log_tail, by_position, by_log_std = tails
            for total, more in ((log_density, log_tail), (squares, by_log_std)):
                total[:, :, 0].permute(1, 3, 0, 2).index_put_((outcome, subject), more, accumulate=True)
            if by_link is not None:
                by_link[:, outcome, visit, :, subject] = by_position
        return [log_density] if by_link is None else [log_density, by_link, squares.sub_(count).div_(std.to(e.dtype))]

    def information(self, curve: Curve, link: Tensor, cells: Cells, values: Values) -> Information:
        position, slope = curve.with_slope(link)
        e, scale = standardised(position, cells, values["noise_std"])
        weight = slope.mul_(scale).square()
        if cells.beyond is not None:
            tail, is_exact = upper_tail(e * cells.beyond), cells.beyond == 0
            e, weight = e.where(is_exact, tail.pull * cells.beyond), weight.where(is_exact, weight * tail.precision)
        own = cells.exact.sum((1, 2, 3))[:, None, None] / values["noise_std"][..., 0].square()
        return Information(e.mul_(slope), weight, None, own)


class SharedGaussian(Gaussian):
    name, contains, shared = "gaussian-scalar", (), True


def _take_out_censored(e: Tensor, slope: Tensor | None, cells: Cells) -> tuple[Tensor, Tensor, Tensor] | None:
    """Zero the censored cells of `e`, and return their log tails with its derivatives in η and ln σ: (cells, R, M)."""
    if cells.censored is None or cells.beyond is None:
        return None
    outcome, visit, subject = cells.censored
    at = (slice(None), outcome, visit, slice(None), subject)
    side = cells.beyond[None][at]
    x = e[at] * side
    e[at] = 0
    log_tail, pull, _ = upper_tail(x)
    return log_tail, pull if slope is None else pull * side * slope[at], pull * x
