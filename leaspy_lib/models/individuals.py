"""Individual parameters: estimated for a cohort, and as the tables that users hold."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.data import Data, read_table
from leaspy_lib.errors import InputError
from leaspy_lib.estimation.inference.posterior import Sample, even_sample, find_modes, memberships
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import DERIVED
from leaspy_lib.models.result import Result
from leaspy_lib.parts.blocks import Block, pack, subjects_of
from leaspy_lib.parts.chain import Measurements
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.noise.deviations import LEVEL, SLOPE, PersonalLine

MODE_TOLERANCE = 1e-7
FIRST_VISIT = "first_visit"


class Individuals(NamedTuple):
    """One row for each subject."""

    effects: np.ndarray  # (N, D): ξ, τ and the others
    lines: np.ndarray  # (N, 2, K): personal levels and slopes in the engine's order, 0 where there are none
    shares: np.ndarray | None = None  # (N, C): the probability of each cluster


def posterior_modes(density: JointDensity, cohort: ScaledCohort) -> Individuals:
    """The most probable effects, and the mean deviations that go with them."""
    density = replace(density, jacobian=False)

    def modes(block: Block) -> Sample:
        z = find_modes(density, block, MODE_TOLERANCE)[:, :, None]
        return Sample(block, z, z.new_ones(1, 1, z.shape[3]))

    return _averages(density, modes, list(pack(cohort, density.device, torch.float64)))


def posterior_means(density: JointDensity, cohort: ScaledCohort) -> Individuals:
    blocks = pack(cohort, density.device, torch.float32 if density.n_effects else torch.float64)
    return _averages(density, lambda block: even_sample(density, block), list(blocks))


def personalized(result: Result, data: Data, device: torch.device, by_mean: bool) -> pd.DataFrame:
    blueprint, density = result.blueprint, result.density(device)
    cohort, n_clusters = blueprint.cohort(data), blueprint.n_clusters
    means = posterior_means(density, cohort) if by_mean or n_clusters > 1 else None
    table = effects_table(result, data, means if means and by_mean else posterior_modes(density, cohort))
    if n_clusters > 1 and means and means.shares is not None:
        table["cluster"] = means.shares.argmax(1)
        table[[f"prob_cluster_{cluster}" for cluster in range(n_clusters)]] = means.shares
    return table


def shrinkage(result: Result, data: Data, device: torch.device) -> pd.Series:
    blueprint, density = result.blueprint, result.density(device)
    cohort, law, names = blueprint.cohort(data), density.effects.pooled, leading_names(blueprint)
    means, ratios = posterior_means(density, cohort), {}
    if names:
        expected = law.means(subjects_of(cohort, device, torch.float64))[0, 0, :, 0].T.cpu().numpy()
        spreads = np.sqrt(((means.effects - expected) ** 2).mean(0)) * law.normals.scale.flatten().cpu().numpy()
        ratios = {name: spreads[names.index(name)] for name in ("tau", "xi", *names[2:])}
    for column, (kind, k) in line_columns(blueprint).items():
        ratios[column] = (
            np.sqrt((means.lines[:, kind, k] ** 2).mean())
            / result.parameters[f"{(LEVEL, SLOPE)[kind]}_std"][blueprint.engine_order[k]]
        )
    return 1 - pd.Series(ratios, name="shrinkage", dtype=float)


def leading_names(blueprint: Blueprint) -> list[str]:
    """ξ, τ and the sources, in the engine's order."""
    law = blueprint.structure.effects
    return law.effect_names[: law.source_rows.stop]


def line_columns(blueprint: Blueprint) -> dict[str, tuple[int, int]]:
    """The personal levels and slopes that the model has, and their places in `Individuals.lines`."""
    declared = blueprint.structure.reported
    return {
        f"{kind}_{name}": (number, k)
        for number, kind in enumerate((LEVEL, SLOPE))
        if (spread := declared.get(f"{kind}_std"))
        for name, k in zip(blueprint.outcomes, blueprint.user_order, strict=True)
        if spread.full(spread.applies)[k, 0]
    }


