"""A factor of the joint density of a subject's data and effects, and its derivatives for free.

A factor writes its log density, and the rows whose slopes make up its information. Scores then come from autograd, and
the curvature from differences. A subclass may put tuned kernels in their place, which tests compare with these.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.constants import constant
from leaspy_lib.parts.packing import Packing
from leaspy_lib.parts.parameter import Values

NUDGE = 1e-6


class Terms(NamedTuple):
    """A factor at the draws of some subjects."""

    log_density: Tensor  # (R, G, M, n) for each separate term, or (R, 1, M, n)
    # Numbers (R, G, C, M, n) like standardised residuals: the outer products of their slopes add up to the information.
    # Whatever weighs them is taken at the first draw.
    rows: Callable[[], Tensor]


class Score(NamedTuple):
    """A log density and its exact first derivatives, for every draw."""

    log_density: Tensor  # (R, M, N)
    by_effect: Tensor  # (R, D, M, N)
    by_name: Values  # each (R, rows, columns, M, N)


class Trace(NamedTuple):
    """A log density whose derivatives are worked out once the draws' weights (R, M, N) are known.

    That is much cheaper than a `Score` wherever parameters go through work that all draws share.
    """

    log_density: Tensor
    weighted: Callable[[Tensor], tuple[Tensor, Tensor]]  # in the effects (R, D, M, N), and in the table (R, G, W, ·, N)


class Curvature(NamedTuple):
    """The gradient at one point per subject, and a positive (Gauss–Newton) stand-in for minus the Hessian.

    It only shapes proposals and steps: a rough one costs time, never correctness.
    """

    by_effect: Tensor  # (R, D, N)
    precision: Tensor  # (R, D, D, N)
    cross: Tensor | None = None  # (R, G, W, D, N) between the table and the effects
    own: Callable[[], Tensor] | None = None  # (R, G, W, W) within each row of the table, summed over subjects
    total: Tensor | None = None  # (R,) the log density summed over subjects, which differences give on the way
    by_table: Tensor | None = None  # (R, G, W) and its gradient


@dataclass(frozen=True, eq=False)
class Factor(ABC):
    values: Values  # float64, each (R, rows, columns, 1, 1)
    packing: Packing

    @abstractmethod
    def terms(self, z: Tensor, block: Block) -> list[Terms]:
        """For consecutive runs of the block's subjects, in the precision of `z`."""

    def is_tuned(self, block: Block) -> bool:
        """Whether `score` is a kernel, and so cheaper than `trace`."""
        return False

    @property
    def table(self) -> Tensor:
        """(R, G, W, 1, 1)."""
        return self.packing.table(self.values)

    def with_table(self, table: Tensor) -> Self:
        return replace(self, values=self.packing.named(table))

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        """(R, M, N)."""
        return joined([each.log_density.sum(1) for each in self.terms(z, block)])

    def trace(self, z: Tensor, block: Block, by_draw: bool = False) -> Trace:
        """Every subject gets a copy of the parameters, and with `by_draw` every draw, so that autograd keeps them
        apart."""
        with torch.inference_mode(False), torch.enable_grad():
            table = self.table.to(z.dtype).clone().expand(-1, -1, -1, z.shape[2] if by_draw else 1, z.shape[3])
            leaves = z.clone().requires_grad_(), table.requires_grad_()
            log_density = self.with_table(table).log_density(leaves[0], block)

        def weighted(weights: Tensor) -> tuple[Tensor, Tensor]:
            with torch.inference_mode(False):
                by_effect, by_table = torch.autograd.grad(
                    log_density,
                    leaves,
                    weights.to(log_density.dtype).clone(),
                    retain_graph=True,
                    materialize_grads=True,
                )
            return by_effect, by_table

        return Trace(log_density.detach(), weighted)

    def score(self, z: Tensor, block: Block) -> Score:
        log_density, weighted = self.trace(z, block, by_draw=True)
        by_effect, by_table = weighted(torch.ones_like(log_density))
        return Score(log_density, by_effect, self.packing.named(by_table))

    def total_score(self, z: Tensor, block: Block, weights: Tensor) -> Tensor:
        """The score in the table (R, G, W), summed over one run's draws and subjects with the weights (1, M, N)."""
        runs = len(next(iter(self.values.values())))
        z = z.expand(runs, -1, -1, -1)
        if not self.is_tuned(block):
            return self.trace(z, block).weighted(weights.expand(runs, -1, -1))[1].nan_to_num(0, 0, 0).sum((3, 4))
        return self.packing.table(
            {name: each.flatten(3) @ weights.flatten() for name, each in self.score(z, block).by_name.items()}
        )

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """At a single draw, in float64. Further draws nudge each effect in turn, and then each column of the table."""
        size, factor = z.shape[1], self
        count = size + with_table * self.packing.shape[1]
        moves = pad(torch.eye(count, dtype=z.dtype, device=z.device), (1, 0))[..., None]  # (count, 1 + count, 1)
        if with_table:
            table, steps = self.table, constant(self.packing.steps, z.dtype, z.device)[..., None, None]
            nudges = torch.where(table.abs() > 1e-3 * steps, -NUDGE * table, 1e-3 * NUDGE * steps)  # inside any range
            factor = self.with_table(table + nudges * moves[size:])
        pieces, totals = [], []
        for log_density, rows in factor.terms(z + NUDGE * moves[:size], block):
            at = rows().expand(-1, -1, -1, 1 + count, -1)  # a factor need not depend on the effects
            slopes = (at[:, :, :, 1:] - at[:, :, :, :1]).nan_to_num_(0, 0, 0).transpose(2, 3)  # (R, G, count, C, n)
            by_effect, by_table = slopes[:, :, :size] / NUDGE, slopes[:, :, size:] / nudges if with_table else None
            changes = log_density[:, :, 1:] - log_density[:, :, :1]
            pieces.append(gauss_newton(changes[:, :, :size].sum(1) / NUDGE, by_effect, by_table)[:4])
            totals.append(torch.cat([log_density[:, :, :1], changes[:, :, size:]], 2).sum(3))
        gradient, precision, cross, own = zip(*pieces, strict=True)
        if not with_table:
            return Curvature(joined(gradient), joined(precision))
        total, changes = torch.stack(totals).sum(0).split([1, count - size], 2)
        sums = lambda: torch.stack([each() for each in own]).sum(0), total.sum((1, 2)), changes / nudges[..., 0, 0]
        return Curvature(joined(gradient), joined(precision), joined(cross), *sums)


