"""Whether new data continue the cohort of an earlier run, or have shrunk, or are another cohort."""

from contextlib import suppress

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing

from ..runtime import home
from .record import Record
from .stages import ingest

KEPT = 0.95  # of each count: a few subjects may withdraw
RECOGNISED = 0.8  # of the earlier subjects: a few first values may be corrected
SAMPLED = 1000  # subjects to look for


class Roster(BaseModel):
    """Enough to know a cohort again. Its digests are of single subjects, so it never leaves the home."""

    counts: dict[str, int]
    digests: dict[str, list[int]] = {}

    @classmethod
    def of(cls, data: Data) -> "Roster":
        sample = {name: np.sort(column)[:SAMPLED].tolist() for name, column in _digests(data).items()}
        return cls(counts=_counts(data), digests=sample)


def remember(data: Data, fingerprint: str) -> None:
    with replacing(home.folder("cohorts") / f"{fingerprint}.json") as temporary:
        temporary.write_text(Roster.of(data).model_dump_json(), encoding="utf-8")


def change(earlier: Record, data: Data) -> str | None:
    """What is wrong with `data` as the next state of the earlier run's cohort, if anything."""
    if earlier.fingerprint == data.fingerprint():
        return None
    roster, counts = _roster(earlier), _counts(data)
    if not data.outcomes.keys() >= earlier.outcomes.keys():
        del counts["visits"]  # those without a value of the chosen outcomes are not read
    for what, now in counts.items():
        if now < KEPT * roster.counts.get(what, 0):
            return f"the cohort has shrunk from {roster.counts[what]:,} {what} to {now:,}"
    found = [
        np.isin(np.array(roster.digests[name], np.uint64), column).mean()
        for name, column in _digests(data).items()
        if roster.digests.get(name)
    ]
    if found and (share := np.median(found)) < RECOGNISED:
        return f"this is another cohort, with {share:.0%} of the earlier subjects by their IDs and first values"
    return None


def _roster(earlier: Record) -> Roster:
    """The remembered one; for a run of another home or release, that of its file; or else its counts alone."""
    with suppress(OSError, ValidationError):
        return Roster.model_validate_json((home.folder("cohorts") / f"{earlier.fingerprint}.json").read_bytes())
    with suppress(InputError):
        if (data := ingest(earlier.config.data)).fingerprint() == earlier.fingerprint:
            return Roster.of(data)
    return Roster(counts={what: int(earlier.metrics[f"n_{what}"]) for what in ("subjects", "visits")})


def _counts(data: Data) -> dict[str, int]:
    observed = (~np.isnan(data.values)).sum(0)
    counts = {"subjects": data.n_subjects, "visits": data.n_visits}
    counts |= {f"values of {name}": int(number) for name, number in zip(data.outcomes, observed, strict=True)}
    return counts if data.events is None else counts | {"events": int((data.events["EVENT_BOOL"] > 0).sum())}


def _digests(data: Data) -> dict[str, np.ndarray]:
    """By column, each subject's ID mixed with its first value there. IDs such as 1, 2, 3 recur in every cohort."""
    ids = pd.util.hash_array(data.ids.astype(str).to_numpy(object), categorize=False)
    firsts = pd.DataFrame(data.values, columns=list(data.outcomes)).groupby(data.subject_of_visit).first()
    return {
        str(name): (ids ^ pd.util.hash_array(column.to_numpy(np.float32)))[column.notna().to_numpy()]
        for name, column in firsts.assign(TIME=data.first_times).items()
    }
