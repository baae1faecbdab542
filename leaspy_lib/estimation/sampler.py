"""The one sampler: weighted draws on a shifted lattice around each subject's mode.

A point of the unit cube maps to effects through a heavy-tailed quantile function and the subject's normal
approximation. Laid with a random shift, a lattice of such points is an importance sample that is far more even
than independent draws. Laid through a chain's current point, and followed by a choice among its points in
proportion to their weights, it is a Gibbs step that leaves the exact posterior invariant; the weighted average
over its points then has no importance-sampling bias, however few they are.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

E_2 = math.exp(-2)


class Proposal(NamedTuple):
    centre: Tensor  # (R, D, N)
    root: Tensor  # (R, D, D, N), upper triangular
    heaviness: float = 1.0  # a factor on the tails of ξ and u
    share: Tensor | None = None  # (R, 1, N) of the draws that come from the prior instead: see `proposals.py`
    needy: Tensor | None = None  # the subjects whom `share` applies to, if not all

    def widened(self, factor: float) -> "Proposal":
        """Along ξ and u."""
        root = self.root.clone()
        root[:, :, :2] *= factor
        return self._replace(root=root)

    def draws(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The effects (R, D, M, N) at points of the unit cube, and their log density (R, M, N)."""
        points = points.clamp(1e-7, 1 - 1e-7)
        complement = 1 - points
        logistic = (points / complement).log_()
        spread, tails = _shape(points.shape[1], self.heaviness, points.device, points.dtype)
        bend = logistic.square().mul_(tails)
        unit = torch.addcmul(logistic, logistic, bend)
        # Each factor is taken e² times, which is 1 on the average log scale, so that their product stays in range.
        log_density = complement.mul_(points).div_(bend.mul_(3 * E_2).add_(E_2)).prod(1).log_()
        root = self.root.to(points.dtype) * spread
        z = self.centre.to(points.dtype)[:, :, None]
        for column, coordinate in zip(root[:, :, :, None].unbind(2), unit[:, :, None].unbind(1), strict=True):
            z = torch.addcmul(z, column, coordinate)
        return z, log_density - (root.diagonal(0, 1, 2).log() + 2).sum(-1)[:, None]

    def log_density(self, z: Tensor) -> Tensor:
        """At any effects. Back-substitution gives x + tails × x³, and Cardano's formula gives x."""
        spread, tails = _shape(z.shape[1], self.heaviness, z.device, z.dtype)
        root, unit = self.root.to(z.dtype) * spread, z - self.centre.to(z.dtype)[:, :, None]
        for row in reversed(range(z.shape[1])):
            unit[:, row] /= root[:, row, row, None]
            unit[:, :row].addcmul_(root[:, :row, row, None], unit[:, row, None], value=-1)
        scale = (3 * tails).sqrt()
        size = unit.abs_().mul_(1.5 * scale)
        cube_root = size.square().add_(1).sqrt_().add_(size).log_().div_(3).exp_()
        bent = cube_root.sub_(cube_root.reciprocal())  # scale × |x|
        tail = bent.div(-scale).clamp_min_(-60).exp_()
        density = tail / (tail + 1).square_().mul_(bent.square_().add_(1))
        return density.log_().sum(1) - root.diagonal(0, 1, 2).log().sum(-1)[:, None]


@cache
def _shape(n_effects: int, heaviness: float, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A draw is spread × (x + tails × x³) for a standard logistic x, whose own deviation is 1 / 0.55.

    Too wide is safe, but its cost compounds with the dimension. So many sources are each drawn more narrowly.
    """
    excess = [min(1, 1.5 / max(n_effects - 2, 1))] * (n_effects - 2)
    width, tails = torch.tensor([[1, 1, *excess], [heaviness, heaviness, *excess]], dtype=dtype, device=device)[
        :, :n_effects
    ]
    return (0.58 + 0.15 * width)[:, None], (0.02 * tails)[:, None, None]


@cache
def lattice(size: int, n_effects: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A rank-one lattice (D, M, 1) that starts at 0, each coordinate chosen to minimise its worst-case error."""
    candidates = np.array([step for step in range(1, size // 2 + 1) if math.gcd(step, size) == 1])
    candidates = candidates[:: -(-len(candidates) // 128)]
    points = np.outer(candidates, np.arange(size)) % size / size
    factors = 1 + 3 * (points * points - points + 1 / 6)
    product, chosen = np.ones(size), []
    for _ in range(n_effects):
        chosen.append(int((factors @ product).round(9).argmin()))
        product *= factors[chosen[-1]]
    return torch.tensor(points[chosen][..., None], dtype=dtype, device=device)


def seeded(random: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(random.integers(2**63)))


def shifted(shift: Tensor, size: int) -> Tensor:
    """`size` points (R, D, M, N) of a lattice through each subject's `shift`."""
    return (shift[:, :, None] + lattice(size, shift.shape[1], shift.device, shift.dtype)).frac_()


def orbit(chain: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """`size` points (R, D, M, N) of a lattice through each chain's point.

    Mirroring the lattice at random gives the chain new neighbours at every step, and jitter lets it go anywhere. Each
    subject reads its own stretch of one row of random numbers, which are dear.
    """
    _, n_effects, n_subjects = chain.shape
    row = torch.rand(
        n_effects * (size + 1) + n_subjects - 1, generator=generator, dtype=chain.dtype, device=chain.device
    )
    uniform = row.unfold(0, n_subjects, 1).unflatten(0, (n_effects, -1))
    mirrored = lattice(size, n_effects, chain.device, chain.dtype) * (uniform[:, :1] - 0.5).sign()
    offsets = mirrored.add_(uniform[:, 1:], alpha=1 / size)
    return ((chain + (2 - offsets[:, 0]))[:, :, None] + offsets).frac_()


def paired(points: Tensor) -> Tensor:
    """Each point followed by its reflection in the centre. Whatever is odd in the effects then nearly cancels."""
    return torch.stack([points, 1 - points], 3).flatten(2, 3)


def choose(weights: Tensor, generator: torch.Generator) -> Tensor:
    """One draw (R, N) for each subject, in proportion to the weights (R, M, N)."""
    level = torch.rand(weights.shape[-1], generator=generator, dtype=weights.dtype, device=weights.device)
    return (weights[:, :-1].cumsum(1) < level).sum(1)


def pick(values: Tensor, chosen: Tensor) -> Tensor:
    """From (R, A, M, N) to (R, A, N)."""
    return values.gather(2, chosen[:, None, None].expand(-1, values.shape[1], 1, -1))[:, :, 0]


def normalise(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Weights that sum to 1 over draws, and each subject's estimated log-likelihood (R, N)."""
    top = log_weights.amax(1, keepdim=True)
    # Negligible weights become exact zeros: such draws can have astronomical scores, and subnormal numbers are slow.
    weights = torch.threshold_((log_weights - top).clamp_min_(-40).exp_(), 1e-13, 0)
    total = weights.sum(1, keepdim=True)
    return weights.div_(total), (total / weights.shape[1]).log_().add_(top)[:, 0]
