"""Parameters by their published names, to and from the engine's tables. docs/models.md defines each."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.errors import InputError, unknown
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.parts.effects import LOG_STD, MEAN, SLOPES, SOURCES, TAU, XI
from leaspy_lib.parts.events import LOG_NU, LOG_RHO
from leaspy_lib.parts.noise import Ordinal, Student
from leaspy_lib.parts.structure import Tables

POSITIVE = ("v0", "tau_std", "xi_std", "nu", "rho", "probs")
ZERO_BY_DEFAULT = ("xi_mean", "sources_mean", "zeta", "tau_effects", "xi_effects", "sources_effects", "hazard_effects")


def canonical(tables: Tables) -> Tables:
    """Sources on their principal axes, largest first, with the largest loading positive; clusters by onset."""
    lines, effects, events = tables.lines.clone(), tables.effects.clone(), tables.events.clone()
    loadings = lines[..., 1:-1]
    rotation = torch.linalg.eigh(loadings.mT @ loadings).eigenvectors.flip(-1)
    rotated = loadings @ rotation
    largest = rotated.gather(1, rotated.abs().argmax(1, keepdim=True))
    rotation = rotation * torch.ones_like(largest).copysign(largest)
    lines[..., 1:-1] = loadings @ rotation
    effects[:, :, SOURCES] = rotation.mT[:, None] @ effects[:, :, SOURCES]
    events[..., 2 : lines.shape[2]] = events[..., 2 : lines.shape[2]] @ rotation
    order = effects[:, :, TAU, MEAN].argsort(1)
    effects = effects.take_along_dim(order[..., None, None], 1)
    return Tables(lines, effects, tables.log_weights.gather(1, order), events, tables.noise)


def centred(tables: Tables) -> Tables:
    """The same model with ξ and the sources averaging zero, as every fit has them."""
    lines, effects, events = tables.lines.clone(), tables.effects.clone(), tables.events.clone()
    means = tables.log_weights.exp()[:, None] @ effects[..., MEAN]
    means[..., TAU] = 0
    effects[..., MEAN] -= means
    lines[..., -1] += (lines[..., 1:-1] * means[..., SOURCES]).sum(2)
    lines[..., 0] *= means[..., XI].exp()
    shift = (events[..., 2 : lines.shape[2]] * means[..., SOURCES]).sum(2)
    events[..., LOG_NU] -= means[..., XI] + shift / events[..., LOG_RHO].exp()
    return tables._replace(lines=lines, effects=effects, events=events)


def named(blueprint: Blueprint, tables: Tables) -> dict[str, Tensor]:
    """Every run's parameters, with outcomes in the user's order. A noise parameter that does not apply is 0."""
    curve, size, order = blueprint.curve, tables.lines.shape[2], torch.from_numpy(blueprint.user_order)
    lines, effects, events = tables.lines[:, order], tables.effects, tables.events
    rate, offset = lines[..., 0], lines[..., -1]
    slope = curve.derivative(curve.position(offset.clone()))
    values = {"g": curve.to_g(offset), "v0": rate * slope, "mixing_matrix": lines[..., 1:-1].mT * slope[:, None]}
    for name, row in (("tau", TAU), ("xi", XI)):
        values |= {f"{name}_mean": effects[:, :, row, MEAN], f"{name}_std": effects[:, :, row, LOG_STD].exp()}

    std, freedom = torch.zeros_like(rate), torch.zeros_like(rate)
    for (law, rows, _), table in zip(blueprint.structure.groups, tables.noise, strict=True):
        if not isinstance(law, Ordinal):
            std[:, rows] = table[..., 0].exp()
        elif law.width:
            delays = pad(table, (1, 0)) / tables.lines[:, rows, :1]
            values |= {f"delays[{name}]": delays[:, k] for k, name in enumerate(blueprint.engine_names[rows])}
        if isinstance(law, Student):
            freedom[:, rows] = 2 + table[..., 1].exp()
    if len(blueprint.top_levels) < len(blueprint.outcomes):
        values["noise_std"] = std[:, order]
    if "student" in blueprint.laws.values():
        values["noise_df"] = freedom[:, order]

    if blueprint.n_clusters > 1:
        values |= {"probs": tables.log_weights.exp(), "sources_mean": effects[:, :, SOURCES, MEAN].mT}
    if blueprint.n_events:
        values |= {"nu": events[..., LOG_NU].exp(), "rho": events[..., LOG_RHO].exp(), "zeta": events[..., 2:size].mT}
    slopes = effects[:, 0, :, SLOPES]
    by_target = {
        "tau": slopes[:, TAU],
        "xi": slopes[:, XI],
        "sources": slopes[:, SOURCES],
        "hazard": events[..., size:],
    }
    return values | {f"{target}_effects": each for target, each in by_target.items() if blueprint.acts_on(target).any()}


def tabled(blueprint: Blueprint, parameters: dict[str, np.ndarray]) -> Tables:
    """The inverse of `named`, for one run of checked parameters."""
    values = {name: torch.tensor(value) for name, value in parameters.items()}
    tables, curve, order = blueprint.structure.zeros(), blueprint.curve, torch.from_numpy(blueprint.engine_order)
    lines, effects, events, size = tables.lines[0], tables.effects[0], tables.events[0], blueprint.n_sources + 2
    offset = curve.from_g(values["g"])
    slope = curve.derivative(curve.position(offset.clone()))
    lines[:] = torch.cat([values["v0"][None] / slope, values["mixing_matrix"] / slope, offset[None]]).T[order]
    for name, row in (("tau", TAU), ("xi", XI)):
        effects[:, row, MEAN], effects[:, row, LOG_STD] = values[f"{name}_mean"], values[f"{name}_std"].log()
        effects[:, row, SLOPES] = values.get(f"{name}_effects", 0)
    effects[:, SOURCES, SLOPES] = values.get("sources_effects", 0)

    for (law, rows, _), table in zip(blueprint.structure.groups, tables.noise, strict=True):
        if not isinstance(law, Ordinal):
            table[..., 0] = values["noise_std"][order][rows].log()
        elif law.width:
            table[0] = (
                torch.stack([values[f"delays[{name}]"][1:] for name in blueprint.engine_names[rows]]) * lines[rows, :1]
            )
        if isinstance(law, Student):
            table[..., 1] = (values["noise_df"][order][rows] - 2).log()

    if blueprint.n_clusters > 1:
        tables.log_weights[0] = values["probs"].log().log_softmax(0)
        effects[:, SOURCES, MEAN] = values["sources_mean"].T
    if blueprint.n_events:
        events[:, LOG_NU], events[:, LOG_RHO] = values["nu"].log(), values["rho"].log()
        events[:, 2:size], events[:, size:] = values["zeta"].T, values.get("hazard_effects", 0)
    return tables


def checked(blueprint: Blueprint, given: dict) -> dict[str, np.ndarray]:
    """Parameters from a user or a file, each in its full shape, or an error that names the faulty one."""
    shapes = {name: tuple(value.shape[1:]) for name, value in named(blueprint, blueprint.structure.zeros()).items()}
    parameters = {}
    for name in given.keys() - shapes.keys():
        raise unknown("parameter", name, shapes)
    for name, shape in shapes.items():
        if name not in given and name not in ZERO_BY_DEFAULT and 0 not in shape:
            raise InputError(f"The parameter {name} is missing. It has the shape {shape}.")
        try:
            value = np.asarray(given.get(name, 0), dtype=float)
            parameters[name] = np.broadcast_to(value, shape).copy() if value.size else value.reshape(shape)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"The parameter {name} must be numbers in the shape {shape}.") from None
        largest = 700 if name in ("xi_effects", "hazard_effects") else 1e100  # those are reported as factors
        if not (np.abs(value) < largest).all() or (name in POSITIVE and not (value > 1e-100).all()):
            raise InputError(f"The parameter {name} must be finite{' and positive' * (name in POSITIVE)}.")
    tables = tabled(blueprint, parameters)
    free_noise = [group.law.free(table) for group, table in zip(blueprint.structure.groups, tables.noise, strict=True)]
    if not all(table.isfinite().all() for table in [*tables.all(), *free_noise]):
        raise InputError("The parameters g, noise_std, noise_df or delays are outside their possible range.")
    return parameters
