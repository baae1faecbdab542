"""Rival starting values, read off the data in a way that does not depend on the unit of time."""

from typing import NamedTuple

import numpy as np
import torch

from leaspy_lib.parts.blocks import Cohort
from leaspy_lib.parts.effects import LOG_STD, MEAN, TAU, XI
from leaspy_lib.parts.events import LOG_NU, LOG_RHO
from leaspy_lib.parts.structure import Structure, Tables

FEWEST_STARTS, MOST_STARTS = 3, 6
START_XI_STD, START_SHAPE = 0.5, 2.0
MOST_TRIALS, TRIAL_WORK, REWEIGHTINGS = 32, 2_000_000, 12  # trials × K³ stays under TRIAL_WORK


class Sketch(NamedTuple):
    """A cohort as straight lines in link space."""

    rate: np.ndarray  # (K,)
    offset: np.ndarray  # (K,)
    levels: np.ndarray  # (N, K) subjects' mean links, less the offset; 0 where never observed
    stages: np.ndarray  # (N,)
    noise: np.ndarray  # (K,) on the model's scale
    link_variance: np.ndarray  # (K,) the same noise in link space


def first_guesses(structure: Structure, cohort: Cohort, random: np.random.Generator) -> Tables:
    """Starts for a single cluster. They differ in which outcomes the sources explain."""
    sketch = _sketch(structure, cohort)
    loadings, inflation = _rival_loadings(sketch, structure.n_sources, random)
    onset = cohort.anchors - sketch.stages
    tables = structure.zeros(len(loadings))
    tables.lines[..., 0], tables.lines[..., -1] = torch.from_numpy(sketch.rate), torch.from_numpy(sketch.offset)
    tables.lines[..., 1:-1] = torch.from_numpy(loadings)
    tables.effects[..., XI, LOG_STD] = np.log(START_XI_STD)
    tables.effects[..., TAU, MEAN] = onset.mean()
    tables.effects[..., TAU, LOG_STD] = np.log(max(onset.std(), 0.1 * structure.time_scale))
    for (law, rows, _), table in zip(structure.groups, tables.noise, strict=True):
        table[:] = law.guess(torch.tensor(cohort.values[:, rows]), torch.tensor((sketch.noise * inflation)[:, rows]))
    if structure.n_events:
        _add_events(tables, cohort, onset, structure.time_scale)
    return tables


def _sketch(structure: Structure, cohort: Cohort) -> Sketch:
    observed = ~np.isnan(cohort.values)
    values, n_observed = np.where(observed, cohort.values, 0), observed.sum(0).clip(min=1)
    mean = values.sum(0) / n_observed
    variance = (observed * (values - mean) ** 2).sum(0) / n_observed + 1e-18
    changes = np.delete(np.diff(cohort.values, axis=0), cohort.starts[1:-1] - 1, 0)
    noise = np.sqrt((np.nansum(changes**2, 0) + 2 * variance) / (2 * (~np.isnan(changes)).sum(0) + 2))

    curve, position = structure.curve, torch.from_numpy(np.where(observed, values, mean))
    position = position.clamp(0.03, 0.97) if curve.bounded else position
    link_variance = (noise / curve.derivative(position).mean(0).numpy()) ** 2
    links = curve.link(position).numpy()

    counts = np.add.reduceat(observed, cohort.starts[:-1], dtype=float)
    levels, ages = (
        np.add.reduceat(observed * cells, cohort.starts[:-1]) / counts.clip(min=1)
        for cells in (links, cohort.times[:, None])
    )
    seen = counts > 0
    offset = levels.sum(0) / seen.sum(0).clip(min=1)
    levels = (levels - offset) * seen

    # Slopes within subjects, drawn towards the slope at which age alone would explain half the spread of levels.
    guess = 0.5 * np.sqrt((levels**2).sum(0) / seen.sum(0).clip(min=1) + link_variance / 10) / structure.time_scale
    elapsed = observed * (cohort.times[:, None] - np.repeat(ages, np.diff(cohort.starts), 0))
    trust = guess**2 / link_variance
    rate = ((elapsed * links).sum(0) * trust + guess) / ((elapsed**2).sum(0) * trust + 1)
    rate = np.maximum(rate, 0.2 * guess)
    if structure.shared_speed:
        rate = np.full_like(rate, np.exp(np.log(rate).mean()))
    return Sketch(rate, offset, levels, levels @ rate / (seen @ rate**2), noise, link_variance)


