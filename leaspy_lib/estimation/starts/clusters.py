"""Starts for a mixture: Gaussian mixtures fitted to the effects of a single-cluster fit."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from leaspy_lib.estimation.starts.first import MOST_STARTS, distinct
from leaspy_lib.parts.clock import TAU, XI
from leaspy_lib.parts.hazards.latent import LatentWeibull
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.structure import Structure

RANDOM_TRIALS, ITERATIONS = 16, 30
TIGHT = 0.2  # of a split's variance: SAEM widens a cluster much sooner than it narrows one
MOST_FREE, PINNED = 4, (0.0, -0.6, 0.6)  # starts that choose their slide; slides of the others, in deviations of τ


class Mixtures(NamedTuple):
    """Trials, in standard deviations of the plain fit's effects."""

    log_weights: Tensor  # (R, C)
    centres: Tensor  # (R, C, D)
    variances: Tensor  # (R, C, D)
    slide: Tensor  # (R,)


def cluster_guesses(
    structure: Structure, plain: Values, guess: Values, effects: Tensor, means: Tensor, random: np.random.Generator
) -> Values:
    """From the plain fit, its first guess, and its subjects' effects and prior means (D, N).

    Moving the reference point by c along the curve adds c e^−ξ to each onset and changes no trajectory. A plain fit
    uses that slide to blur clusters into one normal law. So some mixtures choose their own slide, and others split
    the onsets at slides around the first guess, which lies in the middle of the data.
    """
    n_clusters, sources = structure.effects.n_clusters, structure.effects.source_rows
    std, rate = torch.ones(sources.stop, dtype=torch.float64), plain["rate"][0, :, 0]
    std[XI], std[TAU] = plain["xi_std"].item(), plain["tau_std"].item()
    lag = (-effects[XI]).exp() * (not isinstance(structure.hazard, LatentWeibull))  # it ties the reference point down
    back = rate @ (guess["offset"][0] - plain["offset"][0])[:, 0] / (rate @ rate) / std[TAU]
    points, centred_lag = (effects - means)[: sources.stop] / std[:, None], lag - lag.mean()
    free = _free_mixtures(points, centred_lag, n_clusters, random)
    pinned = _onset_splits(points, centred_lag, n_clusters, back + torch.tensor(PINNED if lag.any() else PINNED[:1]))
    log_weights, centres, variances, slide = (torch.cat(pair) for pair in zip(free, pinned, strict=True))

    # Sources have unit variance within a cluster, so their spread moves into whatever multiplies them.
    weights, slide = log_weights.exp()[..., None], (slide * std[TAU])[:, None, None]
    within = (weights * variances[..., sources]).sum(1, keepdim=True).sqrt()
    values = structure.first_values() | plain
    values |= {name: values[name] * within for name in ("loadings", "zeta") if name in values}
    values |= {name: values[name] / within.mT for name in ("sources_effects",) if name in values}
    return values | {
        "probs": weights,
        "xi_mean": centres[..., XI, None] * std[XI],
        "tau_mean": plain["tau_mean"] + centres[..., TAU, None] * std[TAU] + slide * lag.mean(),
        "xi_std": variances[..., XI, None].sqrt() * std[XI],
        "tau_std": variances[..., TAU, None].sqrt() * std[TAU],
        "sources_mean": centres[..., sources] / within,
        "offset": plain["offset"] + slide * plain["rate"],
    }


def splits_along_effects(structure: Structure, plain: Values) -> Values:
    """Without a clock: clusters spread along each personal effect in turn, and along all of them."""
    n_clusters, size = structure.effects.n_clusters, structure.effects.personal.size
    directions = torch.cat([torch.full((1, size), size**-0.5), torch.eye(size)]).double()[:MOST_STARTS]
    places = torch.special.ndtri((torch.arange(n_clusters, dtype=torch.float64) + 0.5) / n_clusters)
    values = structure.first_values() | {name: value for name, value in plain.items() if name != "personal_mean"}
    values |= {name: values[name] * 0.7 for name in ("level_std", "slope_on_level", "slope_apart") if name in values}
    return values | {"personal_mean": 1.8 * places[:, None] * directions[:, None]}


def _onset_splits(points: Tensor, lag: Tensor, n_clusters: int, slides: Tensor) -> Mixtures:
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
    return Mixtures(mass.log().log_softmax(1), means, variances, slides)


def _free_mixtures(points: Tensor, lag: Tensor, n_clusters: int, random: np.random.Generator) -> Mixtures:
    """The best distinct diagonal mixtures and their slides, by EM from splits along axes and random centres.

    The slide c adds c × lag to each onset. Its M-step is the regression of the onsets on the lags within clusters:
    Δc = −Σ_c Cov_c(onset, lag) / v_c  /  Σ_c Var_c(lag) / v_c,  with sums over members and the onsets' variances v.
    """
    size, count = points.shape
    quantiles = ((torch.arange(n_clusters) + 0.5) / n_clusters).double()
    splits = (points.quantile(quantiles, 1)[..., None] * torch.eye(size)).transpose(0, 1)
    means = torch.cat([splits, points.T[torch.from_numpy(random.integers(count, size=(RANDOM_TRIALS, n_clusters)))]])
    variances, log_weights = torch.full_like(means, 0.3), torch.zeros_like(means[..., 0])
    slide = torch.from_numpy(random.normal(0, 1, len(means)) * (np.arange(len(means)) >= size))

    # What each subject adds to its cluster's sums. The views are kept up to date as the onsets slide.
    layout = [size, size, 1, 1, 1, 1]
    moments = torch.cat([points, points.square(), torch.stack([lag, lag.square(), lag, torch.ones_like(lag)])])
    moments = moments.repeat(len(means), 1, 1)
    slid, slid_squares, _, _, onset_by_lag, _ = moments.split(layout, 1)
    for _ in range(ITERATIONS):
        slid[:, TAU] = points[TAU] + slide[:, None] * lag
        slid_squares[:, TAU], onset_by_lag[:, 0] = slid[:, TAU].square(), slid[:, TAU] * lag
        constant = log_weights - (means.square() / variances + variances.log()).sum(2) / 2
        joint = torch.cat([means / variances, -0.5 / variances], 2) @ moments[:, : 2 * size] + constant[..., None]
        shares = (joint - joint.amax(1, keepdim=True)).clamp_min(-60).softmax(1)
        totals, squares, lags, lag_squares, products, members = (shares @ moments.mT).split(layout, 2)

        mass = members + 1  # an imaginary subject at the centre keeps a cluster from collapsing
        means, mean_lag = totals / mass, lags / mass
        variances = (squares + 0.2) / mass - means.square()
        log_weights = mass[..., 0].log().log_softmax(1)
        covariance = ((products - lags * means[..., TAU, None]) / variances[..., TAU, None]).sum((1, 2))
        lag_variance = ((lag_squares - lags * mean_lag) / variances[..., TAU, None]).sum((1, 2))
        move = -covariance / (lag_variance + 1)
        slide += move
        means[..., TAU] += move[:, None] * mean_lag[..., 0]
    ranking = joint.logsumexp(1).sum(1).argsort(descending=True, stable=True).numpy()
    traits = torch.cat([means, log_weights.exp()[..., None]], 2).sort(1).values.flatten(1).numpy() / 2
    kept = distinct(traits, ranking, [], MOST_FREE)
    return Mixtures(log_weights[kept], means[kept], variances[kept], slide[kept])
