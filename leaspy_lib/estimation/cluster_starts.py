"""Starts for a mixture: Gaussian mixtures fitted to the effects of a single-cluster fit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from leaspy_lib.estimation.starts import distinct
from leaspy_lib.parts.effects import LOG_STD, MEAN, SOURCES, TAU, XI
from leaspy_lib.parts.structure import Tables

RANDOM_TRIALS, ITERATIONS = 16, 30
TIGHT = 0.2  # of a split's variance: SAEM widens a cluster much sooner than it narrows one
MOST_FREE, PINNED = 4, (0.0, -0.6, 0.6)  # starts that choose their slide; slides of the others, in deviations of τ


def cluster_guesses(
    plain: Tables, guess: Tables, effects: Tensor, means: Tensor, n_clusters: int, random: np.random.Generator
) -> Tables:
    """From the plain fit, its first guess, and its subjects' effects and prior means (D, N).

    Moving the reference point by c along the curve adds c e^−ξ to each onset and changes no trajectory. A plain fit
    uses that slide to blur clusters into one normal law. So some mixtures choose their own slide, and others split
    the onsets at slides around the first guess, which lies in the middle of the data.
    """
    std, rate = plain.effects[0, 0, :, LOG_STD].exp(), plain.lines[0, :, 0]
    lag = (-effects[XI]).exp() * (plain.events.numel() == 0)  # a hazard ties the reference point down
    back = rate @ (guess.lines[0, :, -1] - plain.lines[0, :, -1]) / (rate @ rate) / std[TAU]
    points, centred_lag = (effects - means) / std[:, None], lag - lag.mean()
    free = _free_mixtures(points, centred_lag, n_clusters, random)
    pinned = _onset_splits(points, centred_lag, n_clusters, back + torch.tensor(PINNED if lag.any() else PINNED[:1]))
    log_weights, centres, variances, slide = (torch.cat(pair) for pair in zip(free, pinned, strict=True))
    count, slide = len(centres), slide * std[TAU]
    tables = plain.effects.repeat(count, n_clusters, 1, 1)
    tables[..., MEAN] += centres * std
    tables[..., LOG_STD] += variances.log() / 2
    tables[:, :, TAU, MEAN] += slide[:, None] * lag.mean()
    lines, events = plain.lines.repeat(count, 1, 1), plain.events.repeat(count, 1, 1)
    lines[..., -1] += slide[:, None] * lines[..., 0]

    # Sources have unit variance within a cluster, so their spread moves into the loadings.
    within = (log_weights.exp()[..., None] * variances[..., SOURCES]).sum(1).sqrt()[:, None]
    lines[..., 1:-1] *= within
    events[..., 2 : len(std)] *= within
    tables[:, :, SOURCES] /= within[..., None]
    return Tables(lines, tables, log_weights, events, [table.repeat(count, 1, 1) for table in plain.noise])


def _onset_splits(points: Tensor, lag: Tensor, n_clusters: int, slides: Tensor) -> tuple[Tensor, ...]:
    """For each slide, k-means on the onsets alone, as tight clusters."""
    onsets = points[TAU] + slides[:, None] * lag
    low, high = onsets.quantile(torch.tensor([0.02, 0.98], dtype=onsets.dtype), 1)[..., None]
    centres = low.lerp(high, (torch.arange(n_clusters, dtype=onsets.dtype) + 0.5) / n_clusters)
    for _ in range(ITERATIONS // 3):
        members = one_hot((onsets[..., None] - centres[:, None]).abs().argmin(2), n_clusters).double()
        mass = members.sum(1) + 1
        centres = ((onsets[:, None] @ members)[:, 0] + centres) / mass
    means = torch.zeros(*centres.shape, len(points), dtype=centres.dtype)
    variances = torch.ones_like(means)
    means[..., TAU] = centres
    variances[..., TAU] = (((onsets[..., None] - centres[:, None]).square() * members).sum(1) + 0.1) / mass * TIGHT
    return mass.log().log_softmax(1), means, variances, slides


def _free_mixtures(points: Tensor, lag: Tensor, n_clusters: int, random: np.random.Generator) -> tuple[Tensor, ...]:
    """The best distinct diagonal mixtures and their slides, by EM from splits along axes and random centres."""
    size, count = points.shape
    quantiles = ((torch.arange(n_clusters) + 0.5) / n_clusters).double()
    splits = (points.quantile(quantiles, 1)[..., None] * torch.eye(size)).transpose(0, 1)
    means = torch.cat([splits, points.T[torch.from_numpy(random.integers(count, size=(RANDOM_TRIALS, n_clusters)))]])
    variances, log_weights = torch.full_like(means, 0.3), torch.zeros_like(means[..., 0])
    slide = torch.from_numpy(random.normal(0, 1, len(means)) * (np.arange(len(means)) >= size))
    moments = torch.cat(
        [points, points.square(), torch.stack([lag, lag.square(), lag * points[TAU], torch.ones_like(lag)])]
    )
    moments = moments.repeat(len(means), 1, 1)
    for _ in range(ITERATIONS):
        moments[:, TAU] = points[TAU] + slide[:, None] * lag
        moments[:, size + TAU] = moments[:, TAU].square()
        moments[:, -2] = moments[:, TAU] * lag
        constant = log_weights - (means.square() / variances + variances.log()).sum(2) / 2
        joint = torch.cat([means / variances, -0.5 / variances], 2) @ moments[:, : 2 * size] + constant[..., None]
        sums = (joint - joint.amax(1, keepdim=True)).clamp_min(-60).softmax(1) @ moments.mT
        mass = sums[..., -1:] + 1  # an imaginary subject at the centre keeps a cluster from collapsing
        means = sums[..., :size] / mass
        variances = (sums[..., size : 2 * size] + 0.2) / mass - means.square()
        log_weights = mass[..., 0].log().log_softmax(1)
        mean_lag = sums[..., -4] / mass[..., 0]
        tilt = ((sums[..., -2] - sums[..., -4] * means[..., TAU]) / variances[..., TAU]).sum(1)
        move = -tilt / (((sums[..., -3] - sums[..., -4] * mean_lag) / variances[..., TAU]).sum(1) + 1)
        slide += move
        means[..., TAU] += move[:, None] * mean_lag
    ranking = joint.logsumexp(1).sum(1).argsort(descending=True, stable=True).numpy()
    traits = torch.cat([means, log_weights.exp()[..., None]], 2).sort(1).values.flatten(1).numpy() / 2
    kept = distinct(traits, ranking, [], MOST_FREE)
    return log_weights[kept], means[kept], variances[kept], slide[kept]