def effects_table(result: Result, data: Data, individuals: Individuals) -> pd.DataFrame:
    """`tau`, `xi`, the sources, the space shifts `w_<outcome>` that they add up to, and personal levels and slopes.

    Where a trajectory also depends on the first visit or on covariates, those follow.
    """
    blueprint, names = result.blueprint, leading_names(result.blueprint)
    columns = {name: individuals.effects[:, names.index(name)] for name in ("tau", "xi", *names[2:]) if names}
    if blueprint.n_sources:
        shifts = individuals.effects[:, 2 : len(names)] @ result.parameters["mixing_matrix"]
        columns |= {f"w_{name}": shift for name, shift in zip(blueprint.outcomes, shifts.T, strict=True)}
    columns |= {column: individuals.lines[:, kind, k] for column, (kind, k) in line_columns(blueprint).items()}
    direct = [each.name for each in blueprint.covariates if {"level", "slope", "treatment"} & {*each.targets}]
    if direct or blueprint.trend != "none" or SLOPE in blueprint.deviations or blueprint.association:
        columns[FIRST_VISIT] = data.first_times
    if data.covariates is not None:
        columns |= {name: data.covariates[name].to_numpy() for name in direct if name not in DERIVED}
    if blueprint.acts_on("treatment").any() and data.treatment_starts is not None:
        columns["treatment_start"] = data.treatment_starts
    return pd.DataFrame(columns, index=data.ids)


def individuals_in(table: pd.DataFrame, blueprint: Blueprint) -> tuple[pd.Index, Individuals]:
    """The IDs and effects in a user's table, matched by name. A personal level or slope that it lacks is 0."""
    names = leading_names(blueprint)
    if not isinstance(table, pd.DataFrame) or any(list(table.columns).count(name) != 1 for name in names):
        raise InputError(f"The individual parameters must be a frame with one column each of {', '.join(names)}.")
    ids = pd.Index(table.get("ID", table.index)).rename("ID")
    effects, lines = (
        np.zeros((len(ids), blueprint.structure.n_effects)),
        np.zeros((len(ids), 2, len(blueprint.outcomes))),
    )
    for row, name in enumerate(names):
        effects[:, row] = pd.to_numeric(table[name].to_numpy(), errors="coerce")
    for column, (kind, k) in line_columns(blueprint).items():
        lines[:, kind, k] = pd.to_numeric(table[column].to_numpy(), errors="coerce") if column in table else 0
    if not (ids.astype(str).is_unique and np.isfinite(effects).all() and np.isfinite(lines).all()):
        raise InputError("The individual parameters need one row for each ID, and a finite number in every cell.")
    return ids, Individuals(effects, lines)


def read_individual_parameters(path: str | Path) -> pd.DataFrame:
    """A file of ours or of Leaspy's, indexed by ID."""
    table = read_table(path)
    if "ID" not in table:
        raise InputError("A file of individual parameters needs the columns ID, tau, xi, sources_0, …")
    return table.set_index("ID")


def _averages(density: JointDensity, sample_of: Callable[[Block], Sample], blocks: list[Block]) -> Individuals:
    def of_block(block: Block) -> list[Tensor]:
        sample = sample_of(block)
        weights = sample.weights[0] / sample.weights[0].sum(0, dtype=torch.float64)
        z = density.unfold(sample.z, block)
        lines = torch.cat([_mean_lines(factor, z, weights, block) for factor in density.measurements], 1)
        return [(density.individual(sample.z, block)[0] * weights).sum(1), lines, memberships(density, sample)]

    order = np.concatenate([block.positions for block in blocks]).argsort()
    by_block = zip(*for_each_block(of_block, blocks), strict=True)
    return Individuals(*(torch.cat(each, -1).movedim(-1, 0).cpu().numpy()[order] for each in by_block))


def _mean_lines(factor: Measurements, z: Tensor, weights: Tensor, block: Block) -> Tensor:
    """(2, K, N). Level and slope never change, so the filter's last belief about them is the final one."""
    chain, values = factor.chain, {name: value.to(z.dtype) for name, value in factor.values.items()}
    lines = weights.new_zeros(2, factor.packing.shape[0], z.shape[3])
    if sampled := chain.find(PersonalLine):
        for kind, draws in sampled.line(values, z).items():
            lines[(LEVEL, SLOPE).index(kind)] = (draws[0, :, 0] * weights).sum(1)
    elif chain.deviations:
        for panel in block.panels:
            *_, last = chain.visits(values, z[..., panel.subjects], panel)
            for kind, draws in zip(chain.deviations.kinds, last.after.mean[0].unbind(1), strict=True):
                if kind in (LEVEL, SLOPE):
                    lines[(LEVEL, SLOPE).index(kind), :, panel.subjects] = (draws * weights[:, panel.subjects]).sum(1)
    return lines
