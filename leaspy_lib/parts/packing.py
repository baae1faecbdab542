"""Named parameters side by side in one table, which is how derivatives in them are added up and solved for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.parameter import Parameter, Values


@dataclass(frozen=True, eq=False)
class Packing:
    """A table (R, G, W, …) of the parameters that a factor uses.

    With `rows`, the factor has one separate term for each of those rows of its parameters, and the table has a row for
    each. Otherwise it has a single row.
    """

    parameters: list[Parameter]
    rows: slice | None = None

    @cached_property
    def widths(self) -> list[int]:
        return [each.columns.size if self.rows else each.size for each in self.parameters]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start if self.rows else 1, sum(self.widths)

    @cached_property
    def steps(self) -> tuple[tuple[float, ...], ...]:
        """(G, W)."""
        steps = {each.name: torch.from_numpy(np.array(each.full(each.step), float))[None] for each in self.parameters}
        return tuple(map(tuple, self.table(self.select(steps))[0].tolist()))

    def select(self, values: Values) -> Values:
        """The factor's own share of all the model's values."""
        return {
            each.name: values[each.name][:, self.rows] if self.rows else values[each.name] for each in self.parameters
        }

    def table(self, named: Values) -> Tensor:
        pieces = [named[each.name] for each in self.parameters]
        return torch.cat(pieces, 2) if self.rows else torch.cat([each.flatten(1, 2) for each in pieces], 1)[:, None]

    def named(self, table: Tensor) -> Values:
        """The inverse of `table`."""
        pieces = zip(self.parameters, table.split(self.widths, 2), strict=True)
        return {each.name: piece if self.rows else piece[:, 0].unflatten(1, each.shape) for each, piece in pieces}
