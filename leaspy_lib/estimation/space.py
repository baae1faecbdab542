"""The unconstrained vector θ that estimation moves, and the values that it stands for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.structure import Structure

NUDGE = 1e-7  # of a step, for finite differences of the map from θ to values


class Space:
    """Ties and fixed entries are an index into θ; each parameter's constraint, and then the parts', come on top.

    Some directions of θ change nothing, such as a rotation of the sources. `steps` is the largest sensible move
    of each entry: all damping and bounds are stated in it.
    """

    @torch.inference_mode(False)  # its tensors take part in one autograd call
    def __init__(self, structure: Structure, device: torch.device) -> None:
        self.structure, self._declared = structure, list(structure.parameters.values())
        self._sizes = [each.size for each in self._declared]
        offsets = np.cumsum([0, *self._sizes])
        numbers = [
            np.where(each.numbering() > 0, each.numbering() + offset, 0)
            for each, offset in zip(self._declared, offsets, strict=False)
        ]
        kept, entries = np.unique(np.concatenate([[0], *map(np.ravel, numbers)]), return_inverse=True)
        self._entries = torch.from_numpy(entries[1:])  # for every entry of every parameter: 1 + its place in θ, or 0
        self._index, self.size = self._entries.to(device), len(kept) - 1
        self.places = self._split(self._index[None] - 1)  # of each entry in θ, or −1
        self.steps = self._pooled(
            [torch.tensor(each.full(each.step), dtype=torch.float64)[None] for each in self._declared]
        )[0]
        self._resting = self.steps.new_tensor(np.repeat([each.resting for each in self._declared], self._sizes)) * (
            self._index == 0
        )
        bounds = np.repeat([each.constraint.bounds for each in self._declared], self._sizes, 0)
        self.bounds = self.steps.new_tensor(
            bounds[np.unique(entries[1:], return_index=True)[1][-self.size :]].T
        )  # (2, size), in steps
        self.is_bounded = bool(np.isfinite(bounds).any())
        self._nudges = pad((NUDGE * self.steps).diag(), (0, 0, 1, 0))
        self._in_tables = structure.density(self._split(torch.arange(len(self._entries), device=device)[None])).flat()[
            0
        ]

    @property
    def device(self) -> torch.device:
        return self.steps.device

    def values(self, theta: Tensor) -> Values:
        free = self._split(pad(theta, (1, 0))[:, self._index] + self._resting)
        values = {each.name: each.constraint.value(free[each.name]) for each in self._declared}
        for part in self.structure.parts:
            values |= part.constrained(values)
        return values

    def density(self, theta: Tensor) -> JointDensity:
        return self.structure.density(self.values(theta))

    def theta(self, values: Values, eased: bool = True) -> Tensor:
        """The inverse of `values`, from the CPU; tied entries are averaged. A start is `eased` off limits."""
        pairs = ((each.constraint, values[each.name]) for each in self._declared)
        theta = self._pooled(
            [constraint.free(constraint.eased(value) if eased else value) for constraint, value in pairs]
        )
        return theta.clamp(*self.bounds * self.steps)

    def room(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """How far each entry may move down and up, in steps."""
        return (self.bounds[:, None] - theta / self.steps).unbind()  # type: ignore[return-value]

    def restraints(self, values: Values) -> Tensor:
        """Unit vectors (R, A, size). A move, in steps, that is normal to them all goes in no idle direction."""
        runs = len(next(iter(values.values())))
        vectors = [self.steps.new_zeros(runs, 0, self.size)]
        for name, moves in (idle for part in self.structure.parts for idle in part.idle(values)):
            vectors.append(moves.new_zeros(*moves.shape[:2], self.size))
            vectors[-1][:, :, self.places[name][0]] = moves
        return normalize(torch.cat(vectors, 1) * self.steps, dim=2)

    def missed_curvature(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        """What Gauss–Newton does not see (R, size) of an entry b whose square adds to a variance v: it vanishes at 0.

        The second derivative has 2 ∂/∂v, in which that slope is taken one standard deviation steeper.
        """
        missed = torch.zeros_like(gradient)
        for each in (each for each in self._declared if each.adds_to):
            rows = np.flatnonzero(each.full(each.free)).tolist()
            b, v = (self.places[str(name)].flatten()[rows] for name in (each.name, each.adds_to))
            pull = (-gradient[:, v]).clamp_min(0) + curvature.diagonal(0, 1, 2)[:, v].sqrt()
            missed[:, b] = 2 * pull * self.steps[b].square() / self.steps[v]
        return missed

    def neighbours(self, theta: Tensor) -> Tensor:
        """Each run's θ, followed by θ nudged along each entry in turn: (R × (1 + size), size)."""
        return (theta[:, None] + self._nudges).flatten(0, 1)

    def jacobian(self, quantities: Tensor) -> Tensor:
        """From quantities (…, P) at the `neighbours`, their derivatives (R, size, P) per step of θ."""
        quantities = quantities.unflatten(0, (-1, 1 + self.size))
        return (quantities[:, 1:] - quantities[:, :1]) / NUDGE

    def tables(self, values: Values) -> Tensor:
        """As `JointDensity.flat`."""
        return torch.cat([each.flatten(1) for each in values.values()], 1)[:, self._in_tables]

    def linearised(self, theta: Tensor) -> tuple[Values, Tensor]:
        """The values, and the derivatives (R, size, P) of all the factors' tables."""
        nearby = self.values(self.neighbours(theta))
        return {name: each[:: 1 + self.size] for name, each in nearby.items()}, self.jacobian(self.tables(nearby))

    def _split(self, flat: Tensor) -> Values:
        pieces = zip(self._declared, flat.split(self._sizes, 1), strict=True)
        return {each.name: piece.reshape(len(flat), *each.shape) for each, piece in pieces}

    def _pooled(self, free: list[Tensor]) -> Tensor:
        runs = max(map(len, free))
        flat = torch.cat([each.flatten(1).expand(runs, -1) for each in free], 1)
        sums = flat.new_zeros(runs, 1 + self.size).index_add(1, self._entries, flat)
        return (sums / self._entries.bincount())[:, 1:].to(self._index.device)
