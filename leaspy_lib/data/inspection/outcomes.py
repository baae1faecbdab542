"""Guesses at which columns are measurements, and at their codes, detection limits and scales."""

import math
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import strays
from leaspy_lib.data.checks import PLAUSIBLE, Trend
from leaspy_lib.data.inspection.clocks import CLOCKS, EVENT
from leaspy_lib.data.inspection.columns import Column
from leaspy_lib.data.names import key
from leaspy_lib.data.reader.measurements import USUAL_FLAGS

CHANGE = r"\bp?chg|change|delta|\bdiff\b|\bcfb\b|r2base"
STATUS = r"complete\??$|\b(form|visit|record|entry|qc|crf) ?status|\bdone\b|\bflag\b|\bqc\b|verified|locked"
CLERICAL = r"\b(u?id|\w*uid|seq|instance)$|seq$|^(dose|amt|[lu]?lo[dq]|limit)\b|beyond$"
LIMIT_FLAG = r"cens|\bb[lq]{2}\b|bloq|lo[dq]\b|limit|detect|flag|qualif|operator"
MOST_LIMITS = 5  # of one assay, at one end
ENOUGH = 20  # values, to tell an exact relation from chance


def why_not_measured(column: Column, others: list[Column], times: np.ndarray) -> str | None:
    """What a column that changes within subjects is instead, if it is no measurement."""
    few_levels = len(np.unique(column.seen)) <= 4
    if column.named(STATUS) and few_levels:
        return "a form's status"
    if column.named(EVENT) and np.isin(column.seen, [0, 1]).all():
        return "an event's status"
    if column.named(CLERICAL):
        return "bookkeeping"
    if _follows_time(column, times):
        return "a function of time"
    return "a change from baseline" if _is_change(column, others, times) else None


def _follows_time(column: Column, times: np.ndarray) -> bool:
    steps, (subject, times, values) = column.steps(times), column.over(times)
    if column.named(CLOCKS) and (steps < 0).sum() <= 0.02 * len(steps):
        return True
    if len(steps) < ENOUGH:
        return False
    starts = pd.DataFrame({"time": times, "value": values}).groupby(subject).transform("first")
    counts_visits = (steps % 1 == 0).all() and np.median(steps) == 1 == steps.min() and np.ptp(starts["value"]) <= 1
    elapsed = times - starts["time"].to_numpy()
    return (
        counts_visits
        or _is_linear_in(subject, times, values)
        or any(_is_smooth_in(x, values) for x in (times, elapsed))
    )


def _is_linear_in(subject: np.ndarray, x: np.ndarray, y: np.ndarray) -> bool:
    """Whether lines leave nothing of y's variation within subjects: parallel ones, or each subject's own."""
    counts = np.bincount(subject)
    x, y = (each - (np.bincount(subject, each) / np.maximum(counts, 1))[subject] for each in (x, y))
    xx, xy, yy = (np.bincount(subject, product) for product in (x * x, x * y, y * y))
    own = (counts > 2) & (xx > 0)
    if xy.sum() ** 2 > 0.9999 * xx.sum() * yy.sum():
        return True
    return bool((counts[own] - 2).sum() >= ENOUGH and (xy[own] ** 2 / xx[own]).sum() > 0.9999 * yy[own].sum())


