"""The size, bias, coverage and power of the analysis of a trial, its time, and its results on real trials.

Every simulated trial is a new cohort, with a blind fit of its own. `real` needs LEASPY_SHARED.

    python -m benchmarks.trials [part ...]
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from benchmarks import trial_cases as cases
from benchmarks.common import Rows, main, timed
from leaspy_lib import Data
from leaspy_lib.models import AutoModel, JointModel, LogisticModel, Model, TrendModel
from leaspy_lib.studies import treatment_effect

Draw = Callable[[int], Data]
CURVE, LINE, SPLINE = LogisticModel(source_dimension=1), TrendModel(), TrendModel(trend="spline")


def analysed(draw: Draw, model: Model | None, trials: int) -> pd.DataFrame:
    return pd.concat([treatment_effect(draw(seed), "arm", "placebo", model, seed).table for seed in range(trials)])


def described(table: pd.DataFrame, slowing: float) -> dict[str, float]:
    estimates, rejects = table["slowing"].dropna(), table["p_value"] <= 0.05
    answered = table["slowing"].notna()
    return {
        "trials": len(table),
        "rejects": rejects.mean(),
        "bias": estimates.mean() - slowing,
        "bias_error": estimates.sem(),
        "median_bias": estimates.median() - slowing,
        "std": estimates.std(),
        "coverage": ((table["lower"] <= slowing) & (slowing <= table["upper"]))[answered].mean(),
        "interval_agrees": (rejects == ((table["lower"] > 0) | (table["upper"] < 0)))[answered].mean(),
    }


def size(options: Namespace) -> Rows:
    """Rejections at 5% where treatment does nothing."""
    scenarios: dict[str, tuple[Draw, Model]] = {
        "four outcomes, 30 + 30": (lambda seed: cases.simulated(60, 0, seed), CURVE),
        "Raket's, as a line, 50 + 50": (lambda seed: cases.raket(100, 0, seed), LINE),
        "hostile, with dropout, 90 + 30": (lambda seed: cases.hostile(120, 0, seed), SPLINE),
    }
    for name, (draw, model) in scenarios.items():
        yield {"trial": name} | described(analysed(draw, model, options.nulls), 0)


def recovery(options: Namespace) -> Rows:
    """30% slowing."""
    scenarios: dict[str, tuple[Draw, Model, int]] = {
        "four outcomes, 150 + 150": (lambda seed: cases.simulated(300, 0.3, seed), CURVE, 1),
        "with deaths, 150 + 150": (
            lambda seed: cases.simulated(300, 0.3, seed, cases.DEADLY),
            JointModel(source_dimension=1),
            4,
        ),
        "Raket's, 290 + 290": (lambda seed: cases.raket(580, 0.3, seed), SPLINE, 1),
        "hostile, with dropout, 450 + 150": (lambda seed: cases.hostile(600, 0.3, seed), SPLINE, 2),
    }
    for name, (draw, model, dearer) in scenarios.items():
        yield {"trial": name} | described(analysed(draw, model, options.trials // dearer), 0.3)


def imbalance(options: Namespace) -> Rows:
    """No slowing, in arms of 200 that differ at baseline by about 0.6 standard deviations."""
    scenarios: dict[str, tuple[Draw, Model]] = {
        "four outcomes, earlier onset": (lambda seed: cases.earlier(400, 2.5, seed), CURVE),
        "four outcomes, higher level": (lambda seed: cases.lifted(cases.simulated(400, 0, seed), 0.12), CURVE),
        "Raket's, higher level": (lambda seed: cases.lifted(cases.raket(400, 0, seed), 4), LINE),
        "the same, as a spline": (lambda seed: cases.lifted(cases.raket(400, 0, seed), 4), SPLINE),
        "Raket's, allocated by baseline": (lambda seed: cases.by_baseline(cases.raket(400, 0, seed), seed), LINE),
    }
    for name, (draw, model) in scenarios.items():
        yield {"trial": name} | described(analysed(draw, model, options.trials // 5), 0)


def power(options: Namespace) -> Rows:
    """With the model chosen blind. `needed` scales the arm's size by the median z of the tests to 80% power."""
    models: dict[str, Model | None] = {"none": None, "auto": AutoModel()}
    for name, per_arm, draw in (
        ("four outcomes, 30%", 94, lambda seed: cases.simulated(188, 0.3, seed)),
        ("Raket's, 20%", 290, lambda seed: cases.raket(580, 0.2, seed)),
    ):
        for label in options.models:
            table, seconds = timed(analysed, draw, models[label], options.trials)
            z = -ndtri(table["p_value"] / 2) * np.sign(table["slowing"])
            needed = per_arm * ((ndtri(0.975) + ndtri(0.8)) / z.median()) ** 2
            row = {"trial": name, "model": label, "per_arm": per_arm, "needed": needed, "seconds": seconds / len(table)}
            yield row | described(table, 0.3 if per_arm == 94 else 0.2)


def speed(options: Namespace) -> Rows:
    """An analysis of 500 subjects, in fits of its model: the pooled result, and then every table."""
    for name, data, model in (
        ("four outcomes", cases.simulated(500, 0.3, 0), CURVE),
        ("with deaths", cases.simulated(500, 0.3, 0, cases.DEADLY), JointModel(source_dimension=1)),
        ("Raket's, a line", cases.raket(500, 0.2, 0), LINE),
        ("Raket's, a spline", cases.raket(500, 0.2, 0), SPLINE),
    ):

        def pooled(data: Data = data, model: Model = model) -> object:
            return treatment_effect(data, "arm", "placebo", model).table

        def whole(data: Data = data, model: Model = model) -> object:
            effect = treatment_effect(data, "arm", "placebo", model)
            return effect.table, effect.by_outcome, effect.mmrm, effect.means

        works = partial(model.clone().fit, data), pooled, whole
        fit, *others = (min(timed(work)[1] for _ in range(5)) for work in works)
        yield {"trial": name, "fit_seconds": fit, "pooled": others[0] / fit, "whole": others[1] / fit}


def real(options: Namespace) -> Rows:
    """With the model chosen blind, and the MMRM's difference at the last visit."""
    for name in cases.REAL:
        effect = treatment_effect(*cases.real(name))
        result = effect.table.iloc[0][["slowing", "lower", "upper", "p_value"]]
        last = effect.mmrm.iloc[-1][["difference", "std_error"]]
        yield {"trial": name, "model": effect.model.kind, "events": effect.model.n_events, **result, **last}


if __name__ == "__main__":
    main(__doc__, [size, recovery, imbalance, power, speed, real], nulls=2000, trials=500, models=["none"])
