"""The two curves of Leaspy."""

import torch
from torch import Tensor

from leaspy_lib.parts.geometry import Curve


class Logistic(Curve):
    """p = sigmoid(η) on (0, 1), with metric 1 / (p (1 − p))² and p0 = 1 / (1 + g)."""

    def position(self, link: Tensor) -> Tensor:
        return link.sigmoid_()

    def link(self, position: Tensor) -> Tensor:
        return position.logit()

    def with_slope(self, link: Tensor, **own: Tensor) -> tuple[Tensor, Tensor]:
        position = link.sigmoid_()
        return position, torch.addcmul(position, position, position, value=-1)


class Linear(Curve):
    """p = η on the real line, with metric 1 and p0 = g."""

    bounded = False

    def position(self, link: Tensor) -> Tensor:
        return link

    def link(self, position: Tensor) -> Tensor:
        return position

    def with_slope(self, link: Tensor, **own: Tensor) -> tuple[Tensor, Tensor]:
        return link, torch.ones_like(link)

    def to_g(self, offset: Tensor) -> Tensor:
        return offset

    def from_g(self, g: Tensor) -> Tensor:
        return g
