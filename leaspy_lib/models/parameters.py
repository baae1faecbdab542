"""Parameters as users hold them: arrays by name, with outcomes in the user's order. docs/models.md defines each."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.parts.parameter import OUTCOME, Parameter, Values

LARGEST = 1e100


def entries(blueprint: Blueprint, parameter: Parameter) -> np.ndarray:
    """The positions of its entries in the engine's flat order, laid out (rows, columns) as users see them."""
    positions = np.arange(parameter.size).reshape(parameter.shape)
    for number, axis in enumerate((parameter.rows, parameter.columns)):
        if axis.kind == OUTCOME:
            positions = positions.take(blueprint.user_order, number)
    return positions.T if parameter.transposed else positions


def arrays(blueprint: Blueprint, reported: Values, run: int | slice = 0) -> dict[str, np.ndarray]:
    """Of one run, or of several along a first axis. An entry that does not apply is 0."""
    return {
        name: (reported[parameter.name].cpu() * torch.from_numpy(parameter.full(parameter.applies)))
        .flatten(1)
        .numpy()[run][..., positions]
        for name, parameter, positions in _layout(blueprint)
    }


def values_of(blueprint: Blueprint, parameters: Mapping[str, np.ndarray], runs: int = 1) -> Values:
    """The inverse of `arrays`."""
    reported = {name: parameter.neutral.repeat(runs, 1, 1) for name, parameter in blueprint.structure.reported.items()}
    for name, parameter, positions in _layout(blueprint):
        applies = parameter.full(parameter.applies).ravel()[positions]
        reported[parameter.name].flatten(1).numpy()[:, positions[applies]] = parameters[name][..., applies]
    return reported


def checked(blueprint: Blueprint, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Parameters from a user or a file, each in its full shape, or an error that names the faulty one."""
    layout, parameters = list(_layout(blueprint)), {}
    for name in given.keys() - {name for name, _, _ in layout}:
        raise unknown("parameter", name, (name for name, _, _ in layout))
    for name, parameter, positions in layout:
        if name not in given and parameter.absent != "inside" and positions.size:
            raise InputError(f"The parameter {name} is missing. It has the shape {positions.shape}.")
        try:
            value = np.asarray(
                given[name] if name in given else parameter.neutral.numpy().ravel()[positions], dtype=float
            )
            parameters[name] = (
                np.broadcast_to(value, positions.shape).copy() if value.size else value.reshape(positions.shape)
            )
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"The parameter {name} must be numbers in the shape {positions.shape}.") from None
    reported = values_of(blueprint, parameters)
    for name, parameter in blueprint.structure.reported.items():
        own = reported[name]
        views = own, parameter.constraint.free(own), parameter.shown.function(own) if parameter.shown else own
        if not all(view.abs().lt(LARGEST).all() for view in views):
            raise InputError(f"The parameter {parameter.public_name} must be {parameter.constraint.words}.")
    if not all(value.abs().lt(LARGEST).all() for value in blueprint.structure.adopt(reported).values()):
        raise InputError("The parameters put a curve so far to one side that it is flat. Check g.")
    return parameters


def _layout(blueprint: Blueprint) -> Iterator[tuple[str, Parameter, np.ndarray]]:
    """Each array's name, its declaration, and the positions of its entries."""
    for parameter in blueprint.structure.reported.values():
        positions = entries(blueprint, parameter)
        if parameter.split:
            applies = parameter.full(parameter.applies).ravel()
            rows = zip(blueprint.outcomes, positions, strict=True)
            yield from ((f"{parameter.public_name}[{name}]", parameter, row) for name, row in rows if applies[row[0]])
        else:
            axes = (parameter.rows, parameter.columns)[:: -1 if parameter.transposed else 1]
            yield parameter.name, parameter, positions.reshape([axis.size for axis in axes if axis.kind] or [1])
