"""Starts for a mixture: Gaussian mixtures fitted to the effects of a single-cluster fit."""

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.starts import MOST_STARTS, distinct
from leaspy_lib.parts.effects import LOG_STD, MEAN, SOURCES, TAU, XI
from leaspy_lib.parts.structure import Tables

RANDOM_TRIALS, ITERATIONS = 16, 30


def cluster_guesses(
    plain: Tables, effects: Tensor, means: Tensor, n_clusters: int, random: np.random.Generator
) -> Tables:
    """From the plain fit's tables, and its subjects' effects and prior means (D, N)."""
    std = plain.effects[0, 0, :, LOG_STD].exp()
    lag = (-effects[XI]).exp() * (plain.events.numel() == 0)  # a hazard ties the reference point down
    log_weights, centres, variances, slide = _mixtures(
        (effects - means) / std[:, None], lag - lag.mean(), n_clusters, random
    )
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


def _mixtures(points: Tensor, lag: Tensor, n_clusters: int, random: np.random.Generator) -> tuple[Tensor, ...]:
    """The best distinct diagonal mixtures of points (D, N), by EM from splits along each axis and from random centres.

    Moving the reference point by c along the curve adds c × lag to each onset and changes no trajectory. A plain fit
    uses that freedom to blur clusters into one normal law, so each mixture chooses its own c.
    """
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
    kept = distinct(traits, ranking, [], MOST_STARTS)
    return log_weights[kept], means[kept], variances[kept], slide[kept]
