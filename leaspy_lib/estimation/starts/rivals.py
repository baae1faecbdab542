"""A model starts from the fit of a simpler one: a mixture from one cluster, and a rich model from Leaspy's."""

from dataclasses import replace

import numpy as np
import torch

from leaspy_lib.estimation import exact
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.starts.clusters import cluster_guesses, splits_along_effects
from leaspy_lib.estimation.starts.first import first_guesses, glance_at
from leaspy_lib.estimation.starts.race import LONGEST_RACE, race
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.structure import Structure

ROUGH_RACE = 10  # iterations of a model that only lends its parameters to a richer one


def rivals(space: Space, cohort: ScaledCohort, blocks: list[Block], random: np.random.Generator) -> Values:
    structure, simpler = space.structure, space.structure.simpler
    if simpler is None:
        return first_guesses(structure, cohort, random)
    simple, ends = Space(simpler, space.device), Values()
    if "low_end" in structure.parameters.keys() - simpler.parameters.keys():
        ends, cohort = _between_ends(cohort)
        blocks = list(pack(cohort, space.device, blocks[0].dtype))
    guesses, mixed = rivals(simple, cohort, blocks, random), structure.effects.n_clusters > 1
    if simpler.n_effects:
        state, _ = race(simple, guesses, blocks, random, LONGEST_RACE if mixed else ROUGH_RACE, lambda *_: None)
        theta = state.theta
    else:
        theta = exact.climb(simple, simple.theta(guesses), list(pack(cohort, space.device, torch.float64)))[0].theta[
            -1:
        ]
    found = {name: value.cpu() for name, value in simple.values(theta).items()}
    if not mixed:
        return extended(structure, simpler, _in_units_of(ends, found), cohort)
    if not structure.line:
        return splits_along_effects(structure, found)
    plain, modes = simple.density(theta), [each.mode[:, :, None] for each in state.walkers]
    effects = torch.cat(list(map(plain.individual, modes, blocks)), 3)[0, :, 0]
    means = torch.cat([plain.effects.means(block.subjects)[0, 0, :, 0] for block in blocks], 1)
    return cluster_guesses(structure, found, guesses, effects.cpu(), means.cpu(), random)


def extended(structure: Structure, simpler: Structure, found: Values, cohort: ScaledCohort) -> Values:
    """The values `found` for a simpler model, with the starts of the parts that it lacks."""
    values, glance = structure.first_values(), glance_at(cohort)
    shared = {name: value for name, value in found.items() if name in values and value.shape == values[name].shape}
    return (
        structure.guessed(values | shared, glance, lambda part: not set(part.names) <= simpler.parameters.keys())
        | shared
    )


def _between_ends(cohort: ScaledCohort) -> tuple[Values, ScaledCohort]:
    """Starts for learned ends, and the cohort on the scale where they are 0 and 1, so that every outcome rises.

    A curve rests at its first end, where many values lie, and few subjects get near the other.
    """
    elapsed = cohort.times - np.repeat(cohort.anchors, np.diff(cohort.starts))
    rises = np.nansum(elapsed[:, None] * (cohort.values - np.nanmean(cohort.values, 0)), 0) >= 0
    ends_if = np.nanquantile(cohort.values, [[0.08, 0.998], [0.92, 0.002]], axis=0)
    low, high = np.where(rises, *ends_if)
    high = np.where(high == low, low + np.where(rises, 1, -1) * np.nanstd(cohort.values, 0), high)
    beyond = None if cohort.beyond is None else np.where(rises, cohort.beyond, -cohort.beyond)
    ends = {"low_end": torch.from_numpy(low)[None, :, None], "span": torch.from_numpy(high - low)[None, :, None]}
    return ends, replace(cohort, values=(cohort.values - low) / (high - low), beyond=beyond)


def _in_units_of(ends: Values, found: Values) -> Values:
    if not ends:
        return found
    return found | ends | {"noise_std": found["noise_std"] * ends["span"].abs()}
