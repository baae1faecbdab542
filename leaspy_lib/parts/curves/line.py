"""Leaspy's trajectories, as straight lines in link space."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leaspy_lib.parts.clock import When, latent_time
from leaspy_lib.parts.constraints import POSITIVE, REAL, Constraint, clamped
from leaspy_lib.parts.geometry import LARGEST_LINK, Curve, orthogonal_part
from leaspy_lib.parts.parameter import Axis, Parameter, Values
from leaspy_lib.parts.part import Stage
from leaspy_lib.parts.splines import weighted_sum


@dataclass(frozen=True, eq=False)
class Line(Stage):
    """η_k(t) = a_k r(t) + b_k + Λ_k·s, with aᵀΛ = 0. Users see g, v0 = a f′(b) and the mixing matrix A = f′(b) Λᵀ."""

    curve: Curve
    sources: Axis
    source_rows: slice  # of the effects
    shared_speed: bool

    def parameters(self) -> list[Parameter]:
        bounded = self.curve.bounded  # a level that never occurs pushes such a curve outwards
        return [
            Parameter("rate", "a", POSITIVE, shared=self.shared_speed),
            Parameter("loadings", "Λ", columns=self.sources, in_outcome_units=not bounded),
            Parameter("offset", "b", clamped(LARGEST_LINK) if bounded else REAL, in_outcome_units=not bounded),
        ]

    def apply(self, signal: Tensor, values: Values, z: Tensor, when: When) -> Tensor:
        return torch.addcmul(self._at_reference(values, z), values["rate"], latent_time(z, when))

    def latent_at(self, link: Tensor, values: Values, z: Tensor) -> Tensor:
        """The latent time at which each outcome's line reaches `link`."""
        return (link - self._at_reference(values, z)) / values["rate"]

    def _at_reference(self, values: Values, z: Tensor) -> Tensor:
        return weighted_sum(values["loadings"], z[:, None, self.source_rows, None], values["offset"])

    def constrained(self, values: Values) -> Values:
        return {"loadings": orthogonal_part(values["loadings"], values["rate"])} if self.sources.size else {}

    def idle(self, values: Values) -> list[tuple[str, Tensor]]:
        """Turning a pair of sources, and adding progression to one."""
        rate, loadings = values["rate"][:, None], values["loadings"][:, None]
        size = self.sources.size
        unit = torch.eye(size, dtype=rate.dtype, device=rate.device)
        first, second = unit[torch.triu_indices(size, size, 1, device=rate.device)]
        turns = first[:, :, None] * second[:, None] - second[:, :, None] * first[:, None]
        return [("loadings", torch.cat([loadings @ turns, rate * unit[:, None]], 1))]

    def principal_axes(self, values: Values) -> Tensor:
        """The rotation (R, S, S) that puts the sources in order of size, each with its largest loading positive."""
        loadings = values["loadings"]
        rotation = torch.linalg.eigh(loadings.mT @ loadings).eigenvectors.flip(-1)
        rotated = loadings @ rotation
        largest = rotated.gather(1, rotated.abs().argmax(1, keepdim=True))
        return rotation * torch.ones_like(largest).copysign(largest)

    def recentred(self, values: Values, xi: Tensor, sources: Tensor) -> Values:
        return {"rate": values["rate"] * xi.exp(), "offset": values["offset"] + values["loadings"] @ sources.mT}

    def reported(self) -> list[Parameter]:
        g = Constraint(f"finite{' and positive' * self.curve.bounded}", self.curve.to_g, self.curve.from_g)
        return [
            Parameter("g", "Value at the reference age: 1 / (1 + g), or g if linear", g),
            Parameter("v0", "Rate of change at the reference age", POSITIVE),
            Parameter("mixing_matrix", "Shift of an outcome by a source", columns=self.sources, transposed=True),
        ]

    def report(self, values: Values) -> Values:
        offset = values["offset"]
        slope = self.curve.with_slope(offset.clone(), **self.curve.own(values))[1]
        return {"g": self.curve.to_g(offset), "v0": values["rate"] * slope, "mixing_matrix": values["loadings"] * slope}

    def adopt(self, values: Values) -> Values:
        offset = self.curve.from_g(values["g"])
        slope = self.curve.with_slope(offset.clone(), **self.curve.own(values))[1]
        return {"offset": offset, "rate": values["v0"] / slope, "loadings": values["mixing_matrix"] / slope}
