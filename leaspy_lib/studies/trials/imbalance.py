"""Scores for arms that differ at baseline by more than randomisation explains.

Regression on the baseline removes a difference that came by chance, which fades at later visits. It leaves part of one
that lasts, as between two populations. So the scores in the levels are mixed into the score in the pace, in the amounts
that make its residual's mean indifferent to a lasting shift like the one seen, and to one of the onset.
That costs precision.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from leaspy_lib.studies.trials.arms import Trial
from leaspy_lib.studies.trials.scores import ByNode, Scores

NUDGE = 0.1  # of the difference at baseline


def level_proof(scores: Scores, trial: Trial, arm: int) -> ByNode:
    """For a comparison of this arm with the controls. It needs two later visits, to tell a pace from a level."""
    lifts, known = _lifts(scores, trial, arm), trial.known_at_start
    lifted = replace(scores, lift=np.array([lifts[name] for name in scores.blueprint.engine_names]))
    known_moves = (_lifted(trial, lifts).known_at_start - known).mean(0)
    used = np.s_[:, : 1 + scores.n_levels]
    centre = np.r_[0, scores.at(1)[used].mean(0)[1:]]  # what Monte Carlo error left of the fit's own scores

    def within_arms(columns: np.ndarray) -> np.ndarray:
        return columns - pd.DataFrame(columns).groupby(trial.arms).transform("mean").to_numpy()

    @cache
    def proof(node: int) -> np.ndarray:
        usual = scores.at_node(node)[used]
        on_baseline = np.linalg.lstsq(within_arms(known), usual, 1e-9)[0]
        residuals = usual - centre - (known - known.mean(0)) @ on_baseline
        covariance = np.cov(within_arms(residuals).T)
        # How each shift moves the residuals' means. The values are really lifted, which needs no faith in the model.
        moves = [(lifted.at_node(node)[used] - usual).mean(0) - known_moves @ on_baseline]
        moves += [covariance[-1]] * bool(scores.blueprint.curve)  # the covariance with the score in the onset
        sizes = np.linalg.norm(moves, axis=1, keepdims=True).clip(min=1e-300)
        of_pace, of_levels = np.hsplit(np.array(moves) / sizes, [1])
        directions = np.linalg.lstsq(covariance[1:, 1:], of_levels.T, 1e-9)[0]  # those that add the least variance
        return residuals @ np.r_[1, -directions @ np.linalg.lstsq(of_levels @ directions, of_pace[:, 0], 1e-9)[0]]

    sign = np.sign((proof(scores.paces.index(0.7)) - proof(scores.paces.index(1))).mean())  # high for a fast subject
    return lambda node: sign * proof(node)


def _lifts(scores: Scores, trial: Trial, arm: int) -> dict[str, float]:
    """A little of each outcome's difference at baseline, on the model's scale; 0 for an outcome with levels."""
    gaps = {}
    for name, outcome in scores.blueprint.outcomes.items():
        means = pd.Series(outcome.scale(trial.baselines[name])).groupby(trial.arms).mean()
        gaps[name] = 0.0 if name in scores.blueprint.top_levels else float(np.nan_to_num(means[arm] - means[0]))
    largest = max(gaps.values(), key=abs)  # made positive, whichever arm is called the control
    return {name: NUDGE * np.sign(largest) * gap for name, gap in gaps.items()}


def _lifted(trial: Trial, lifts: dict[str, float]) -> Trial:
    data = trial.blind
    pairs = zip(data.outcomes.items(), data.values.T, strict=True)
    values = [outcome.unscale(outcome.scale(column) + lifts.get(name, 0)) for (name, outcome), column in pairs]
    return replace(trial, blind=replace(data, values=np.column_stack(values)))
