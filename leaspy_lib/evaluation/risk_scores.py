"""Scores of predicted risks under censoring and competing events, by inverse-probability-of-censoring weights.

Everyone is event-free at the start. `times` is when follow-up ended, and `causes` how: 0 for censoring, else the event.
Censoring is taken to be independent of the risk. Intervals take the weights as known, which errs on the wide side.
"""

import numpy as np
import pandas as pd

from leaspy_lib.models.scores import censoring_weights

Z95 = 1.959964
MIN_GROUP_SIZE = 20


def auc(risks: np.ndarray, cases: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The chance that a case was given a higher risk than a control, and its standard error after DeLong."""
    known = weights > 0
    risks, cases, weights = risks[known], cases[known], weights[known]
    if cases.all() or not cases.any():
        return np.nan, np.nan
    shares = weights / np.where(cases, weights[cases].sum(), weights[~cases].sum())
    step = np.unique(risks, return_inverse=True)[1]
    of_cases, of_controls = (np.bincount(step, shares * side) for side in (cases, ~cases))
    controls_below, cases_above = of_controls.cumsum() - of_controls / 2, 1 - of_cases.cumsum() + of_cases / 2
    area = min(of_cases @ controls_below, 1.0)
    pairs_won = np.where(cases, controls_below[step], cases_above[step])
    error = np.linalg.norm(shares * (pairs_won - area))
    return float(area), float(error) if error > 1e-12 else np.nan


def observed_risk(cases: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The Aalen–Johansen incidence, with Wilson's 95% interval for the weights' effective sample size."""
    observed = min(np.mean(weights * cases), 1.0)
    inflation = Z95**2 * np.sum(weights**2) / weights.sum() ** 2 if weights.any() else np.nan
    centre = (observed + inflation / 2) / (1 + inflation)
    reach = np.sqrt(inflation * observed * (1 - observed) + inflation**2 / 4) / (1 + inflation)
    return observed, centre - reach, centre + reach


def score_risks(risks: np.ndarray, cases: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """AUC and Brier score with 95% intervals. A subject who had another event first is a control."""
    area, area_error = auc(risks, cases, weights)
    losses = weights * (cases - risks) ** 2
    brier, brier_error = losses.mean(), losses.std() / np.sqrt(len(losses))
    observed, observed_lower, observed_upper = observed_risk(cases, weights)
    return {
        "at_risk": len(risks),
        "events": int(cases.sum()),
        "predicted": risks.mean(),
        "observed": observed,
        "auc": area,
        "auc_lower": np.maximum(area - Z95 * area_error, 0),
        "auc_upper": np.minimum(area + Z95 * area_error, 1),
        "brier": brier,
        "brier_lower": max(brier - Z95 * brier_error, 0),
        "brier_upper": min(brier + Z95 * brier_error, 1),
        "brier_null": observed * (1 - observed),
        "observed_lower": observed_lower,
        "observed_upper": observed_upper,
    }


def quantile_groups(values: np.ndarray, most: int) -> np.ndarray:
    """Numbers from 0 for a few groups of neighbouring values, of about equal size."""
    n_groups = np.clip(len(values) // MIN_GROUP_SIZE, 1, most)
    return np.searchsorted(np.quantile(values, np.arange(1, n_groups) / n_groups) if n_groups > 1 else [], values)


def calibration(
    risks: np.ndarray, cases: np.ndarray, times: np.ndarray, causes: np.ndarray, horizon: float
) -> pd.DataFrame:
    """Mean predicted risk against the observed one, in groups of rising risk."""
    groups, rows = quantile_groups(risks, most=5), []
    for group in np.unique(groups):
        members = groups == group
        weights = censoring_weights(times[members], causes[members], horizon)
        rows.append((members.sum(), risks[members].mean(), *observed_risk(cases[members], weights)))
    return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "lower", "upper"]).dropna()
