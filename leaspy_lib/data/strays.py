"""Numbers that cannot be measurements of the same thing as the others: codes, slips and other units.

Each test looks for an empty gap that is wide beside the range of the rest, so that a long tail is no stray.
"""

from collections.abc import Collection

import numpy as np

NINES = (99, 999, 9999, 99999, 999999, 99.9, 999.9, 9999.9, 99.99, 999.99)
BIG_CODES = (*NINES, 77, 88, 97, 98, 777, 888, 997, 998, 7777, 8888, 9998)
CODES = (*BIG_CODES, *(-code for code in BIG_CODES), 9, -1, -4, -7, -8, -9)
TIME_CODES = (*NINES, *(-code for code in NINES))
FEWEST_FOR_CODES, FEWEST = 8, 20  # values, below which the rest has no range to speak of
GAP = 3  # times the range of the rest
SLIP = 4  # the least ratio that is taken for a slipped decimal mark or another unit
SPARSE = 5  # times the usual interval between visits
NOISE_REACH = 6  # how far from 0 heavy-tailed noise may throw a value on the model's scale
PRECISION = 1e-7  # of a number that was once stored in single precision


def is_among(values: np.ndarray, codes: Collection[float]) -> np.ndarray:
    found = np.zeros(np.shape(values), dtype=bool)
    for code in codes:
        found |= values == code if code % 1 == 0 else abs(values - code) <= PRECISION * abs(code)
    return found


def strays(values: np.ndarray) -> np.ndarray:
    """Which values are codes, or lie far from the rest. NaN is neither."""
    coded = codes_among(values)
    return (
        far_apart(values)
        if not coded
        else (mask := is_among(values, coded)) | far_apart(np.where(mask, np.nan, values))
    )


def codes_among(values: np.ndarray, codes: Collection[float] = CODES, fewest: int = FEWEST_FOR_CODES) -> list[float]:
    """The usual codes for a missing value that stand apart from the other values."""
    ends = np.array([np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)])
    if not (abs(ends[:, None] - np.array(codes)) <= PRECISION * abs(ends[:, None])).any():
        return []
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    uses = {code: int(counts[is_among(levels, [code])].sum()) for code in codes}
    plain = ~is_among(levels, codes)
    rest, counts = levels[plain], counts[plain]
    if counts.sum() < fewest:
        return []
    return sorted(code for code, used in uses.items() if used and _stands_apart(code, used, rest, counts))


def _stands_apart(code: float, used: int, rest: np.ndarray, counts: np.ndarray) -> bool:
    """`rest` holds the other values once each, sorted, and `counts` how often they occur."""
    width, below, big = rest[-1] - rest[0], code < rest[0], abs(code) in BIG_CODES
    gap = rest[0] - code if below else code - rest[-1]
    if gap <= 0 or len(rest) == 1:
        return gap > 0 and big
    step = rest[1] - rest[0] if below else rest[-1] - rest[-2]
    if code < 0 <= rest[0]:
        heaped = width >= 10 * gap and used > 2 * counts[0]
        return big or (used * gap >= 0.4 * width and (gap > 1.5 * step or heaped))
    repeated = used >= 3 and gap >= width / 4 and gap > 3 * step
    return repeated or gap >= (1 if abs(code) in NINES else 2 if big else GAP) * width


def far_apart(values: np.ndarray, share: float = 0.05, least_width: float = 0.0) -> np.ndarray:
    """The values, at most `share` of them at each end, beyond a wide gap. The rest is at least `least_width` wide."""
    nothing = np.zeros(len(values), dtype=bool)
    if len(values) < FEWEST or _is_compact(values, share, least_width):
        return nothing
    ordered = np.sort(values[~np.isnan(values)])
    telling = len(ordered) if least_width or not len(ordered) else (ordered != ordered[len(ordered) // 2]).sum()
    if len(ordered) < FEWEST or telling < FEWEST // 2:
        return nothing
    tail, leeway = max(int(share * len(ordered)), 1), 1 + FEWEST / telling  # a few values understate their range
    high = _highest_plain(ordered, tail, least_width, leeway)
    low = -_highest_plain(-ordered[::-1], tail, least_width, leeway)
    edges, lower = ordered[1 : tail + 1], ordered[:tail]
    tiny = is_tiny_beside(lower, edges, ordered[-tail - 1], least_width)
    return (values > high) | (values < edges[tiny].max(initial=low))


def _is_compact(values: np.ndarray, share: float, least_width: float) -> bool:
    """Whether a sample already shows that there is no room for a gap, which spares sorting a large column."""
    sample = np.sort(values[:: 1 + len(values) // 2000])
    if not (seen := int(np.searchsorted(sample, np.nan))):
        return False
    tail = int(share * seen)
    low, high = sample[tail], sample[seen - 1 - tail]
    lowest, highest, width = np.fmin.reduce(values), np.fmax.reduce(values), max(high - low, least_width)
    return max(highest - high, low - lowest) <= GAP * width and not is_tiny_beside(lowest, low, high, least_width)


def _highest_plain(ordered: np.ndarray, tail: int, least_width: float, leeway: float) -> float:
    edges, higher = ordered[-tail - 1 : -1], ordered[-tail:]
    typical = np.median(ordered[ordered > 0]) if ordered[0] >= 0 and ordered[-1] > 0 else 0.0
    far = is_far_above(higher, edges, leeway * np.maximum(edges - ordered[tail], least_width), typical)
    return edges[far].min(initial=np.inf)


def is_far_above(value: np.ndarray, edge: np.ndarray | float, width: np.ndarray | float, typical: float) -> np.ndarray:
    """Beyond the `edge` of a range by GAP times its `width`.

    A positive quantity with a `typical` value may have a long tail, so it must also be far on a log scale:
    value / edge > edge / typical.
    """
    return (width > 0) & (value - edge > GAP * width) & ((typical <= 0) | (value * typical > edge * edge))


def is_tiny_beside(value: np.ndarray, low: np.ndarray | float, high: float, least_width: float = 0.0) -> np.ndarray:
    """Like 7.1 beside 55 to 85: near on a linear scale, which ends at zero, but far on a log scale."""
    with np.errstate(all="ignore"):
        far_in_log = np.divide(low, value) > np.maximum(np.divide(high, low) ** 1.5, SLIP)
    return (value > 0) & far_in_log & (low - value > np.maximum(high - low, least_width) / 2)
