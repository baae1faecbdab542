"""Risks predicted at a landmark for a horizon. Both are times since the first visit."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.forecast_scores import rounded
from leaspy_lib.evaluation.risk_scores import calibration, censoring_weights, score_risks
from leaspy_lib.models import ProgressionModel

ANY_EVENT = "any"
DECIMALS = 9  # a difference of two ages must not fall on the wrong side of a landmark by rounding


def follow_up(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's time from the first visit to the event or censoring, and its code."""
    if data.events is None:
        raise InputError("These data have no events: add the columns EVENT_TIME and EVENT_BOOL.")
    times = data.events["EVENT_TIME"].to_numpy() - data.first_times
    return times.round(DECIMALS), data.events["EVENT_BOOL"].to_numpy()


def choose_window(data: Data, landmark: float | None, horizon: float | None) -> tuple[float, float] | None:
    """Fill in the landmark and horizon so that the middle half of the events falls between them; None if none can."""
    given = [value for value in (landmark, horizon) if value is not None]
    if not all(0 <= value < np.inf for value in given) or (horizon is not None and horizon <= (landmark or 0)):
        raise InputError("landmark and horizon are both times since the first visit: give 0 ≤ landmark < horizon.")
    times, causes = follow_up(data)
    if given and max(given) > times.max():
        raise InputError(
            f"Nobody is followed for {max(given):g} after the first visit, so risks cannot be scored there. "
            "Lower landmark and horizon: they are times since the first visit, not ages."
        )
    if landmark is None:
        event_times = times[(causes > 0) & (times > 0) & (times <= (horizon or np.inf))]
        landmark = rounded(min(np.quantile(event_times, 0.25), event_times.max() / 2)) if len(event_times) else 0.0
    if horizon is None:
        event_times = times[(causes > 0) & (times > landmark)]
        if not len(event_times):
            return None
        # Beyond the ninth decile of follow-up, too few remain in view to stand for the rest.
        horizon = float(min(np.quantile(event_times, 2 / 3), np.quantile(times[times > landmark], 0.9)))
        horizon = min(landmark + rounded(horizon - landmark), times.max())
    return float(landmark), round(float(horizon), DECIMALS)


def landmark_risks(model: ProgressionModel, data: Data, landmark: float, horizons: ArrayLike) -> np.ndarray:
    """Each event's risk by each horizon (N, H, L), given the visits up to the landmark and no event by then."""
    elapsed = (data.times - data.first_times[data.subject_of_visit]).round(DECIMALS)
    history = data.keep_visits(elapsed <= landmark).without_events()
    ages = np.maximum(history.first_times[:, None] + np.append(landmark, horizons), history.last_times[:, None])
    times = pd.DataFrame({"ID": history.ids.repeat(ages.shape[1]), "TIME": ages.ravel()})
    columns = ["survival", *(f"cif_{event + 1}" for event in range(model.n_events))]
    incidence = model.cumulative_incidence(history, times)[columns].to_numpy().reshape(*ages.shape, -1)
    # The model conditions on the last visit; dividing by survival moves the condition on to the landmark.
    return (np.diff(incidence[..., 1:], axis=1).cumsum(1) / np.maximum(incidence[:, :1, :1], 1e-300)).clip(0, 1)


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
