"""Rival starting values, read off the data in a way that does not depend on the unit of time."""

from typing import NamedTuple

import numpy as np
import torch

from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.curves.line import Line
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.part import Glance
from leaspy_lib.parts.structure import Structure

FEWEST_STARTS, MOST_STARTS = 3, 6
MOST_TRIALS, TRIAL_WORK, REWEIGHTINGS = 32, 2_000_000, 12  # trials × K³ stays under TRIAL_WORK


class Sketch(NamedTuple):
    """A cohort as straight lines in link space."""

    rate: np.ndarray  # (K,)
    offset: np.ndarray  # (K,)
    levels: np.ndarray  # (N, K) subjects' mean links, less the offset; 0 where never observed
    stages: np.ndarray  # (N,)
    link_variance: np.ndarray  # (K,) of the noise, in link space


def first_guesses(structure: Structure, cohort: ScaledCohort, random: np.random.Generator) -> Values:
    """Starts for a single cluster. They differ in which outcomes the sources explain."""
    glance = glance_at(cohort)
    guesses = {"noise_std": glance.noise[None, :, None]}
    if structure.line:
        sketch = _sketch(structure, structure.line, cohort, glance.noise)
        loadings, inflation = _rival_loadings(sketch, structure.effects.sources.size, random)
        glance = glance._replace(onsets=cohort.anchors - sketch.stages)
        guesses = {
            "rate": sketch.rate[None, :, None],
            "offset": sketch.offset[None, :, None],
            "loadings": loadings,
            "noise_std": (glance.noise * inflation)[..., None],
            "tau_mean": np.full((1, 1, 1), glance.onsets.mean()),
            "tau_std": np.full((1, 1, 1), max(glance.onsets.std(), 0.1 * structure.time_scale)),
        }
    runs = len(guesses["noise_std"])
    values = structure.first_values(runs)
    values |= {name: torch.from_numpy(guess).expand(runs, -1, -1) for name, guess in guesses.items() if name in values}
    return structure.guessed(values, glance, lambda part: True)


def glance_at(cohort: ScaledCohort) -> Glance:
    """The noise is that of the changes between visits, drawn a little towards the spread of all values."""
    changes = np.delete(np.diff(cohort.values, axis=0), cohort.starts[1:-1] - 1, 0)
    squares = np.nansum(changes**2, 0) + 2 * (_mean((cohort.values - _mean(cohort.values)) ** 2) + 1e-18)
    return Glance(cohort, cohort.anchors, np.sqrt(squares / (2 * (~np.isnan(changes)).sum(0) + 2)))


def _mean(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, 0) / (~np.isnan(values)).sum(0).clip(min=1)


def _sketch(structure: Structure, line: Line, cohort: ScaledCohort, noise: np.ndarray) -> Sketch:
    observed, curve = ~np.isnan(cohort.values), line.curve
    own = {name: value[..., 0] for name, value in curve.own(structure.first_values()).items()}
    position = torch.from_numpy(np.where(observed, cohort.values, _mean(cohort.values)))
    link = curve.link(position.clamp(0.03, 0.97) if curve.bounded else position, **own)
    links, link_variance = link.numpy(), (noise / curve.with_slope(link.clone(), **own)[1].mean(0).numpy()) ** 2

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
    if line.shared_speed:
        rate = np.full_like(rate, np.exp(np.log(rate).mean()))
    return Sketch(rate, offset, levels, levels @ rate / (seen @ rate**2), link_variance)


def _rival_loadings(sketch: Sketch, n_sources: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct loadings, and by how much each would inflate the noise of every outcome.

    The likelihood has a local optimum for each set of outcomes that the sources could explain, the others getting
    larger noise. Principal axes of the subjects' levels, reweighted by the noise that they leave, have much the same
    optima and cost only K × K algebra. So many are tried, and the best distinct ones are kept.
    """
    size, within = len(sketch.rate), sketch.link_variance
    if size == 1:
        return np.zeros((1, 1, 0)), np.ones((1, 1))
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
