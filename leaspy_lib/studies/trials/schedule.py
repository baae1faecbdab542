"""The scheduled visits of a trial, from times that are only near them."""

from collections.abc import Sequence

import numpy as np
import scipy

from leaspy_lib.errors import InputError
from leaspy_lib.studies.trials.arms import Trial

MOST_VISITS, BINS, OVERLAP = 12, 2000, 0.1
RARE, LULL = 0.05, 0.5  # a visit needs these shares of the subjects of the busiest one, and of any later one


def checked_visits(visits: Sequence[float]) -> np.ndarray:
    try:
        times = np.unique(np.asarray(visits, dtype=float))
    except (TypeError, ValueError):
        times = np.array([np.nan])
    if not (np.isfinite(times).all() and (times >= 0).all() and 1 <= (times > 0).sum() <= 3 * MOST_VISITS):
        raise InputError(f"visits must list from 1 to {3 * MOST_VISITS} times after the start, such as [0.5, 1, 1.5].")
    return times[times > 0]


def scheduled_visits(trial: Trial, given: Sequence[float] | None) -> np.ndarray:
    """Times since the start: those `given`, or else those around which visits gather."""
    times = trial.since_start[trial.since_start > 0]
    if not len(times):
        raise InputError("No visit follows the start of treatment. Check `treatment_start`, and the unit of time.")
    if given is not None:
        visits = checked_visits(given)
        if len(np.setdiff1d(np.arange(len(visits)), nearest(times, visits))):
            raise InputError(
                f"Nobody was seen near one of the `visits`. Follow-up runs from {times.min():.3g} to {times.max():.3g} "
                "after the start, in years if the table has a `time_unit`."
            )
        return visits
    peaks = _peaks(times, trial)
    subjects = trial.blind.subject_of_visit[trial.since_start > 0]
    windows = _merged(np.searchsorted((peaks[1:] + peaks[:-1]) / 2, times), subjects, peaks)
    sizes = np.bincount(windows)
    busiest_later = np.maximum.accumulate(sizes[::-1])[::-1]  # attendance falls, so a lull is between two visits
    busy = np.flatnonzero((sizes >= RARE * sizes.max()) & (sizes >= LULL * busiest_later))
    kept = busy[np.unique(np.linspace(len(busy) - 1, 0, MOST_VISITS).round().astype(int))]
    return np.array([float(f"{np.median(times[windows == each]):.6g}") for each in kept])


def nearest(times: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """The visit whose window holds each time, or −1. Windows meet half way, and the last is centred on its visit."""
    gaps = np.diff(visits, prepend=0)
    windows = np.searchsorted(visits + np.r_[gaps[1:], gaps[-1]] / 2, times)
    return np.where((times > 0) & (windows < len(visits)), windows, -1)


def values_at(trial: Trial, visits: np.ndarray, outcome: str) -> np.ndarray:
    """(N, visits): each subject's value nearest to each visit, within its window; NaN if there is none."""
    data = trial.blind
    values, windows = data.values[:, list(data.outcomes).index(outcome)], nearest(trial.since_start, visits)
    rows = np.flatnonzero((windows >= 0) & ~np.isnan(values))
    rows = rows[np.argsort(np.abs(trial.since_start[rows] - visits[windows[rows]]), kind="stable")]
    cells, first = np.unique(data.subject_of_visit[rows] * len(visits) + windows[rows], return_index=True)
    table = np.full((data.n_subjects, len(visits)), np.nan)
    table.flat[cells] = values[rows[first]]
    return table


def _merged(windows: np.ndarray, subjects: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Neighbours that few subjects attend both of are one visit, kept loosely. The closest are joined first."""
    attended = np.zeros((len(peaks), subjects.max() + 1), bool)
    attended[windows, subjects] = True
    gaps, joined = np.diff(peaks), np.arange(len(peaks))
    for first in np.argsort(gaps, kind="stable"):
        earlier, later = joined[first], joined[first + 1]
        both = (attended[earlier] & attended[later]).sum()
        if both <= OVERLAP * min(attended[earlier].sum(), attended[later].sum()):
            attended[earlier] |= attended[later]
            joined[joined == later] = earlier
    return joined[windows]


def _peaks(times: np.ndarray, trial: Trial) -> np.ndarray:
    """Of the density of `times`, on the scale of the shorter waits between a subject's visits."""
    waits = np.diff(trial.since_start)[np.diff(trial.blind.subject_of_visit) == 0]
    short, width = float(np.quantile(waits, 0.15)) if len(waits) else times.max(), times.max() / BINS
    counts = np.bincount((times / width).round().astype(int), minlength=BINS + 2).astype(float)
    density = scipy.ndimage.gaussian_filter1d(counts, max(short / 5 / width, 1), mode="constant")
    peaks = scipy.signal.find_peaks(np.r_[0, density, 0], distance=max(0.6 * short / width, 1))[0] - 1
    return peaks.clip(min=1) * width
