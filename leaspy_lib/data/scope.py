"""What a model has seen of its training cohort, in round numbers that describe no one subject."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from leaspy_lib.data import strays
from leaspy_lib.data.cohort import Data
from leaspy_lib.data.portrait import Portrait
from leaspy_lib.data.timeline import ADULT, OLDEST, UNITS_PER_YEAR, Timeline

FEWEST_SUBJECTS = 10  # for a range to say what is usual
FEWEST_ONES = 25  # with no 2 among them, for 0 and 1 to be a flag rather than a count
TIMES = ("TIME", "EVENT_TIME", "TREATMENT_START")
WITNESSES = 5  # the subjects who must have been followed so long, for a follow-up to count as seen


class Range(NamedTuple):
    low: float
    high: float
    typical: float  # of the positive values, or 0 if some are negative
    is_flag: bool

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if low == 0 and high == 1 and not (values % 1 > 0).any() and np.nansum(values) >= FEWEST_ONES:
            return cls(0.0, 1.0, 1.0, True)
        step = _power_of_ten(high - low or abs(high)) / 2
        bottom = (math.ceil(low / step) - 1) * step
        sample = values[:: 1 + len(values) // 10_000]
        typical = float(f"{np.median(sample[sample > 0]):.1g}") if low >= 0 and (sample > 0).any() else 0.0
        return cls(max(bottom, 0.0) if low >= 0 else bottom, (math.floor(high / step) + 1) * step, typical, False)

    def excludes(self, values: np.ndarray) -> np.ndarray:
        """The tests of `strays`, for values that come one at a time."""
        low, high, width = self.low, self.high, self.high - self.low
        outside = (values < low) | (values > high)
        if self.is_flag or not outside.any():
            return outside
        apart = np.maximum(low - values, values - high) >= width
        coded = strays.is_among(values, strays.CODES) & (apart | ((values < 0) & (low >= 0)))
        above = strays.is_far_above(values, high, width, self.typical)
        below = strays.is_far_above(-values, -low, width, 0.0) | strays.is_tiny_beside(values, low, high)
        return coded | above | below


@dataclass(frozen=True)
class Scope:
    timeline: Timeline
    event_names: dict[int, str]
    follow_up: float  # from a first visit
    latest: float  # the time of a visit
    longest: float  # a follow-up that no subject's exceeds
    interval: float  # between visits, typically
    ranges: dict[str, Range]  # of TIMES, the numeric covariates and the undeclared outcomes
    portrait: Portrait | None = None  # None for a handful of subjects, and in older files

    @classmethod
    def of(cls, data: Data) -> Self:
        timeline, spans = data.timeline.completed(data.first_times, data.last_times), data.last_times - data.first_times
        follow_up, latest = (_reached(times) * timeline.shown_per_time for times in (spans, data.last_times))
        step = _power_of_ten(follow_up) / 10
        follow_up, latest = (
            math.ceil(time / step - 1e-6) * step / timeline.shown_per_time for time in (follow_up, latest)
        )
        interval = float(f"{spans.sum() / max(data.n_visits - data.n_subjects, 1):.2g}")
        columns = {"TIME": data.times, **_other_times(data), **{name: each for name, each, _ in _numeric_columns(data)}}
        ranges = {
            name: Range.of(values)
            for name, values in columns.items()
            if (name in TIMES or data.n_subjects >= FEWEST_SUBJECTS) and not np.isnan(values).all()
        }
        longest = Range.of(spans).high
        return cls(timeline, dict(data.event_names), follow_up, latest, longest, interval, ranges, Portrait.of(data))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        return cls(
            Timeline(**fields["timeline"]),
            {int(cause): str(name) for cause, name in fields["event_names"].items()},
            float(fields["follow_up"]),
            float(fields["latest"]),
            float(fields["longest"]),
            float(fields["interval"]),
            {
                name: Range(float(low), float(high), float(typical), bool(is_flag))
                for name, (low, high, typical, is_flag) in {
                    "TIME": fields["ranges"]["TIME"],
                    **fields["ranges"],
                }.items()
            },
            Portrait.from_json(fields["portrait"]) if fields.get("portrait") else None,
        )

    def is_beyond(self, first_times: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether each time is later, or longer after its subject's first visit, than the model has seen."""
        rounding = 1e-6 * self.follow_up
        return (times - first_times > self.follow_up + rounding) | (times > self.latest + rounding)

    def problems(self, data: Data) -> list[str]:
        """New subjects, each on their own, whose values cannot be of the kind that the model was fitted on."""
        if (source := data.provenance) is None:
            return []
        return [
            f"Column {name!r}, {source.place(data.ids[subjects])}: {problem} If it is right, list it in `trusted`."
            for name, subjects, problem in self._findings(data)
            if len(subjects) and not source.trusts(name)
        ]

    def _findings(self, data: Data) -> Iterator[tuple[str, np.ndarray, str]]:
        times, shown = self.ranges["TIME"], self.timeline.shown_per_time
        problem = (
            f"not on the model's scale of {self.timeline.label(self.timeline.noun)}, where visits lie between "
            f"{times.low * shown:.3g} and {times.high * shown:.3g}. Give times in the same unit and from the same "
            "origin, or say what they are with `time_unit` and `baseline_age`."
        )
        yield "TIME", np.flatnonzero(self._has_foreign_times(data)), problem
        for name, values in _other_times(data).items():
            yield name, np.flatnonzero(self._is_foreign(values, self.ranges.get(name, times), strays.GAP)), problem
        for name, values, subjects_of in _numeric_columns(data):
            if (usual := self.ranges.get(name)) and (excluded := usual.excludes(values)).any():
                problem = (
                    f"far from the values that the model was fitted on, which lie between {usual.low:.3g} and "
                    f"{usual.high:.3g}. Check its unit and its coding, or list a code for a missing value in `missing`."
                )
                yield name, subjects_of(excluded), problem

    def _has_foreign_times(self, data: Data) -> np.ndarray:
        usual, first, last = self.ranges["TIME"], data.first_times, data.last_times
        spans, gaps = last - first, data.visit_counts - 1
        stretched = (spans > 2 * self.longest) & (spans > strays.SPARSE * self.interval * gaps)
        foreign = self._is_foreign(first, usual, 1) | stretched
        if self.timeline.is_age and self.timeline.unit:
            return foreign | self._is_foreign(last, usual, 1)
        if self.timeline.shown_per_time > 1 and data.timeline.unit is None:
            # The model's times were turned into years, and these, which have no unit, were not.
            whole = np.logical_and.reduceat(data.times % 1 == 0, data.starts[:-1]) & (last > 0)
            return foreign | (last > usual.high) | (whole & (self.interval < 3 / 4))
        if self.timeline.unit is None and data.timeline.unit and gaps.any():
            # These times were turned into years, and the model's, which had no unit, were not.
            halfway = math.sqrt(UNITS_PER_YEAR[data.timeline.unit])
            return foreign | (halfway > 1 and spans.sum() / gaps.sum() * halfway < self.interval)
        return foreign

    def _is_foreign(self, times: np.ndarray, usual: Range, widths: float) -> np.ndarray:
        if self.timeline.is_age and self.timeline.unit:  # any human age will do, but a child's among adults
            youngest = min(usual.low / 3, ADULT) if usual.low > 0 else usual.low - 1
            return (times < youngest) | (times > max(OLDEST, usual.high))
        reach = widths * (usual.high - usual.low)
        return (times < usual.low - reach) | (times > usual.high + reach)


