"""The curves that outcomes follow, and the Riemannian geometry that they stand for.

Each outcome lives on a one-dimensional manifold. A curve p = f(η) with metric G(p) = 1 / f′(η)² makes the link η
an arc length, so geodesics are straight lines in η, parallel transport leaves link vectors unchanged, and
orthogonality in the metric is the plain dot product. The engine therefore works with lines in link space.
"""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.part import Stage

LARGEST_LINK = 30.0  # beyond it, the slope of a bounded curve rounds to 0


class Curve(Stage):
    """An increasing map from link space to an outcome's values on the model's scale.

    A subclass defines two methods, which get the curve's own parameters by keyword, if it declares any.
    """

    bounded: ClassVar[bool] = True  # whether values lie in (0, 1)
    position: Callable[..., Tensor]  # f(η); it may overwrite η
    link: Callable[..., Tensor]  # the inverse of f

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return self.position(self._tamed(signal), **self.own(values))

    def with_slope(self, link: Tensor, **own: Tensor) -> tuple[Tensor, Tensor]:
        """f(η) and f′(η). It may overwrite `link`."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = link.clone().requires_grad_()
            position = self.position(self._tamed(leaf), **{name: value.clone() for name, value in own.items()})
            return position.detach(), torch.autograd.grad(position.sum(), leaf)[0]

    def to_g(self, offset: Tensor) -> Tensor:
        """The reported parameter g, from the link at the reference age."""
        return (-offset).exp()

    def from_g(self, g: Tensor) -> Tensor:
        return -g.log()

    def orthogonal_basis(self, g: Tensor, velocity: Tensor) -> Tensor:
        """K × (K − 1) directions orthogonal to `velocity` in the metric at the reference point, by a reflection."""
        mirror = velocity / self.with_slope(self.from_g(g).clone())[1] ** 2
        mirror = mirror / mirror.norm()
        mirror[0] += torch.ones_like(mirror[0]).copysign(mirror[0])
        reflection = torch.eye(len(mirror), dtype=mirror.dtype) - 2 * mirror.outer(mirror) / mirror.dot(mirror)
        return reflection[:, 1:]

    def _tamed(self, link: Tensor) -> Tensor:
        return link.clamp(-LARGEST_LINK, LARGEST_LINK) if self.bounded else link.clone()


def orthogonal_part(loadings: Tensor, rate: Tensor) -> Tensor:
    """What is left of link-space `loadings` (…, K, S) once the direction of progression `rate` (…, K, 1) is removed."""
    return loadings - rate * ((rate.mT @ loadings) / (rate.mT @ rate))
