"""Forecasts of later visits, and their errors, coverage and proper score beside the baselines'."""

from collections.abc import Mapping
from itertools import pairwise, product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leaspy_lib.data import Data
from leaspy_lib.models.base import Model

MODEL = "model"
# Midpoints of twenty equal slices, whose ends bound the 95% interval.
PROBABILITIES = np.arange(0.5, 20) / 20
MAX_HORIZON_GROUPS = 4


def rounded(value: float) -> float:
    """To two significant digits."""
    return float(f"{value:.2g}")


def visit_ranks(data: Data) -> np.ndarray:
    """0 for each subject's first visit, 1 for the second, and so on."""
    return np.arange(data.n_visits) - data.starts[data.subject_of_visit]


def crps(quantiles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score, as twice the mean pinball loss at `PROBABILITIES` (the last axis)."""
    errors = observed[..., None] - quantiles
    return 2 * np.mean(errors * (PROBABILITIES - (errors < 0)), axis=-1)


def forecast_later_visits(models: Mapping[str, Model], data: Data, known_visits: int) -> pd.DataFrame:
    """Each fitted model's forecast of every value after a subject's first `known_visits`, from those visits alone.

    `data` has the models' outcomes in their order, and a subject with more visits than that.
    """
    data = data.take(data.visit_counts > known_visits).without_events()
    known = visit_ranks(data) < known_visits
    history, later = data.keep_visits(known), data.keep_visits(~known)
    subject = later.subject_of_visit
    times = pd.DataFrame({"ID": later.ids[subject], "TIME": later.times})
    visit, outcome = np.nonzero(~np.isnan(later.values))
    cells = times.take(visit).assign(
        horizon=(later.times - history.last_times[subject])[visit],
        outcome=pd.Categorical.from_codes(outcome, pd.Index(list(data.outcomes))),
        observed=later.values[visit, outcome],
    )
    tables = []
    for code, model in enumerate(models.values()):
        quantiles = model.forecast_quantiles(history, times, [0.5, *PROBABILITIES])[visit, outcome]
        tables.append(
            cells.assign(
                method=pd.Categorical.from_codes(np.full(len(cells), code), pd.Index(list(models))),
                estimate=quantiles[:, 0],
                lower=quantiles[:, 1],
                upper=quantiles[:, -1],
                crps=crps(quantiles[:, 1:], cells["observed"].to_numpy()),
            )
        )
    return pd.concat(tables, ignore_index=True)


def losses(forecasts: pd.DataFrame, units: np.ndarray | None = None) -> pd.DataFrame:
    """`forecasts` with each row's losses, in own units or in these `units` (K,)."""
    observed = forecasts["observed"]
    unit = 1.0 if units is None else units[forecasts["outcome"].cat.codes]
    slack = 1e-9 * (forecasts["upper"] - forecasts["lower"] + observed.abs())  # for values at an outcome's limit
    return forecasts.assign(
        mae=(forecasts["estimate"] - observed).abs() / unit,
        bias=(forecasts["estimate"] - observed) / unit,
        crps=forecasts["crps"] / unit,
        coverage=observed.between(forecasts["lower"] - slack, forecasts["upper"] + slack),
        width=(forecasts["upper"] - forecasts["lower"]) / unit,
    )


def horizon_groups(horizons: pd.Series) -> pd.Series:
    """Labels such as "0–2.5", for groups of about equal size."""
    shares = np.arange(1, MAX_HORIZON_GROUPS) / MAX_HORIZON_GROUPS
    edges = [0, *sorted({edge for edge in map(rounded, horizons.quantile(shares)) if edge < horizons.max()})]
    labels = [*(f"{low:g}–{high:g}" for low, high in pairwise(edges)), f"over {edges[-1]:g}"]
    return pd.cut(horizons, [*edges, np.inf], labels=labels)


def mean_losses(scored: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = scored.assign(rmse=scored["mae"] ** 2).groupby([*by, "method"], observed=True)
    table = groups[["horizon", "mae", "rmse", "bias", "crps", "coverage", "width"]].mean()
    table.insert(0, "n", groups.size())
    return table.assign(rmse=np.sqrt(table["rmse"]))


def paired_differences(scored: pd.DataFrame) -> pd.DataFrame:
    """The model's mean loss minus each baseline's, with a 95% interval in which each subject counts once.

    Every method has the same rows, in the same order.
    """
    rows_of = scored.groupby("method", observed=True).indices
    own = np.asarray(rows_of.pop(MODEL))
    subject, ids = pd.factorize(scored["ID"].take(own))
    widening = stdtrit(len(ids) - 1, 0.975) * np.sqrt(len(ids) / (len(ids) - 1)) if len(ids) > 1 else np.nan
    table = {}
    for (baseline, theirs), score in product(rows_of.items(), ("mae", "crps")):
        gaps = scored[score].to_numpy()[own] - scored[score].to_numpy()[theirs]
        reach = widening * np.linalg.norm(np.bincount(subject, gaps - gaps.mean())) / len(gaps)
        table[baseline, score] = gaps.mean(), gaps.mean() - reach, gaps.mean() + reach
    index = pd.MultiIndex.from_tuples(table, names=["baseline", "score"])
    return pd.DataFrame(list(table.values()), index, ["difference", "lower", "upper"])