def gauss_newton(gradient: Tensor, by_effect: Tensor, by_table: Tensor | None) -> Curvature:
    """JᵀJ, from the slopes of C rows in the effects (R, G, D, C, N) and in the table (R, G, W, C, N)."""
    precision = outer_sums(by_effect, by_effect).sum(1)
    if by_table is None:
        return Curvature(gradient, precision)
    return Curvature(
        gradient, precision, outer_sums(by_table, by_effect), lambda: (flat := by_table.flatten(3)) @ flat.mT
    )


def joined(panels: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    """Along the subjects."""
    return torch.cat(panels, -1) if len(panels) > 1 else panels[0]


def combine(weights: Tensor, rows: Tensor) -> Tensor:
    """Linear combinations (R, A, B) of the rows of (R, B, M, N)."""
    return torch.bmm(weights, rows.flatten(2)).unflatten(2, rows.shape[2:])


def outer_sums(left: Tensor, right: Tensor) -> Tensor:
    """Each subject's sum over draws of outer products: (…, A, B, N) from (…, A, M, N) and (…, B, M, N)."""
    if right.shape[-2] == 1:
        return left * right.transpose(-2, -3)
    if not right.shape[-3]:
        return left[..., :0, :]
    return torch.stack([(left * row).sum(-2) for row in right.split(1, -3)], -2)


def block_diagonal(blocks: Tensor) -> Tensor:
    """From (…, G, W, W) to (…, G W, G W)."""
    return blocks.movedim(-3, -1).diag_embed(dim1=-4, dim2=-2).flatten(-2).flatten(-3, -2)
