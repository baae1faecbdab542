"""Risks predicted at a landmark for a horizon. Both are times since the first visit."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.models.scores import rounded

DECIMALS = 9  # a difference of two ages must not fall on the wrong side of a landmark by rounding
FURTHER_LANDMARKS = 3


class Window(NamedTuple):
    landmark: float
    horizon: float


def follow_up(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's time from the first visit to the event or censoring, and its code."""
    if data.events is None:
        raise InputError("These data have no events: add the columns EVENT_TIME and EVENT_BOOL.")
    times = data.events["EVENT_TIME"].to_numpy() - data.first_times
    return times.round(DECIMALS), data.events["EVENT_BOOL"].to_numpy()


def choose_window(data: Data, landmark: float | None, horizon: float | None) -> Window | None:
    """Fill in the landmark and horizon so that the middle half of the events falls between them; None if none can."""
    given = [value for value in (landmark, horizon) if value is not None]
    if not all(map(_is_time, given)) or (horizon is not None and horizon <= (landmark or 0)):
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
    return Window(float(landmark), round(float(horizon), DECIMALS))


def choose_windows(
    data: Data, landmark: float | None, horizon: float | None, landmarks: Sequence[float] | None
) -> list[Window]:
    """The main window, then others of its length. By default they are spread evenly over the follow-up."""
    if landmarks is not None and not (np.ndim(landmarks) == 1 and all(map(_is_time, landmarks))):
        raise InputError("landmarks are times since the first visit: give a list of numbers from 0 up.")
    if (main := choose_window(data, landmark, horizon)) is None:
        return []
    length, times = main.horizon - main.landmark, follow_up(data)[0]
    if landmarks is None:
        step = rounded(max(np.quantile(times, 0.9) - length, 0) / FURTHER_LANDMARKS)
        evenly = np.arange(FURTHER_LANDMARKS + 1) * step
        landmarks = evenly[(abs(evenly - main.landmark) > step / 2) & (evenly + length <= times.max())].tolist()
    others = [choose_window(data, round(start, DECIMALS), round(start + length, DECIMALS)) for start in landmarks]
    return list(dict.fromkeys(filter(None, [main, *others])))


def _is_time(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < np.inf


def landmark_risks(model: ProgressionModel, data: Data, landmark: float, horizons: ArrayLike) -> np.ndarray:
    """Each event's risk by each horizon (N, H, L), given the visits up to the landmark and no event by then."""
    data = model.prepared(data)
    moments = data.first_times + landmark + 0.5 * 10.0**-DECIMALS
    event_free = pd.DataFrame({"EVENT_TIME": moments, "EVENT_BOOL": 0}, data.ids)
    history = replace(data, events=event_free, provenance=None).as_of(moments)
    ages = np.maximum(data.first_times[:, None] + np.ravel(horizons), moments[:, None])
    times = pd.DataFrame({"ID": data.ids.repeat(ages.shape[1]), "TIME": ages.ravel()})
    columns = [f"cif_{event + 1}" for event in range(model.n_events)]
    return model.cumulative_incidence(history, times)[columns].to_numpy().reshape(*ages.shape, -1)
