"""A monotone transform of an outcome that is fitted."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.constants import along_columns
from leaspy_lib.parts.constraints import POSITIVE
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Part

N_KNOTS = 5


@dataclass(frozen=True)
class Transform(Part):
    """h is increasing, and leaves the outer knots in place. Its slope is linear between knots, and constant beyond.

    The parameters are the slopes at the knots, as multiples of the slope at the middle one.
    """

    knots: tuple[tuple[float, ...], ...]  # for each outcome

    def parameters(self) -> list[Parameter]:
        knots, free = Axis.of("knot", range(1, N_KNOTS + 1)), np.arange(N_KNOTS) != N_KNOTS // 2
        meaning = "Slope of the transform at a knot, against the middle one"
        return [Parameter("transform_slope", meaning, POSITIVE, columns=knots, free=free, step=0.7, absent="inside")]

    def forward(self, values: Values, y: Tensor) -> tuple[Tensor, Tensor]:
        """h(y) and h′(y). Each piece adds its rise in slope, for the share of it that lies below y."""
        knots, slopes, _ = self._pieces(values)
        edges, (first, *_), rises = knots.split(1, 2), slopes.split(1, 2), slopes.diff(dim=2).split(1, 2)
        height, slope = torch.addcmul(edges[0], first, y - edges[0]), first
        for left, right, rise in zip(edges, edges[1:], rises, strict=False):
            share = ((y - left) / (right - left)).clamp(0, 1)
            area = share * (y - left - share * (right - left) / 2)
            height, slope = torch.addcmul(height, rise, area), torch.addcmul(slope, rise, share)
        return height, slope

    def inverse(self, values: Values, h: Tensor) -> Tensor:
        knots, slopes, heights = self._pieces(values)
        start, slope, bend, height = self._piece_of(h, knots, slopes, heights)
        rise = h - height
        return start + 2 * rise / (slope + (slope.square() + 2 * bend * rise).clamp_min(0).sqrt())

    def _pieces(self, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        """The knots, and h′ and h at them, along the columns."""
        knots, relative = along_columns(self.knots, values["transform_slope"])[None], values["transform_slope"]
        rises = ((relative[:, :, 1:] + relative[:, :, :-1]) / 2 * knots.diff(dim=2)).cumsum(2)
        unit = (knots[:, :, -1:] - knots[:, :, :1]) / rises[:, :, -1:]
        return knots, relative * unit, knots[:, :, :1] + torch.cat([torch.zeros_like(unit), rises * unit], 2)

    @staticmethod
    def _piece_of(h: Tensor, knots: Tensor, slopes: Tensor, heights: Tensor) -> list[Tensor]:
        """Where the piece that holds `h` starts, and h′, h″ and h there. Pieces 0 and N_KNOTS are the outer lines."""
        piece = torch.stack([h >= edge for edge in heights.split(1, 2)]).sum(0)
        flat = torch.zeros_like(slopes[:, :, :1])
        bends = torch.cat([flat, slopes.diff(dim=2) / knots.diff(dim=2), flat], 2)
        left = (piece - 1).clamp_min(0)
        pairs = (knots, left), (slopes, left), (bends, piece), (heights, left)
        return [table.take_along_dim(index, 2) for table, index in pairs]


def knots_of(values: np.ndarray) -> tuple[float, ...]:
    """Halfway between even steps and quantiles: pieces hold enough values, and none is so narrow as to fit one tie."""
    quantiles = np.nanquantile(values, np.linspace(0.01, 0.99, N_KNOTS))
    low, high = quantiles[[0, -1]] if quantiles[0] < quantiles[-1] else (np.nanmin(values), np.nanmax(values))
    knots = (quantiles + np.linspace(low, high, N_KNOTS)) / 2
    return tuple(np.round(knots, 3 - int(np.floor(np.log10(high - low)))).tolist())