def _is_smooth_in(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether y has one value at each x, and turns at most twice."""
    order = np.lexsort((y, x := x.round(9)))
    dx, dy = np.diff(x[order]), np.diff(y[order])
    return bool(not dy[dx == 0].any() and np.count_nonzero(np.diff(np.sign(dy[dy != 0]))) <= 2)


def _is_change(column: Column, others: list[Column], times: np.ndarray) -> bool:
    """It starts at one value in everyone, or is empty at first; and its name, signs or another column give it away."""
    rows = pd.DataFrame({"subject": column.subject, "time": times, "value": column.values}).dropna(subset="time")
    first = rows[rows["time"] == rows.groupby("subject")["time"].transform("min")].groupby("subject")["value"].first()
    neutral = max((first.isna() | (first == start)).mean() for start in (0, 1, 100)) >= 0.95
    signed = (column.seen < 0).any() and (column.seen > 0).any()
    if column.named(CHANGE):
        return bool(neutral or signed)
    if not neutral or len(np.unique(column.seen)) <= 4:
        return False
    sources = (column.over(other.values) for other in others if other is not column and not _follows_time(other, times))
    return bool(signed and (first == 0).mean() >= 0.95) or any(
        len(each[0]) >= ENOUGH and _is_linear_in(*each) for each in sources
    )


def guess_limits(columns: list[Column], outcomes: list[Column]) -> dict[str, Any]:
    """Columns that flag an outcome's lowest or highest values as beyond a detection limit."""
    flagged: dict[str, str] = {}
    labels: dict[str, int] = {}
    for flags in columns:
        signs = {USUAL_FLAGS.get(text.lower()) for text in flags.texts}
        spelled = flags.kind == "text" and None not in signs and bool(signs - {0})
        if not spelled and not (flags.named(LIMIT_FLAG) and 1 <= len(np.unique(flags.seen)) <= 3):
            continue
        rivals = [outcome for outcome in outcomes if outcome is not flags and not outcome.named(LIMIT_FLAG)]
        kin = [outcome for outcome in rivals if key(outcome.name) in key(flags.name)]
        kin = kin or [each for each in rivals if key(each.name)[:3] == key(flags.name)[:3]]
        if not rivals:
            continue
        raised = np.isin(flags.values, [*_raised(flags)])
        outcome = min(kin or rivals, key=lambda each: (_count_limits(each.values[raised]), -len(each.name)))
        sides = {} if spelled and (kin or len(rivals) == 1) else _sides(flags, outcome)
        if sides is not None and all(labels.get(code, side) == side for code, side in sides.items()):
            flagged[outcome.name], labels = flags.name, labels | sides
    return ({"limit_columns": flagged} if flagged else {}) | ({"limit_labels": labels} if labels else {})


def _raised(flags: Column) -> dict[float, str]:
    """The values of a column of flags that do not mean "exact", and how they are written."""
    texts = {code: flags.texts[int(code)] if flags.texts else f"{code:g}" for code in np.unique(flags.seen)}
    return {code: text for code, text in texts.items() if USUAL_FLAGS.get(text.lower()) != 0}


def _count_limits(flagged: np.ndarray) -> float:
    return len(np.unique(flagged[~np.isnan(flagged)])) or np.inf


def _sides(flags: Column, outcome: Column) -> dict[str, int] | None:
    """For each flag, the end at which its values are heaped on a few limits; or None if they are not."""
    sides, values, raised = {}, outcome.values, _raised(flags)
    exact = values[~np.isin(flags.values, [*raised]) & ~np.isnan(values)]
    for code, text in raised.items():
        limits = values[(flags.values == code) & ~np.isnan(values)]
        rank = (exact < np.median(limits)).mean() if len(limits) and len(exact) else 0.5
        if 0.1 < rank < 0.9 or _count_limits(limits) > min(max(len(limits) / 3, 2), MOST_LIMITS):
            return None
        sides[text] = -1 if rank < 0.5 else 1
    return sides or None


def guess_missing(values: np.ndarray) -> list[float]:
    """The usual codes for a missing value that stand apart, or that are a column's only negative values."""
    codes = {*strays.codes_among(values, fewest=3)}
    rest = values[~strays.is_among(values, strays.CODES)]
    if len(np.unique(rest)) > 5 and rest.min() >= 0:
        codes |= {code for code in strays.CODES if code < 0 and strays.is_among(values, [code]).any()}
    return sorted(codes)


def guess_scale(values: np.ndarray, change: Trend) -> dict[str, Any]:
    """A declaration whose round ends hold the values, or none if they are on the model's scale."""
    low, high = float(values.min()), float(values.max())
    on_scale = PLAUSIBLE[0] <= low and high <= PLAUSIBLE[1]
    if on_scale and not (change.slope < 0 and change.clear):
        return {}
    if low > 1e-15 and high > 10 * np.median(values) and not on_scale:
        ends, log = [_rounded(low, low, math.floor), _rounded(high, high, math.ceil)], {"log": True}
    else:
        bottom = 0 if 0 <= low <= high / 2 else _rounded(low, high - low, math.floor)
        ends, log = [bottom, 1 if on_scale and high <= 1 else _rounded(high, high - low, math.ceil)], {}
    best, worst = reversed(ends) if change.slope < 0 else ends
    return {"best": best, "worst": worst, **log}


def _rounded(value: float, span: float, outwards: Any) -> float:
    """`value` moved outwards to a round number, by less than half of `span`."""
    step = 10.0 ** math.floor(math.log10(span)) / 2
    rounded = float(f"{outwards(round(value / step, 9)) * step:.12g}")
    return int(rounded) if rounded.is_integer() else rounded
