"""The rows of `summary()`: every free parameter on a readable scale, with its standard error and interval."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.estimation.space import Space
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.parameters import entries
from leaspy_lib.parts.constraints import same
from leaspy_lib.parts.parameter import OUTCOME, SOURCE, Parameter, Values


class Rows(NamedTuple):
    """Those of one parameter."""

    parameter: Parameter
    positions: np.ndarray
    labels: list[str]

    def of(self, reported: Values) -> Tensor:
        """(R, rows)."""
        return reported[self.parameter.name].flatten(1)[:, self.positions]

    def shown(self, values: Tensor) -> Tensor:
        return (self.parameter.shown.function if self.parameter.shown else same)(values)

    def label_on(self, kind: str) -> list[str | None]:
        """Each row's place on the axis of this kind."""
        rows, columns = self.parameter.rows, self.parameter.columns
        if kind not in (rows.kind, columns.kind):
            return [None] * len(self.positions)
        axis, places = (
            (rows, self.positions // columns.size) if kind == rows.kind else (columns, self.positions % columns.size)
        )
        return [axis.labels[place] for place in places]


def rows_of(blueprint: Blueprint) -> Iterator[Rows]:
    """Tied entries have one row, without their outcome."""
    for parameter in blueprint.structure.reported.values():
        positions = entries(blueprint, parameter).ravel()
        numbers, shared = parameter.numbering().ravel()[positions], parameter.full(parameter.shared).ravel()
        positions = positions[np.sort(np.unique(numbers, return_index=True)[1])]
        positions = positions[parameter.full(parameter.free).ravel()[positions]]
        name, labels = parameter.shown.name if parameter.shown else parameter.public_name, []
        for position in positions:
            row, column = divmod(position, parameter.columns.size)
            index = ["" if shared[position] else parameter.rows.labels[row], parameter.columns.labels[column]]
            inside = ",".join(filter(None, index[:: -1 if parameter.transposed else 1]))
            labels.append(f"{name}[{inside}]" if inside else name)
        if labels:
            yield Rows(parameter, positions, labels)


def descriptions(blueprint: Blueprint) -> pd.DataFrame:
    """By row: its `meaning` in words, and the `outcome` and the `source` that it is about, if any."""
    tables = [
        pd.DataFrame(
            {"meaning": rows.parameter.meaning, "outcome": rows.label_on(OUTCOME), "source": rows.label_on(SOURCE)},
            rows.labels,
        )
        for rows in rows_of(blueprint)
    ]
    return pd.concat(tables).rename_axis("parameter")


def estimates(blueprint: Blueprint, reported: Values) -> pd.DataFrame:
    """One line for each run, and one column for each row of the summary."""
    rows = list(rows_of(blueprint))
    values = torch.cat([each.shown(each.of(reported)) for each in rows], 1)
    return pd.DataFrame(values.numpy(), columns=[label for each in rows for label in each.labels])


def reported_at(space: Space, theta: Tensor) -> Values:
    """On the CPU, with sources and clusters in their canonical form."""
    return space.structure.report(
        space.structure.canonical({name: each.cpu() for name, each in space.values(theta).items()})
    )
