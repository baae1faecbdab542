"""The declaration of a parameter. The free vector, summary, report, comparisons and files all follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from leaspy_lib.parts.constraints import REAL, Constraint, Map, same

Values = dict[str, Tensor]  # by name, each (R, rows, columns) and then any axes of draws and subjects


class Axis(NamedTuple):
    kind: str
    labels: tuple[str, ...]  # an empty one is left out of a row's name

    @classmethod
    def of(cls, kind: str, labels: Iterable[object]) -> "Axis":
        return cls(kind, tuple(map(str, labels)))

    @property
    def size(self) -> int:
        return len(self.labels)


NO_AXIS = Axis("", ("",))
# Parameters follow a rotation of the sources, and a new order of clusters or outcomes, along axes of these kinds.
SOURCE, CLUSTER, OUTCOME = "source", "cluster", "outcome"


class Shown(NamedTuple):
    """A parameter as the summary has it, if a monotone function of it reads better."""

    name: str
    function: Map = same


@dataclass(frozen=True, eq=False)
class Parameter:
    """A matrix of numbers. In a part of an outcome's chain, its rows are the outcomes and need not be given.

    `start`, `step`, `free`, `shared` and `applies` broadcast with (rows, columns). An entry that is not free stays
    where its constraint maps 0 to.
    """

    name: str  # what follows a slash only tells apart declarations of different widths
    meaning: str
    constraint: Constraint = REAL
    start: ArrayLike | None = None  # None: where the constraint maps 0 to
    rows: Axis = NO_AXIS
    columns: Axis = NO_AXIS
    step: ArrayLike = 1.0  # the largest sensible move of the free number: all damping and bounds are stated in it
    in_outcome_units: bool = False  # whether `start` and `step` count in an outcome's spread
    free: ArrayLike = True
    shared: ArrayLike = False  # the rows that have one value between them
    applies: ArrayLike = True  # the rows that have this parameter at all; users see 0 for the others
    # Where a model that lacks this parameter lies in one that has it: at an inner point, where the χ² law holds for the
    # likelihood ratio; on a boundary, where it is conservative; where the parameter is open, so that the law fails; or
    # nowhere. At an inner point it may be left out.
    absent: Literal["inside", "boundary", "open", "nowhere"] = "nowhere"
    adds_to: str | None = None  # a `SPREAD` of the same shape, to whose variance this one's square is added
    shown: Shown | None = None
    transposed: bool = False  # whether users see it as (columns, rows)
    split: bool = False  # whether users see one array for each row, as `name[row]`

    @property
    def public_name(self) -> str:
        return self.name.partition("/")[0]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @cached_property
    def size(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def resting(self) -> float:
        """The free number of an entry that is not free: 0, unless the constraint forbids that."""
        return float(self.constraint.bounds[0] > 0)

    @cached_property
    def neutral(self) -> Tensor:
        return self.constraint.value(torch.full((1, *self.shape), self.resting, dtype=torch.float64))

    @cached_property
    def first_value(self) -> Tensor:
        """(1, rows, columns)."""
        return self.neutral if self.start is None else torch.tensor(self.full(self.start), dtype=torch.float64)[None]

    def full(self, field: ArrayLike) -> np.ndarray:
        cells = np.empty(self.shape, np.asarray(field).dtype)
        cells[:] = field
        return cells

    def numbering(self) -> np.ndarray:
        """A number from 1 for each free entry, the same for those that are tied; 0 for the others."""
        numbers, shared = np.arange(1, self.size + 1).reshape(self.shape), self.full(self.shared)
        if shared.any():
            numbers = np.where(shared, numbers[shared.any(1).argmax()], numbers)
        return numbers * self.full(self.free)

    def of_outcomes(self, outcomes: Axis, rows: slice, spreads: np.ndarray) -> "Parameter":
        """With a row for every outcome, of which it applies to `rows`. Those have the `spreads` (rows, 1)."""
        whole = replace(self, rows=outcomes)
        unit = spreads if self.in_outcome_units else 1.0

        def placed(field: ArrayLike, elsewhere: ArrayLike) -> np.ndarray:
            cells = whole.full(elsewhere)
            cells[rows] = field
            return cells

        return replace(
            whole,
            start=None if self.start is None else placed(np.multiply(self.start, unit), whole.neutral[0].numpy()),
            step=placed(np.multiply(self.step, unit**self.constraint.power), 1.0),
            **{name: placed(getattr(self, name), False) for name in ("free", "shared", "applies")},  # type: ignore[arg-type]
        )

    def merged(self, other: "Parameter") -> "Parameter":
        """Two declarations of one name for different outcomes, as one."""
        fields = (
            "step",
            "free",
            "shared",
            "applies",
            *["start"] * (self.start is not None and other.start is not None),
        )
        return replace(
            self,
            **{name: np.where(other.applies, getattr(other, name), getattr(self, name)) for name in fields},
        )


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of a design of covariates, and what each may act on."""

    axis: Axis
    spreads: np.ndarray  # (X,)
    targets: tuple[frozenset[str], ...]

    def on(self, target: str) -> np.ndarray:
        return np.array([target in each for each in self.targets], dtype=bool)

    def slopes(self, target: str, meaning: str, unit: float = 1.0, **more: object) -> list[Parameter]:
        """The declaration of `<target>_effects`, if any covariate acts there."""
        fields = {"free": self.on(target), "step": unit / self.spreads, "absent": "inside"} | more
        return [Parameter(f"{target}_effects", meaning, columns=self.axis, **fields)] * bool(self.on(target).any())  # type: ignore[arg-type]
