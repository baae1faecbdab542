"""Scores of the risks that were predicted at a landmark for a horizon."""

import pandas as pd

from leaspy_lib.evaluation.risk_scores import calibration, score_risks
from leaspy_lib.models.scores import censoring_weights

ANY_EVENT = "any"


def score_landmark(risks: pd.DataFrame, horizon: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the calibration of `Evaluation.risks`: for any event, then for each cause if there are several."""
    times, causes = risks["follow_up"].to_numpy(), risks["cause"].to_numpy()
    weights = censoring_weights(times, causes, horizon)
    by_cause = risks.filter(like="risk_")
    targets = {ANY_EVENT: (by_cause.sum(axis=1).clip(upper=1), causes > 0)}
    if by_cause.shape[1] > 1:
        targets |= {code: (by_cause[f"risk_{code}"], causes == int(code)) for code in by_cause.columns.str[5:]}
    scores, groups = {}, {}
    for event, (predicted, had_it) in targets.items():
        cases = had_it & (times <= horizon)
        scores[event] = score_risks(predicted.to_numpy(), cases, weights)
        groups[event] = calibration(predicted.to_numpy(), cases, times, causes, horizon)
    table = pd.DataFrame.from_dict(scores, orient="index").rename_axis("event")
    return table, pd.concat(groups, names=["event", "group"])
