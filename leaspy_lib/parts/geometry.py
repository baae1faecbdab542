"""The Riemannian geometry of trajectories.

Each outcome lives on a one-dimensional manifold. A curve p = f(η) with metric G(p) = 1 / f′(η)² makes the link η
an arc length, so geodesics are straight lines in η, parallel transport leaves link vectors unchanged, and
orthogonality in the metric is the plain dot product. The engine therefore works with lines in link space.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor


class Curve(ABC):
    """An increasing map from link space to an outcome's values on the model's scale."""

    bounded: ClassVar[bool] = True  # whether values lie in (0, 1)

    @abstractmethod
    def position(self, link: Tensor) -> Tensor:
        """f(η). It may overwrite `link`."""

    @abstractmethod
    def link(self, position: Tensor) -> Tensor:
        """The inverse of f."""

    @abstractmethod
    def derivative(self, position: Tensor) -> Tensor:
        """f′, at the point where f equals `position`."""

    def to_g(self, offset: Tensor) -> Tensor:
        """The reported parameter g, from the link at the reference age."""
        return (-offset).exp()

    def from_g(self, g: Tensor) -> Tensor:
        return -g.log()

    def metric(self, position: Tensor) -> Tensor:
        return self.derivative(position) ** -2

    def geodesic(self, start: Tensor, velocity: Tensor, elapsed: Tensor | float) -> Tensor:
        """The point reached from `start` with the initial `velocity`."""
        return self.position(self.link(start) + velocity / self.derivative(start) * elapsed)

    def exp_parallel(self, start: Tensor, velocity: Tensor, shift: Tensor, elapsed: Tensor | float) -> Tensor:
        """Transport `shift` along the geodesic, then follow it for one unit of time."""
        point = self.geodesic(start, velocity, elapsed)
        return self.geodesic(point, shift * self.derivative(point) / self.derivative(start), 1.0)

    def orthogonal_basis(self, start: Tensor, velocity: Tensor) -> Tensor:
        """K × (K − 1) directions orthogonal to `velocity` in the metric at `start`, by a Householder reflection."""
        mirror = self.metric(start) * velocity
        mirror = mirror / mirror.norm()
        mirror[0] += torch.ones_like(mirror[0]).copysign(mirror[0])
        reflection = torch.eye(len(mirror), dtype=mirror.dtype) - 2 * mirror.outer(mirror) / mirror.dot(mirror)
        return reflection[:, 1:]


def orthogonal_part(loadings: Tensor, rate: Tensor) -> Tensor:
    """What is left of link-space `loadings` (…, K, S) once the direction of progression `rate` (…, K, 1) is removed."""
    return loadings - rate * ((rate.mT @ loadings) / (rate.mT @ rate))