def _rival_loadings(sketch: Sketch, n_sources: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct loadings, and by how much each would inflate the noise of every outcome.

    The likelihood has a local optimum for each set of outcomes that the sources could explain, the others getting
    larger noise. Principal axes of the subjects' levels, reweighted by the noise that they leave, have much the same
    optima and cost only K × K algebra. So many are tried, and the best distinct ones are kept.
    """
    size, within = len(sketch.rate), sketch.link_variance
    covariance = sketch.levels.T @ sketch.levels / len(sketch.levels)
    trials = int(np.clip(TRIAL_WORK // size**3, 2, MOST_TRIALS))
    unexplained = np.diag(covariance) * np.vstack(
        [np.zeros(size), np.ones(size), random.random((trials - 2, size)) ** 4]
    )
    rounds = []
    for _ in range(REWEIGHTINGS):
        scale = (within + unexplained) ** -0.5
        axis = sketch.rate * scale / np.linalg.norm(sketch.rate * scale, axis=1, keepdims=True)
        across = (np.eye(size) - axis[:, :, None] * axis[:, None]) * scale[:, None]
        remainder = across @ covariance @ across.mT
        variances, axes = np.linalg.eigh(remainder)
        leading = axes[..., size - n_sources :] * np.sqrt(variances[:, None, size - n_sources :].clip(min=0))
        unexplained = (remainder.diagonal(0, 1, 2) - (leading**2).sum(2)).clip(min=0) / scale**2
        rounds.append((leading / scale[..., None], np.log1p(unexplained / within) / 2))
    loadings, log_inflation = (np.concatenate(pair) for pair in zip(rounds[-1], rounds[0], strict=True))
    kept = distinct(log_inflation, np.argsort(log_inflation[:trials].sum(1), kind="stable"), [], MOST_STARTS)
    kept = distinct(log_inflation, trials + np.arange(trials), kept, FEWEST_STARTS)  # unrefined ones, for variety
    nudge = random.normal(0, 0.05, loadings[kept].shape) * np.sqrt(within)[:, None]  # zero loadings would stay zero
    return 0.8 * loadings[kept] + nudge, np.exp(log_inflation[kept])


def distinct(traits: np.ndarray, order: np.ndarray, kept: list[int], most: int) -> list[int]:
    """`kept`, and after it the trials in `order` whose traits are unlike those of all before them."""
    for trial in order:
        if len(kept) < most and all(np.abs(traits[trial] - traits[other]).max() > 0.1 for other in kept):
            kept = [*kept, int(trial)]
    return kept


def _add_events(tables: Tables, cohort: Cohort, onset: np.ndarray, time_scale: float) -> None:
    """Slide the reference age back until it precedes nearly all events, and match the number of events."""
    latent = (cohort.exit - onset)[cohort.cause > 0]
    slide = max(0.3 * time_scale - np.quantile(latent, 0.05), 0) if len(latent) else 0.0
    tables.lines[..., -1] -= slide * tables.lines[..., 0]
    tables.effects[..., TAU, MEAN] -= slide
    at_exit, at_entry = ((np.stack([cohort.exit, cohort.entry]) - onset + slide).clip(min=0) ** START_SHAPE).sum(1)
    counts = np.bincount(cohort.cause, minlength=tables.events.shape[1] + 1)[1:] + 0.5
    exposure = at_exit - at_entry + time_scale**START_SHAPE
    tables.events[..., LOG_NU] = torch.from_numpy(np.log(exposure / counts) / START_SHAPE)
    tables.events[..., LOG_RHO] = np.log(START_SHAPE)
