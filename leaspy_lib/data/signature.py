"""Knowing a cohort again from sums over many subjects, with nothing kept of any one."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from leaspy_lib.data.cohort import Data

RUN, MOST_RUNS = 10, 100
SUBJECTS_PER_SUM, BITS, FEWEST_SUMS, MOST_SUMS = 4, 64, 12, 1024
FALSE_ALARMS = 1e-4  # the chance of finding an overlap between unrelated cohorts
FEWEST_COMMON, LEAST_SHARE = 10, 0.05  # below these, first visits may have coincided by chance
DISTINCT = 0.99  # the share of first visits that must differ from all others, for IDs not to be needed
RARELY_ALIKE = 0.1  # a chance of two subjects' first visits being alike, at which whole runs never are
SHUFFLES = 8


class Overlap(NamedTuple):
    """`kind` is "whole", "part", or "none" if no overlap can be seen. `share` of the new subjects is an estimate."""

    kind: str
    share: float


@dataclass(frozen=True)
class Signature:
    """Each subject's first visit is hashed, with the ID if first visits are often alike. Only sums of hashes are kept.

    The sum over a run of ten subjects, in the order of IDs, is found again only in a cohort that has all ten. That
    shows a later cut, or one site. Subjects who are scattered show in the hashes' signs ±1, summed over the cohort:
    two cohorts' sums are correlated by (subjects in common) / √(n n′). With four subjects or more for each sum, one
    is lost in the noise of the others, but a few dozen are not.
    """

    n_subjects: int
    with_ids: bool
    checksum: int  # of the whole cohort
    runs: list[int]
    sums: list[int]  # rounded to halves of their standard deviation

    @classmethod
    def of(cls, data: Data) -> Self:
        visits, n = _visit_hashes(data, data.starts[:-1]), data.n_subjects
        with_ids = len(pd.unique(visits)) < DISTINCT * n
        hashes = visits ^ id_hashes(data.ids) if with_ids else visits
        runs = _run_sums(hashes)[:: RUN * math.ceil(n / RUN / MOST_RUNS)]
        size = min(n // SUBJECTS_PER_SUM, MOST_SUMS)
        return cls(
            n,
            with_ids,
            _checksum(hashes, data),
            sorted(runs.tolist()) if _chance_alike(visits) < RARELY_ALIKE else [],
            np.rint(2 * _sign_sums(hashes, size)).astype(int).tolist() if size >= FEWEST_SUMS else [],
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        runs, sums = ([int(number) for number in fields[name]] for name in ("runs", "sums"))
        return cls(int(fields["n_subjects"]), bool(fields["with_ids"]), int(fields["checksum"]), runs, sums)

    def overlap(self, data: Data) -> Overlap:
        """`data` has the same outcomes, in the same order."""
        visits, n = _visit_hashes(data, data.starts[:-1]), data.n_subjects
        ids = id_hashes(data.ids) if self.with_ids else np.zeros(n, np.uint64)
        if _checksum(visits ^ ids, data) == self.checksum:
            return Overlap("whole", 1.0)
        in_runs = self.n_subjects * np.isin(self.runs, _run_sums(visits ^ ids)).mean() if self.runs else 0
        common = min(max(in_runs, self._common_by_signs(visits, ids)), self.n_subjects, n)
        return Overlap("part", float(common / n)) if common else Overlap("none", 0.0)

    def _common_by_signs(self, visits: np.ndarray, ids: np.ndarray) -> float:
        """0 unless Student's test finds the sums correlated."""
        from scipy.special import stdtrit

        size, alike = len(self.sums), _chance_alike(visits) if self.with_ids else 0.0
        if not size or len(ids) < FEWEST_COMMON or alike == 1:
            return 0.0
        ours, theirs = np.array(self.sums, float), _sign_sums(visits ^ ids, size)
        if self.with_ids:  # IDs such as 1, 2, 3 with coarse values coincide by chance, as they do once shuffled
            shuffled = np.random.default_rng(0).permuted(np.tile(ids, (SHUFFLES, 1)), axis=1)
            theirs -= np.mean([_sign_sums(visits ^ each, size) for each in shuffled], 0)
        correlation = ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-300)
        common = correlation * math.sqrt(self.n_subjects * len(ids) / (1 - alike))
        t = stdtrit(size - 1, 1 - FALSE_ALARMS)
        is_clear = correlation > t / math.sqrt(size - 1 + t**2)
        return float(common) if is_clear and common > LEAST_SHARE * min(self.n_subjects, len(ids)) else 0.0


def id_hashes(ids: pd.Index) -> np.ndarray:
    """SipHash with a fixed key: the same on every machine, whoever else is in the cohort."""
    return pd.util.hash_array(ids.astype(str).to_numpy(object), categorize=False)


def _visit_hashes(data: Data, visits: np.ndarray) -> np.ndarray:
    """In single precision, so that a table gives the same once it is written and read again."""
    columns = np.column_stack([data.times[visits], data.values[visits]]).clip(-1e38, 1e38).astype(np.float32)
    hashes = np.zeros(len(visits), np.uint64)
    for column in np.nan_to_num(columns + 0, nan=np.inf).T:  # one zero, and one number for a missing value
        hashes = pd.util.hash_array(hashes + column.view(np.uint32))
    return hashes


def _chance_alike(hashes: np.ndarray) -> float:
    return float(np.sum((np.bincount(pd.factorize(hashes)[0]) / len(hashes)) ** 2))


def _checksum(hashes: np.ndarray, data: Data) -> int:
    """Of the first and last visits, and the number of visits."""
    both = pd.util.hash_array(hashes) ^ _visit_hashes(data, data.starts[1:] - 1)
    return (int(pd.util.hash_array(both).sum()) + data.n_visits) % 2**32


def _run_sums(hashes: np.ndarray) -> np.ndarray:
    """Of every RUN neighbours, in 48 bits, which JSON holds exactly."""
    totals = np.insert(pd.util.hash_array(hashes).cumsum(), 0, 0)
    return ((totals[RUN:] - totals[:-RUN]) % 2**48).astype(np.int64)


def _sign_sums(hashes: np.ndarray, size: int) -> np.ndarray:
    """`size` sums of variance 1. A hash has 64 signs, so for more the subjects are split into groups."""
    n_groups = math.ceil(size / BITS)
    signs = pd.util.hash_array(pd.unique(hashes))
    groups, sums = pd.util.hash_array(signs) % n_groups, []
    for group in range(n_groups):
        bits = np.unpackbits(signs[groups == group].astype("<u8").view(np.uint8)).reshape(-1, BITS)
        sums.append((2 * bits.sum(0, dtype=np.int64) - len(bits))[: math.ceil(size / n_groups)])
    return np.concatenate(sums)[:size] / math.sqrt(len(signs) / n_groups)
