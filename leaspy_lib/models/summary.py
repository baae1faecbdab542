"""The rows of `summary()`: every parameter on a readable scale, with its standard error and interval."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.estimation.space import Space
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.parameters import canonical, named
from leaspy_lib.parts.structure import Tables

NORMAL_QUANTILE = 1.959964
FLAT = 0.15  # information, per step squared, under which the data leave a direction open
# A quantity is not identified if a large share of its gradient is open, or a small one that would outweigh its error.
LARGE_SHARE, SMALL_SHARE = 0.15, 0.04


class Scale(NamedTuple):
    """A scale on which an estimate is nearly normal. Intervals are symmetric there."""

    forward: Callable[[Tensor], Tensor]
    back: Callable[[Tensor], Tensor]


PLAIN, LOG, LOGIT = Scale(torch.clone, torch.clone), Scale(torch.log, torch.exp), Scale(torch.logit, torch.sigmoid)
ABOVE_TWO = Scale(lambda value: (value - 2).log(), lambda value: 2 + value.exp())


class Rows(NamedTuple):
    labels: list[str]
    values: Tensor  # (R, rows)
    scale: Scale


def estimates(blueprint: Blueprint, parameters: dict[str, Tensor]) -> pd.DataFrame:
    """One line for each run, and one column for each row of the summary."""
    rows = list(_rows(blueprint, parameters))
    return pd.DataFrame(
        torch.cat([each.values for each in rows], 1).numpy(), columns=[label for each in rows for label in each.labels]
    )


def reported(blueprint: Blueprint, space: Space, theta: Tensor) -> dict[str, Tensor]:
    return named(blueprint, canonical(Tables.of(space.population(theta).map(Tensor.cpu))))


def uncertainty(blueprint: Blueprint, space: Space, theta: Tensor, information: Tensor) -> np.ndarray:
    """Each row's standard error and 95% interval by the delta method, (rows, 3); NaN where it is not identified."""
    rows = list(_rows(blueprint, reported(blueprint, space, space.neighbours(theta))))
    transformed = torch.cat([each.scale.forward(each.values) for each in rows], 1)
    jacobian = space.jacobian(transformed)[0].nan_to_num(0, 0, 0)
    directions = jacobian / jacobian.norm(dim=0).clamp_min(1e-300)

    # Leave out the directions of θ that change nothing, and then those that the data leave open.
    basis = torch.linalg.svd(directions, full_matrices=False).U[:, : blueprint.structure.n_parameters]
    strengths, axes = torch.linalg.eigh(basis.T @ information.cpu().nan_to_num(0, 0, 0) @ basis)
    axes, is_open = basis @ axes, strengths < FLAT
    errors = ((axes[:, ~is_open].T @ jacobian).square() / strengths[~is_open, None]).sum(0).sqrt()
    share, reach = ((axes[:, is_open].T @ each).norm(dim=0) for each in (directions, jacobian))
    errors[(share > LARGE_SHARE) | ((share > SMALL_SHARE) & (reach > errors * FLAT**0.5)) | (errors == 0)] = torch.nan

    offsets = torch.tensor([0, 1e-6, -NORMAL_QUANTILE, NORMAL_QUANTILE], dtype=torch.float64)[:, None]
    points = (transformed[0] + offsets * errors).split([len(each.labels) for each in rows], 1)
    centre, nudged, *ends = torch.cat([each.scale.back(part) for each, part in zip(rows, points, strict=True)], 1)
    table = torch.stack([(nudged - centre).abs() / 1e-6, torch.minimum(*ends), torch.maximum(*ends)], 1)
    return table.where(table.isfinite().all(1, keepdim=True), torch.nan).numpy()


def _rows(blueprint: Blueprint, values: dict[str, Tensor]) -> Iterator[Rows]:
    outcomes, terms = list(blueprint.outcomes), blueprint.terms
    sources, clusters, causes = (
        range(blueprint.n_sources),
        range(blueprint.n_clusters),
        range(1, blueprint.n_events + 1),
    )

    def rows(name: str, value: Tensor, scale: Scale, *axes: range | list[str], only: object = slice(None)) -> Rows:
        labels = product(*axes)
        names = np.array([f"{name}[{','.join(map(str, label))}]" if label else name for label in labels], dtype=object)
        kept = np.arange(len(names)).reshape([len(axis) for axis in axes] or 1)[..., only].ravel()  # type: ignore[index]
        return Rows(names[kept].tolist(), value.flatten(1)[:, kept], scale)

    by_cluster = [clusters] if blueprint.n_clusters > 1 else []
    yield rows("tau_mean", values["tau_mean"], PLAIN, *by_cluster)
    yield rows("tau_std", values["tau_std"], LOG, *by_cluster)
    yield rows("xi_std", values["xi_std"], LOG, *by_cluster)
    if by_cluster:
        yield rows("xi_mean", values["xi_mean"], PLAIN, clusters)
        yield rows("sources_mean", values["sources_mean"], PLAIN, sources, clusters)
        yield rows("probs", values["probs"], LOGIT, clusters)
    yield rows("g", values["g"], Scale(blueprint.curve.from_g, blueprint.curve.to_g), outcomes)
    yield rows("v0", values["v0"], LOG, outcomes)
    yield rows("mixing_matrix", values["mixing_matrix"], PLAIN, sources, outcomes)

    laws = np.array([blueprint.laws[name] for name in outcomes])
    if "noise_std" in values:
        yield rows(
            "noise_std", values["noise_std"], LOG, outcomes, only=np.isin(laws, ["gaussian-diagonal", "student"])
        )
    if "gaussian-scalar" in laws:
        yield rows("noise_std", values["noise_std"][:, laws == "gaussian-scalar"][:, :1], LOG)
    if "student" in laws:
        yield rows("noise_df", values["noise_df"], ABOVE_TWO, outcomes, only=laws == "student")
    for name, top in blueprint.top_levels.items():
        if top > 1:
            yield rows("delays", values[f"delays[{name}]"][:, 1:], LOG, [name], range(2, top + 1))

    if blueprint.n_events:
        yield rows("nu", values["nu"], LOG, causes)
        yield rows("rho", values["rho"], LOG, causes)
        yield rows("zeta", values["zeta"], PLAIN, sources, causes)
    if "tau_effects" in values:
        yield rows("years_earlier", -values["tau_effects"], PLAIN, terms, only=blueprint.acts_on("tau"))
    if "xi_effects" in values:
        yield rows("times_faster", values["xi_effects"].exp(), LOG, terms, only=blueprint.acts_on("xi"))
    if "sources_effects" in values:
        yield rows("source_shift", values["sources_effects"], PLAIN, sources, terms, only=blueprint.acts_on("sources"))
    if "hazard_effects" in values:
        yield rows("hazard_ratio", values["hazard_effects"].exp(), LOG, causes, terms, only=blueprint.acts_on("hazard"))
