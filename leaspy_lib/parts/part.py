"""What the engine asks of a part: one factor of the joint density of a subject's data and effects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block


class Score(NamedTuple):
    """A log density and its exact first derivatives, for every draw."""

    log_density: Tensor  # (R, M, N)
    by_effect: Tensor  # (R, D, M, N)
    by_table: Tensor  # (R, G, W, M, N)


class Curvature(NamedTuple):
    """The gradient at one point per subject, and a positive (Gauss–Newton) stand-in for minus the Hessian.

    It only shapes proposals and steps: a rough one costs time, never correctness.
    """

    by_effect: Tensor  # (R, D, N)
    precision: Tensor  # (R, D, D, N)
    cross: Tensor | None = None  # (R, G, W, D, N) between the table and the effects
    own: Tensor | None = None  # (R, G, W, W) within each row of the table, summed over subjects


@dataclass(frozen=True)
class Part(ABC):
    """Its parameters are a float64 table (R, G, W), whose G rows enter separate terms of the log density."""

    table: Tensor

    @abstractmethod
    def log_density(self, z: Tensor, block: Block) -> Tensor:
        """(R, M, N)."""

    @abstractmethod
    def score(self, z: Tensor, block: Block) -> Score: ...

    @abstractmethod
    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """At a single draw, M = 1."""


def curvature_of_rows(gradient: Tensor, by_effect: Tensor, by_table: Tensor | None) -> Curvature:
    """JᵀJ, when each row of the table has one residual with Jacobians (R, G, D, N) and (R, G, W, N)."""
    precision = (by_effect[:, :, :, None] * by_effect[:, :, None]).sum(1)
    if by_table is None:
        return Curvature(gradient, precision)
    return Curvature(gradient, precision, by_table[:, :, :, None] * by_effect[:, :, None], by_table @ by_table.mT)


def combine(weights: Tensor, rows: Tensor) -> Tensor:
    """Linear combinations (R, A, B) of the rows of (R, B, M, N)."""
    return torch.bmm(weights, rows.flatten(2)).unflatten(2, rows.shape[2:])


def outer_sums(left: Tensor, right: Tensor) -> Tensor:
    """Each subject's sum over draws of outer products: (…, A, B, N) from (…, A, M, N) and (…, B, M, N)."""
    return torch.stack([(left * row).sum(-2) for row in right.split(1, -3)], -2)


def block_diagonal(blocks: Tensor) -> Tensor:
    """From (…, G, W, W) to (…, G W, G W)."""
    return blocks.movedim(-3, -1).diag_embed(dim1=-4, dim2=-2).flatten(-2).flatten(-3, -2)
