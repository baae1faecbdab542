"""Gradient boosting of the change from a visit to a later one: a baseline that assumes no shape at all."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.models.times import Times, as_table, positions_in

MOST_PAIRS, FEWEST_PAIRS = 30_000, 10
MOST_OUTCOMES = 12  # whose histories serve to forecast one: itself, and those most correlated with it
ROUNDS = 60
_trees = partial(
    HistGradientBoostingRegressor, max_depth=3, max_iter=ROUNDS, min_samples_leaf=30, max_bins=63, early_stopping=False
)


class Boosting:
    """Fitted as it is made, and never saved. It sees the visits so far of the outcomes, and the covariates."""

    def __init__(self, data: Data, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        self._outcomes = data.outcomes
        self._categories = {
            name: pd.Index(column.unique()) for name, column in _covariates(data).items() if column.dtype.kind != "f"
        }
        history, (origin, target) = _History(data, self._categories), _pairs(data, random)
        correlations = pd.DataFrame(history.last[origin]).corr().abs().fillna(0).to_numpy() + np.eye(len(data.outcomes))
        self._inputs = np.argsort(-correlations, axis=1, kind="stable")[:, :MOST_OUTCOMES]
        self._centres = np.nan_to_num(pd.DataFrame(history.scaled).median().to_numpy())
        halves, self._changes = random.permutation(data.n_subjects)[data.subject_of_visit[origin]] % 2, []
        for column, name in enumerate(data.outcomes):
            change = history.scaled[target, column] - self._start(history, origin, column)
            seen = ~np.isnan(change)
            if np.bincount(halves[seen], minlength=2).min() < FEWEST_PAIRS:
                raise InputError(f"Too few subjects have a later value of {name!r} to learn from.")
            features = history.features(origin[seen], data.times[target[seen]], self._inputs[column])
            self._changes.append(_Change(features, change[seen], halves[seen]))

    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        """As a model's, for times after each subject's last visit."""
        table, history, quantiles = as_table(times), _History(data, self._categories), []
        origin, levels = data.starts[1:][positions_in(data.ids, table)] - 1, np.array(probabilities)
        for column, (outcome, change) in enumerate(zip(self._outcomes.values(), self._changes, strict=True)):
            features = history.features(origin, table["TIME"].to_numpy(), self._inputs[column])
            scaled = change.quantiles(features, 1 - levels if outcome.falls else levels)
            quantiles.append(_own_units(scaled + self._start(history, origin, column)[:, None], outcome))
        return np.stack(quantiles, axis=1)

    def _start(self, history: "_History", origin: np.ndarray, column: int) -> np.ndarray:
        return np.nan_to_num(history.last[origin, column], nan=self._centres[column])


class _Change:
    """Trees for the median change, and for the size of their error; quantiles are those of errors over that size.

    Each half of the subjects gets its own trees, whose errors are taken on the other half, so intervals are honest.
    """

    def __init__(self, features: np.ndarray, change: np.ndarray, halves: np.ndarray) -> None:
        self._usable = np.all([~np.isnan(features[halves == half]).all(0) for half in (0, 1)], axis=0)
        features, sides = features[:, self._usable], [halves == 0, halves == 1]
        self._medians = [_trees(loss="absolute_error").fit(features[side], change[side]) for side in sides]
        errors = change - self._across(self._medians, features, sides)
        sizes = np.abs(errors) + max(np.abs(errors).mean(), 1e-9) / 10
        self._sizes = [_trees(loss="gamma", max_iter=ROUNDS // 3).fit(features[side], sizes[side]) for side in sides]
        self._standard_errors = errors / self._across(self._sizes, features, sides)

    def quantiles(self, features: np.ndarray, levels: np.ndarray) -> np.ndarray:
        median, size = (
            np.mean([trees.predict(features[:, self._usable]) for trees in pair], axis=0)[:, None]
            for pair in (self._medians, self._sizes)
        )
        return median + size * np.quantile(self._standard_errors, levels)

    @staticmethod
    def _across(pair: list[HistGradientBoostingRegressor], features: np.ndarray, sides: list[np.ndarray]) -> np.ndarray:
        predicted = np.empty(len(features))
        for trees, side in zip(pair, sides, strict=True):
            predicted[~side] = trees.predict(features[~side])
        return predicted


class _History:
    """What is known of a subject at each visit, on the model's scale."""

    def __init__(self, data: Data, categories: dict[str, pd.Index]) -> None:
        subject = data.subject_of_visit
        self.scaled = np.column_stack([each.scale(data.values[:, k]) for k, each in enumerate(data.outcomes.values())])
        seen = ~np.isnan(self.scaled)
        counts, totals = (pd.DataFrame(each).groupby(subject).cumsum() for each in (seen, np.nan_to_num(self.scaled)))
        first = pd.DataFrame(self.scaled).where(seen & (counts == 1))
        self.last, first_values = (
            pd.DataFrame(each).groupby(subject).ffill().to_numpy() for each in (self.scaled, first)
        )
        self._by_outcome = [self.last, self.last - (totals / counts).to_numpy(), self.last - first_values]
        covariates = [
            categories[name].get_indexer(pd.Index(column)) if name in categories else column
            for name, column in _covariates(data).items()
        ]
        self._general = np.column_stack(
            [data.times, data.times - data.first_times[subject], visit_ranks(data), *covariates]
        )

    def features(self, origin: np.ndarray, times: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """For forecasts from these visits to these times."""
        general = self._general[origin]
        histories = [each[np.ix_(origin, outcomes)] for each in self._by_outcome]
        return np.column_stack([times - general[:, 0], times, general, *histories])


def _covariates(data: Data) -> dict[str, pd.Series]:
    """By visit."""
    by_subject = None if data.covariates is None else data.covariates.take(data.subject_of_visit)
    return {
        str(name): frame[name] for frame in (by_subject, data.visit_covariates) if frame is not None for name in frame
    }


def _pairs(data: Data, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Visits to forecast from and to. Each is forecast from the first two, from the one before, and from midway."""
    ranks = visit_ranks(data)
    target = np.flatnonzero(ranks)
    back = np.stack([ranks[target], np.maximum(ranks[target] - 1, 1), (ranks[target] + 1) // 2, ranks[target] * 0 + 1])
    pairs = np.unique(np.column_stack([(target - back).ravel(), np.tile(target, len(back))]), axis=0)
    origin, target = random.permutation(pairs)[:MOST_PAIRS].T
    return origin, target


def _own_units(scaled: np.ndarray, outcome: Outcome) -> np.ndarray:
    return outcome.unscale(scaled.clip(0, 1) if outcome.declared else scaled)
