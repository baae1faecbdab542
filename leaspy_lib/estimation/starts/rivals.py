"""A model starts from the fit of a simpler one: a mixture from one cluster, and a rich model from Leaspy's."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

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
    plain, modes = simple.density(theta), [centre[:, :, None] for centre in state.centres]
    effects = torch.cat(list(map(plain.individual, modes, blocks)), 3)[0, :, 0]
    means = torch.cat([plain.effects.means(block.subjects)[0, 0, :, 0] for block in blocks], 1)
    return cluster_guesses(structure, found, guesses, effects.cpu(), means.cpu(), random)


def extended(structure: Structure, simpler: Structure, found: Values, cohort: ScaledCohort) -> Values:
    """The values `found` for a simpler model, with the starts of the parts that it lacks."""
    values, glance = structure.first_values(), glance_at(cohort)
    shared = {name: value for name, value in found.items() if name in values and value.shape == values[name].shape}
    values |= shared
    for part in structure.parts:
        if not set(part.names) <= simpler.parameters.keys():
            values |= {name: value for name, value in part.guess(values, glance).items() if name not in shared}
    return values


def _between_ends(cohort: ScaledCohort) -> tuple[Values, ScaledCohort]:
    """Starts for learned ends, and the cohort on the scale where they are 0 and 1, so that every outcome rises.

    They are 0 and 1 in either order if the values fill much of that range, and else lie a little outside the values.
    """
    lowest, highest = np.nanquantile(cohort.values, [0.002, 0.998], axis=0)
    margin = (highest - lowest) / 10 + 1e-12
    fits = (lowest > -0.3) & (highest < 1.3) & (highest - lowest > 0.3)
    bottom, top = np.where(fits, 0, lowest - margin), np.where(fits, 1, highest + margin)
    elapsed = cohort.times - np.repeat(cohort.anchors, np.diff(cohort.starts))
    rises = np.nansum(elapsed[:, None] * (cohort.values - np.nanmean(cohort.values, 0)), 0) >= 0
    low, high = np.where(rises, bottom, top), np.where(rises, top, bottom)
    beyond = None if cohort.beyond is None else np.where(rises, cohort.beyond, -cohort.beyond)
    ends = {"low_end": torch.from_numpy(low)[None, :, None], "high_end": torch.from_numpy(high)[None, :, None]}
    return ends, replace(cohort, values=(cohort.values - low) / (high - low), beyond=beyond)


def _in_units_of(ends: Values, found: Values) -> Values:
    if not ends:
        return found
    span: Tensor = (ends["high_end"] - ends["low_end"]).abs()
    return found | ends | {"noise_std": found["noise_std"] * span}
