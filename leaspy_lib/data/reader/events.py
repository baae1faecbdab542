"""Each subject's event: its cause, its name, and when it happened or between which times."""

import re

import numpy as np

from leaspy_lib.data import limits
from leaspy_lib.data.layout import PREVIOUS_VISIT
from leaspy_lib.data.names import key, named
from leaspy_lib.data.reader.cells import TRUTH, Reader
from leaspy_lib.data.reader.clock import Clock
from leaspy_lib.data.reader.roles import Event
from leaspy_lib.data.reader.subjects import Subjects
from leaspy_lib.data.reader.table import spell

TWO_FACED = r"cens|cnsr|\balive\b|\bsurvived\b|\bsurvivor|\bliving\b|event ?free"  # names in which 1 may mean no event
NO_EVENT = r"censor|alive|living|no event|event.free|^no(ne)?$"
NAMELESS = (
    r"^(event|status|outcome|state|cause|end|delta|d|e|type|bool|flag|code|ind(icator)?|cens\w*|cnsr|vital|[\d ])+$"
)
SAME_VISIT = 0.005  # an event that is recorded this near to a visit, two days in years, was found at it


def read_events(event: Event, subjects: Subjects, clock: Clock, observed: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `Data.events`, for every subject."""
    layout, visits = clock.layout, np.where(np.isfinite(clock.times), clock.times, np.nan)
    after = subjects.optional(event.after, clock.read) if event.after else None
    if event.by_visit:
        codes = _causes(*event.cause[0])
        visits = np.where(np.isnan(codes), np.nan, visits)
        onset = subjects.reduce(np.fmin, np.where(codes > 0, visits, np.nan))
        times = np.where(np.isnan(onset), subjects.reduce(np.fmax, visits), onset)
        at_the_end = visits == subjects.spread(subjects.visits, times, np.nan)
        causes = subjects.require(event.cause, subjects.reduce(np.fmax, np.where(at_the_end, codes, np.nan)))
    else:
        causes, times = subjects.required(event.cause, _causes), subjects.optional(event.time, clock.read)
        if after is not None:  # an interval with no end
            times = np.where(np.isnan(times) & (causes == 0), after, times)
        if (undated := np.isnan(times) & (causes == 0)).any():
            # Never dropped: without those who had no event, every risk would be too high.
            last_visits = subjects.reduce(np.fmax, np.where(observed, clock.times, np.nan))
            undated &= np.isfinite(last_visits)
            times = np.where(undated, last_visits, times)
            if layout.censoring == "error":
                reader, name = event.time[-1]
                problem = 'missing for a censored subject. Give the end of follow-up, or set censoring="last_visit".'
                reader.report(name, subjects.spread(reader, undated), problem)
        subjects.require(event.time, times)
    if layout.event_after == PREVIOUS_VISIT:
        after, times = _between_visits(subjects, visits, times, causes)
    elif after is not None:
        reader, name = event.after[-1]
        late = np.isfinite(after) & (after > times) & (causes > 0)
        reader.report(name, subjects.spread(reader, late), "later than the event that it should precede. Correct it.")
    columns = {"EVENT_TIME": times, "EVENT_BOOL": np.nan_to_num(causes, posinf=0).astype(np.int64)}
    if after is not None:
        columns["EVENT_AFTER"] = np.where((causes > 0) & (after < times), after, np.nan)
    return columns


def _between_visits(
    subjects: Subjects, visits: np.ndarray, times: np.ndarray, causes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The visits on either side of each event, whether the table dates it at the later one or in between."""
    earlier = visits < subjects.spread(subjects.visits, times, np.nan) - SAME_VISIT
    before = subjects.reduce(np.fmax, np.where(earlier, visits, np.nan))
    following = subjects.reduce(np.fmin, np.where(earlier, np.nan, visits))
    # Beside a cause that is found at visits, one that no visit ever follows, such as death, has an exact time.
    found_at_visits = np.unique(causes[(causes > 0) & ~np.isnan(following)])
    unseen = (np.isin(causes, found_at_visits) if len(found_at_visits) else causes > 0) & ~np.isnan(before)
    return np.where(unseen, before, np.nan), np.where(unseen & ~np.isnan(following), following, times)


def _causes(reader: Reader, name: str) -> np.ndarray:
    if (mapping := reader.layout.event_labels) is not None:
        codes = reader.coded(name, mapping, "event_labels")
    else:
        codes = reader.numbers(name, " Give labels their numbers in `event_labels`.")
        if key(name) == "cnsr" and reader.layout.conventions:  # CDISC: 0 is the event, and 1, 2, … censor it
            return np.where(np.isfinite(codes) & (codes >= 0), codes == 0, _checked(reader, name, codes))
        labels = reader.table.value_labels.get(name, {})
        censoring = [value for value, label in labels.items() if re.search(NO_EVENT, label.lower())]
        if (named(name, TWO_FACED) and 0 not in censoring) or any(value not in (0, "0") for value in censoring):
            reader.problems.append(
                f"Column {name!r}{reader.suffix}: by its name or labels, 0 may not be the code for a censored subject. "
                "Say which is in `event_labels`: {0: 0, 1: 1} if 1 is the event, or {1: 0, 0: 1} if 1 is censored."
            )
    return _checked(reader, name, codes)


def _checked(reader: Reader, name: str, codes: np.ndarray) -> np.ndarray:
    unknown = np.isfinite(codes) & ((codes % 1 != 0) | (codes < 0) | (codes > limits.EVENT_TYPES))
    reader.report(
        name,
        unknown,
        f"unknown event code. Use 0 for censored and 1, 2, … {limits.EVENT_TYPES} for the causes, "
        "or map your own codes in `event_labels`.",
    )
    return np.where(unknown, np.inf, codes)


def event_names(event: Event, causes: np.ndarray) -> dict[int, str]:
    """From the setting, or else the labels of the codes, or else the name of a column with a single cause."""
    reader, column = event.cause[0]
    layout, seen = reader.layout, [int(cause) for cause in np.unique(causes[causes > 0])]
    labels = {spell(value): label for value, label in reader.table.value_labels.get(column, {}).items()}
    codes = layout.event_labels or {str(cause): cause for cause in seen}
    names = {}
    for cause in sorted({*codes.values()} - {0}):
        texts = sorted({labels.get(text, text) for text, code in codes.items() if code == cause})
        if words := [text for text in texts if any(map(str.isalpha, text)) and text.lower() not in (*TRUTH, "y", "n")]:
            names[cause] = " or ".join(words)
    if not names and seen == [1] and not named(column, f"{NAMELESS}|{TWO_FACED}"):
        names[1] = column
    return names | layout.event_names
