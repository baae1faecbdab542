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

NORMAL_QUANTILE = 1.959964
UNCERTAINTY = ["std_error", "lower", "upper"]
FLAT = 0.15  # information, per step squared, under which the data leave a direction open
# A quantity is not identified if a large share of its gradient is open, or a small one that would outweigh its error.
LARGE_SHARE, SMALL_SHARE = 0.15, 0.04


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


def uncertainty(blueprint: Blueprint, space: Space, theta: Tensor, information: Tensor) -> pd.DataFrame:
    """Each row's standard error and 95% interval by the delta method; NaN where it is not identified."""
    rows, nearby = list(rows_of(blueprint)), reported_at(space, space.neighbours(theta))
    transformed = torch.cat([each.parameter.constraint.scale.free(each.of(nearby)) for each in rows], 1)
    jacobian = space.jacobian(transformed)[0].nan_to_num(0, 0, 0)
    directions = jacobian / jacobian.norm(dim=0).clamp_min(1e-300)

    # Leave out the directions of θ that change nothing, and then those that the data leave open.
    basis = torch.linalg.svd(directions, full_matrices=False).U[:, : space.structure.n_parameters]
    strengths, axes = torch.linalg.eigh(basis.T @ information.cpu().nan_to_num(0, 0, 0) @ basis)
    axes, is_open = basis @ axes, strengths < FLAT
    errors = ((axes[:, ~is_open].T @ jacobian).square() / strengths[~is_open, None]).sum(0).sqrt()
    share, reach = ((axes[:, is_open].T @ each).norm(dim=0) for each in (directions, jacobian))
    errors[(share > LARGE_SHARE) | ((share > SMALL_SHARE) & (reach > errors * FLAT**0.5)) | (errors == 0)] = torch.nan

    offsets = torch.tensor([0, 1e-6, -NORMAL_QUANTILE, NORMAL_QUANTILE], dtype=torch.float64)[:, None]
    points = zip(rows, (transformed[0] + offsets * errors).split([len(each.labels) for each in rows], 1), strict=True)
    centre, nudged, *ends = torch.cat(
        [each.shown(each.parameter.constraint.scale.value(part)) for each, part in points], 1
    )
    table = torch.stack([(nudged - centre).abs() / 1e-6, torch.minimum(*ends), torch.maximum(*ends)], 1)
    labels = [label for each in rows for label in each.labels]
    return pd.DataFrame(table.where(table.isfinite().all(1, keepdim=True), torch.nan).numpy(), labels, UNCERTAINTY)
