"""Screening: cells that can be read, but can hardly be what their role says."""

import numpy as np

from leaspy_lib.data import strays
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.provenance import Doubt
from leaspy_lib.data.reader import dates
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.clock import Clock, holds_dates
from leaspy_lib.data.reader.roles import Event, Places, Roles
from leaspy_lib.data.reader.subjects import Subjects
from leaspy_lib.data.timeline import OLDEST, Timeline, unit_named_in

FEWEST_FOLLOWED = 5  # subjects, to compare two columns of times
OTHER_UNIT = 3.5  # no two units are nearer than weeks and months, at 4.3
FAR = (
    "far from all the other values, as a code such as 99, a slip or another unit would be. "
    "Correct it, or list the code in `missing`."
)
FAR_TIME = (
    "times are codes such as −99 or 999, slips or in another unit, far from all the others. "
    'Correct them, or list the codes in `missing` and set incomplete="drop".'
)


class Screen:
    """Gathers doubts about the subjects under the mask `kept`, whose first and last visits are given."""

    def __init__(self, subjects: Subjects, clock: Clock, kept: np.ndarray, first: np.ndarray, last: np.ndarray) -> None:
        self.subjects, self.clock, self.layout = subjects, clock, clock.layout
        self.kept, self.first, self.spans = kept, first, last - first
        self.timeline: Timeline = clock.timeline(first, last)
        self.are_ages = self.timeline.is_age and self.timeline.unit is not None
        self.long_span = float(np.quantile(self.spans[:: 1 + len(first) // 1000], 0.6, method="higher"))
        self.doubts: list[Doubt] = []

    def by_subject(self, column: str, places: Places, values: np.ndarray) -> None:
        self._doubt_subjects(column, places, strays.strays(values[self.kept]), FAR)

    def by_row(self, column: str, places: Places, values: np.ndarray) -> None:
        self._doubt_rows(column, places, strays.strays(values), FAR)

    def outcome(self, column: str, places: Places, values: np.ndarray) -> None:
        """Heavy-tailed noise may throw a value a few units off the model's scale, but not onto a whole number."""
        if (far := strays.strays(values)).any():
            self._doubt_rows(column, places, far & ((values % 1 == 0) | (abs(values) > strays.NOISE_REACH)), FAR)

    def visit_times(self, roles: Roles, counts: np.ndarray) -> None:
        clock, layout, before = self.clock, self.layout, len(self.doubts)
        if clock.baseline_ages is not None:
            self.by_subject("TIME", roles.baseline_age, clock.baseline_ages)
            if (
                layout.time_unit is None
                and not layout.entry_date
                and (unit := unit_named_in(clock.column)) not in (None, "years")
            ):
                problem = f"its name speaks of {unit}, but it is added to `baseline_age` as years. Set `time_unit`."
                self._doubt_column("TIME", roles.time, problem)
        if clock.zero_days is not None and roles.zero_date:
            days = clock.zero_days[self.kept]
            self._doubt_subjects("TIME", roles.zero_date, self._coded(days, dated=True), FAR_TIME)
        self._doubt_rows("TIME", roles.time, self._coded(clock.written, holds_dates(layout)), FAR_TIME)
        if len(self.doubts) == before and (layout.birth_date or layout.baseline_age or layout.time_origin == "birth"):
            problem = f"gives an age above {OLDEST} years. Check `time_unit`, and the baseline age or birth date."
            self._doubt_rows("TIME", roles.time, (clock.times > OLDEST) & self.are_ages, problem)
        if len(self.doubts) == before:
            self._doubt_subjects("TIME", roles.time, self._has_stray_visits(counts), FAR_TIME)

    def events(self, event: Event, columns: dict[str, np.ndarray]) -> None:
        times, causes = columns["EVENT_TIME"][self.kept], columns["EVENT_BOOL"][self.kept]
        nobody_censored = len(causes) >= strays.FEWEST_FOR_CODES and causes.all() and causes.max() > 1
        if nobody_censored and self.layout.event_labels is None:
            self._doubt_column(
                "EVENT_BOOL",
                event.cause,
                "no subject has the code 0, for censored, so every code is read as a cause. If 1 means censored and "
                "2 the event, set `event_labels` to {1: 0, 2: 1}; if both are causes, to {1: 1, 2: 2}.",
            )
        if not event.by_visit:
            censored = (causes == 0) & (self.spans > 0)
            covered = (times - self.first)[censored] / self.spans[censored]
            too_early = len(covered) >= FEWEST_FOLLOWED and np.median(covered) < 1 / 2
            too_early |= len(times) >= strays.FEWEST_FOR_CODES and np.mean(times < self.first) > 0.9
            self._other_times("EVENT_TIME", event.time, times, bool(too_early))
        if event.after:
            self._other_times("EVENT_AFTER", event.after, columns["EVENT_AFTER"][self.kept])

    def treatment_starts(self, places: Places, starts: np.ndarray) -> None:
        self._other_times("TREATMENT_START", places, starts[self.kept])

    def _other_times(self, column: str, places: Places, times: np.ndarray, too_early: bool = False) -> None:
        """Compare one time per subject with the subject's visits, and then with the other subjects."""
        waits, known = times - self.first, ~np.isnan(times)
        followed = known & (self.spans > 0)
        too_late = (
            followed.sum() >= FEWEST_FOLLOWED and np.quantile(waits[followed] / self.spans[followed], 0.05) > OTHER_UNIT
        )
        impossible = self.are_ages & ((times > np.maximum(OLDEST, self.first + 2 * self.spans)) | (times < 0))
        if self.are_ages and known.sum() >= FEWEST_FOLLOWED:
            too_late |= impossible[known].mean() > 1 / 2
            too_early |= bool(np.mean(times[known] < self.first[known] / 3) > 1 / 2)
        if too_late or too_early:
            self._doubt_column(
                column,
                places,
                f"lies far {'after' if too_late else 'before'} the visits, so it seems to be in another unit or to "
                "count from another origin. "
                f"Give it on the scale of the visits{', as ages rather than durations' * self.are_ages}, or set "
                "`time_unit` and `event_time_unit`: days, weeks, months or years since the baseline, or age.",
            )
            return
        dated = holds_dates(self.layout, self.layout.event_time_unit)
        written = self.subjects.optional([places[-1]], Reader.days if dated else Reader.numbers)[self.kept]
        far = strays.far_apart(waits, least_width=self.long_span) & (abs(waits) > self.long_span)
        if self.are_ages:  # a time since entry among ages
            far |= strays.far_apart(times, least_width=self.long_span) & (waits < 0)
        self._doubt_subjects(column, places, impossible | far | self._coded(written, dated), FAR_TIME)

    def _coded(self, written: np.ndarray, dated: bool) -> np.ndarray:
        if dated:
            return dates.are_placeholders(written)
        codes = strays.codes_among(written, strays.TIME_CODES)
        if 99 in codes and self.are_ages and self.clock.baseline_ages is None and (written == 99).sum() < 3:
            codes.remove(99)  # someone may be that old
        return strays.is_among(written, codes)

    def _has_stray_visits(self, counts: np.ndarray) -> np.ndarray:
        """A first visit far from everyone's, or a follow-up that is both far longer and far sparser than theirs."""
        first, spans, followed = self.first, self.spans, counts > 1
        positive = np.maximum(first, 0.01) if self.are_ages else first  # so that an age of 0 is far on a log scale
        far = strays.far_apart(positive, share=0.25, least_width=self.long_span)
        if followed.sum() < strays.FEWEST_FOR_CODES:
            return far
        intervals = spans / np.maximum(counts - 1, 1)
        sparse = intervals > strays.SPARSE * np.median(intervals[followed][:: 1 + len(first) // 1000])
        if not sparse.any():
            return far
        doubled = self.are_ages & (spans > first)  # as when 71 is typed 7.1
        longest = spans[~sparse].max()
        return far | (
            sparse & (spans > np.where(doubled, 2, 1 + strays.GAP) * longest) & self._beyond_a_gap(spans, longest)
        )

    def _beyond_a_gap(self, spans: np.ndarray, longest: float) -> np.ndarray:
        """Whether no chain of ever longer follow-ups, each at most twice the last, leads from `longest` to a span."""
        longer = np.concatenate([[longest], np.sort(spans[spans > longest])])
        return spans > longer[:-1][longer[1:] > 2 * longer[:-1]].min(initial=np.inf)

    def _doubt_subjects(self, column: str, places: Places, doubted: np.ndarray, problem: str) -> None:
        if doubted.any():
            everyone = np.zeros(len(self.kept), dtype=bool)
            everyone[self.kept] = doubted
            reader, name = places[-1]
            self._add(column, name, reader.describe(name, self.subjects.spread(reader, everyone), problem), doubted)

    def _doubt_rows(self, column: str, places: Places, rows: np.ndarray, problem: str) -> None:
        if rows.any():
            reader, name = places[0]
            doubted = np.isin(np.flatnonzero(self.kept), self.subjects.of(reader)[rows])
            self._add(column, name, reader.describe(name, rows, problem), doubted)

    def _doubt_column(self, column: str, places: Places, problem: str) -> None:
        reader, name = places[-1]
        self._add(column, name, f"Column {name!r}{reader.suffix}: {problem}", None)

    def _add(self, column: str, name: str, message: str, doubted: np.ndarray | None) -> None:
        if not matches(name, self.layout.trusted) and key(column) not in map(key, self.layout.trusted):
            message += " If it is right as it is, list the column in `trusted`."
            self.doubts.append(Doubt(column, message, None if doubted is None else np.flatnonzero(doubted)))
