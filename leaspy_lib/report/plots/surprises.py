"""Residuals that are independent and standard normal if the model is right, whatever its noise law."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from leaspy_lib.data import Data
from leaspy_lib.errors import unknown
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.evaluation.refits import repeated
from leaspy_lib.models import Model
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.report.figures import BLUE, GREY, given_or_new, literal, title

MOST_FORECASTS, MOST_VISITS, MOST_LAGS, FEWEST_PAIRS = 600, 12, 5, 10
PROBABILITIES = ndtr(np.linspace(-2.8, 2.8, 29))


def forecast_residuals(model: Model, data: Data) -> pd.DataFrame:
    """By subject and visit: each measurement's rank in its forecast from the earlier visits, as a normal score.

    The rank is drawn at random between the quantiles on either side, which also spreads out ties and levels
    (Dunn and Smyth's quantile residuals). A sample of subjects gives about 600 visits.
    """
    data = model.prepared(data).without_events()
    data = data.keep_visits(visit_ranks(data) < MOST_VISITS)
    data = data.take(data.visit_counts > 1)
    data = sample(data, int(MOST_FORECASTS / (data.visit_counts.mean() - 1)))
    later = np.flatnonzero(ranks := visit_ranks(data))
    subjects, ranks = data.subject_of_visit[later], ranks[later]
    copies = repeated(data, subjects)
    known = copies.keep_visits(visit_ranks(copies) < ranks[copies.subject_of_visit])
    times = pd.DataFrame({"ID": known.ids, "TIME": data.times[later]})
    quantiles, measured = model.forecast_quantiles(known, times, PROBABILITIES.tolist()), data.values[later]
    tied = np.isclose(quantiles, measured[..., None], rtol=1e-6, atol=0)
    below, edges = ((quantiles < measured[..., None]) & ~tied).sum(2), np.r_[0, PROBABILITIES, 1]
    scores = ndtri(np.random.default_rng(0).uniform(edges[below], edges[below + tied.sum(2) + 1]))
    index = pd.MultiIndex.from_arrays([subjects, ranks], names=["subject", "visit"])
    return pd.DataFrame(np.where(np.isnan(measured), np.nan, scores), index, list(model.outcomes))


def _scores(residuals: pd.DataFrame, outcome: str) -> pd.Series:
    if outcome not in residuals:
        raise unknown("outcome", outcome, residuals.columns)
    return residuals[outcome].dropna()


def residual_quantiles(residuals: pd.DataFrame, outcome: str, ax: Axes | None = None) -> Axes:
    """Quantiles of `forecast_residuals` against the normal law's, over the band that chance allows each of them."""
    scores, ax, normal = _scores(residuals, outcome), given_or_new(ax), np.linspace(-2.5, 2.5, 21)
    share, density = ndtr(normal), np.exp(-(normal**2) / 2) / np.sqrt(2 * np.pi)
    reach = 1.96 * np.sqrt(share * (1 - share) / max(len(scores), 1)) / density
    ax.fill_between(normal, normal - reach, normal + reach, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(normal, scores.quantile(share), "o", color=BLUE, markersize=3)
    ax.set(xlabel="Normal quantile", ylabel="Residual quantile")
    title(ax, literal(outcome, 34, lines=1))
    return ax


def serial_correlation(residuals: pd.DataFrame, outcome: str, ax: Axes | None = None) -> Axes:
    """The correlation of `forecast_residuals` that lie some visits apart, over the range that chance allows."""
    scores, ax = _scores(residuals, outcome), given_or_new(ax)
    pairs = {lag: scores.groupby("subject").shift(lag).dropna() for lag in range(1, MOST_LAGS + 1)}
    lags = [lag for lag, earlier in pairs.items() if len(earlier) >= FEWEST_PAIRS]
    reach = np.array([1.96 / len(pairs[lag]) ** 0.5 for lag in lags])
    ax.bar(lags, 2 * reach, 0.5, -reach, color=GREY, alpha=0.25)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(lags, [scores.corr(pairs[lag]) for lag in lags], "o", color=BLUE)
    ax.use_sticky_edges = False
    ax.set(xlabel="Visits apart", ylabel="Correlation", xticks=lags, xlim=(0.3, max(lags, default=1) + 0.7))
    title(ax, literal(outcome, 34, lines=1))
    return ax
