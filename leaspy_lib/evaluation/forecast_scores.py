"""Forecasts of later visits, and their errors, coverage and proper score beside the baselines'."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leaspy_lib.data import Data
from leaspy_lib.models.scores import PROBABILITIES, crps, rounded, visit_ranks
from leaspy_lib.models.times import Times

MODEL = "model"
MAX_HORIZON_GROUPS = 4


class Forecaster(Protocol):
    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray: ...


def forecast_later_visits(models: Mapping[str, Forecaster], data: Data, known_visits: int) -> pd.DataFrame:
    """Each fitted model's forecast of every value after a subject's first `known_visits`, from those visits alone.

    `data` has the models' outcomes in their order, and a subject with more visits than that. Values are in own units,
    but where `log` is set, `crps` is that of their logarithm.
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
        log=np.array([each.log for each in data.outcomes.values()])[outcome],
    )
    log, (lowest, highest) = cells["log"].to_numpy(), (each[visit, outcome, None] for each in _measurable(later))
    tables = []
    for code, model in enumerate(models.values()):
        quantiles = model.forecast_quantiles(history, times, [0.5, *PROBABILITIES])[visit, outcome].clip(
            lowest, highest
        )
        tables.append(
            cells.assign(
                method=pd.Categorical.from_codes(np.full(len(cells), code), pd.Index(list(models))),
                estimate=quantiles[:, 0],
                lower=quantiles[:, 1],
                upper=quantiles[:, -1],
                crps=crps(on_scale(quantiles[:, 1:], log[:, None]), on_scale(cells["observed"].to_numpy(), log)),
            )
        )
    return pd.concat(tables, ignore_index=True)


def _measurable(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's detection limits, at which a forecast is cut as its measurement would be.

    A flagged cell has its own. Any other is taken to have the widest of its outcome's, and to lie within them.
    """
    beyond, limits = np.zeros(data.values.shape) if data.beyond is None else data.beyond, []
    for side in (-1, 1):
        outward = side * data.values
        widest = np.where(beyond == side, outward, -np.inf).max(0)
        unflagged = np.maximum(np.where(np.isfinite(widest), widest, np.inf), outward)
        limits.append(side * np.where(beyond == side, outward, unflagged))
    return limits[0], limits[1]


def on_scale(values: np.ndarray, log: np.ndarray) -> np.ndarray:
    """The values as they are scored: their natural logarithm where `log` is set."""
    return np.log(values, out=values.astype(float), where=log) if log.any() else values


def spreads(data: Data) -> np.ndarray:
    """Each outcome's standard deviation, on the scale on which it is scored; 1 if it has none."""
    log = np.array([outcome.log for outcome in data.outcomes.values()])
    deviations = pd.DataFrame(on_scale(data.values, log)).std(ddof=0).to_numpy()
    return np.where(deviations > 0, deviations, 1.0)


def losses(forecasts: pd.DataFrame) -> pd.DataFrame:
    """`forecasts` with each row's losses, in own units or in those of the logarithm."""
    log = forecasts["log"].to_numpy()
    observed, estimate, lower, upper = (
        on_scale(forecasts[name].to_numpy(), log) for name in ("observed", "estimate", "lower", "upper")
    )
    slack = 1e-9 * (upper - lower + np.abs(observed))  # for values at an outcome's limit
    return forecasts.assign(
        mae=np.abs(estimate - observed),
        bias=estimate - observed,
        coverage=(lower - slack <= observed) & (observed <= upper + slack),
        width=upper - lower,
    )


def in_units(scored: pd.DataFrame, units: np.ndarray) -> pd.DataFrame:
    """The losses in these units, one for each outcome."""
    unit = units[scored["outcome"].cat.codes]
    return scored.assign(**{name: scored[name] / unit for name in ("mae", "bias", "crps", "width")})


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


def clustered_mean(values: np.ndarray, subject: np.ndarray) -> tuple[float, float, float]:
    """The mean, and a 95% interval in which each subject counts once. Subjects are numbers from 0."""
    mean, n = float(values.mean()), np.count_nonzero(np.bincount(subject))
    widening = stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1)) if n > 1 else np.nan
    reach = float(widening * np.linalg.norm(np.bincount(subject, values - mean)) / len(values))
    return mean, mean - reach, mean + reach


def paired_differences(scored: pd.DataFrame) -> pd.DataFrame:
    """The model's mean loss minus each baseline's, with its interval. Every method has the same rows, in one order."""
    rows_of = scored.groupby("method", observed=True).indices
    own = np.asarray(rows_of.pop(MODEL))
    subject, table = pd.factorize(scored["ID"].take(own))[0], {}
    for (baseline, theirs), score in product(rows_of.items(), ("mae", "crps")):
        table[baseline, score] = clustered_mean(
            scored[score].to_numpy()[own] - scored[score].to_numpy()[theirs], subject
        )
    index = pd.MultiIndex.from_tuples(list(table), names=["baseline", "score"])
    return pd.DataFrame(list(table.values()), index, ["difference", "lower", "upper"], float)