def _power_of_ten(size: float) -> float:
    """The largest one up to `size`, or 1 if that is next to nothing."""
    return 10.0 ** math.floor(math.log10(size)) if size > 1e-100 else 1.0


def _reached(times: np.ndarray) -> float:
    """The time that several subjects have reached, or in a small cohort half of them."""
    rank = min(WITNESSES, (len(times) + 1) // 2)
    return float(np.partition(times, -rank)[-rank])


def _other_times(data: Data) -> dict[str, np.ndarray]:
    times = {} if data.events is None else {"EVENT_TIME": data.events["EVENT_TIME"].to_numpy(float)}
    return times if data.treatment_starts is None else times | {"TREATMENT_START": data.treatment_starts}


def _numeric_columns(data: Data) -> Iterator[tuple[str, np.ndarray, Callable[[np.ndarray], np.ndarray]]]:
    """Those without declared limits: name, values, and a function from a mask of values to its subjects."""

    def subjects_of_visits(mask: np.ndarray) -> np.ndarray:
        return np.unique(data.subject_of_visit[mask])

    for (name, outcome), values in zip(data.outcomes.items(), data.values.T, strict=True):
        if not outcome.declared:
            yield name, values, subjects_of_visits
    for frame, subjects_of in ((data.covariates, np.flatnonzero), (data.visit_covariates, subjects_of_visits)):
        for label, column in () if frame is None else frame.items():
            if pd.api.types.is_numeric_dtype(column):
                yield str(label), column.to_numpy(float), subjects_of
