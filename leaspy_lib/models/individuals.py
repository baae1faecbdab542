"""Individual parameters: estimated for a cohort, and as the tables that users hold."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.data import read_table
from leaspy_lib.errors import InputError
from leaspy_lib.estimation.posterior import even_sample, find_modes, memberships
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.population import Population

MODE_TOLERANCE = 1e-7


def effect_names(n_sources: int) -> list[str]:
    """In the engine's order."""
    return ["xi", "tau", *(f"sources_{source}" for source in range(n_sources))]


def posterior_modes(population: Population, cohort: Cohort, device: torch.device) -> np.ndarray:
    """(N, D): the most probable (ξ, τ, s)."""
    population = replace(population, jacobian=False)

    def modes(block: Block) -> Tensor:
        return population.individual(find_modes(population, block, MODE_TOLERANCE)[:, :, None], block)[0, :, 0]

    return _by_subject(modes, list(pack(cohort, device, torch.float64)))


def posterior_means(population: Population, cohort: Cohort, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """The effects (N, D), and the probability of each cluster (N, C)."""

    def means(block: Block) -> Tensor:
        sample = even_sample(population, block)
        totals = (population.individual(sample.z, block)[0] * sample.weights).sum(1)
        return torch.cat([totals / sample.weights.sum(1, dtype=totals.dtype), memberships(population, sample)])

    both = _by_subject(means, list(pack(cohort, device, torch.float32)))
    return both[:, : population.n_effects], both[:, population.n_effects :]


def _by_subject(work: Callable[[Block], Tensor], blocks: list[Block]) -> np.ndarray:
    """Each block's answer (A, n), as one row for each subject of the cohort."""
    rows = torch.cat(list(for_each_block(work, blocks)), 1).T.cpu().numpy()
    return rows[np.concatenate([block.subjects for block in blocks]).argsort()]


def effects_table(ids: pd.Index, effects: np.ndarray, mixing_matrix: np.ndarray, outcomes: list[str]) -> pd.DataFrame:
    """`tau`, `xi`, the sources, and the space shift `w_<outcome>` that they add up to."""
    xi, tau, *sources = effect_names(len(mixing_matrix))
    shifts = [f"w_{name}" for name in outcomes] if sources else []
    values = np.hstack([effects[:, [1, 0]], effects[:, 2:], (effects[:, 2:] @ mixing_matrix)[:, : len(shifts)]])
    return pd.DataFrame(values, index=ids, columns=[tau, xi, *sources, *shifts])


def effects_of(table: pd.DataFrame, n_sources: int) -> tuple[pd.Index, np.ndarray]:
    """The IDs and the effects (N, D) in a user's table, matched by name."""
    names = effect_names(n_sources)
    if not isinstance(table, pd.DataFrame) or any(list(table.columns).count(name) != 1 for name in names):
        raise InputError(f"The individual parameters must be a frame with one column each of {', '.join(names)}.")
    ids = pd.Index(table.get("ID", table.index)).rename("ID")
    effects = np.column_stack([pd.to_numeric(table[name].to_numpy(), errors="coerce") for name in names]).astype(float)
    if not ids.astype(str).is_unique or not np.isfinite(effects).all():
        raise InputError("The individual parameters need one row for each ID, and a finite number in every cell.")
    return ids, effects


def read_individual_parameters(path: str | Path) -> pd.DataFrame:
    """A file of ours or of Leaspy's, indexed by ID."""
    table = read_table(path)
    if "ID" not in table:
        raise InputError("A file of individual parameters needs the columns ID, tau, xi, sources_0, …")
    return table.set_index("ID")
