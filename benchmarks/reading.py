"""Time `Data.read` beside `pyarrow.csv.read_csv` plus one sort, and one long history beside short ones.

python benchmarks/reading.py [--rows 10000000]
"""

import argparse
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leaspy_lib.data import Data

TARGET = 3.0


def write_cohort(path: Path, visit_counts: np.ndarray, shuffled: bool, absent: str = "") -> None:
    """Text IDs, ages and four outcomes, of whose cells a tenth is missing."""
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(len(visit_counts)), visit_counts)
    visit = np.arange(len(subject)) - (visit_counts.cumsum() - visit_counts)[subject]
    columns = {
        "ID": pc.utf8_lpad(pa.array(subject).cast(pa.string()), 8, "S"),
        "TIME": (rng.uniform(55, 80, len(visit_counts))[subject] + visit / 2).round(4),
    }
    for name in "ABCD":
        values = pa.array(rng.random(len(subject)).round(5), mask=rng.random(len(subject)) < 0.1)
        columns[name] = values.cast(pa.string()).fill_null(absent)
    table = pa.table(columns)
    table = table.take(rng.permutation(len(table))) if shuffled else table
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def read_and_sort(path: Path) -> pa.Table:
    return pyarrow.csv.read_csv(path).sort_by([("ID", "ascending"), ("TIME", "ascending")])


def seconds(read: Callable[[Path], object], path: Path, repeats: int) -> float:
    return min(timeit.repeat(lambda: read(path), number=1, repeat=repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "visits.csv"
        print(f"{rows:,} rows, {rows // 10:,} subjects, {pa.cpu_count()} threads; the best of two runs")
        for case, shuffled, absent in (("in order", False, ""), ("shuffled", True, ""), ("in order, NA", False, "NA")):
            write_cohort(path, np.full(rows // 10, 10), shuffled, absent)
            reference, ours = seconds(read_and_sort, path, 2), seconds(Data.read, path, 2)
            ratios.append(ours / reference)
            print(f"{case:<14} Arrow {reference:6.2f} s   Data.read {ours:6.2f} s   ratio {ratios[-1]:.2f}")

        write_cohort(path, np.full(2_000, 5), shuffled=True)
        even = seconds(Data.read, path, 20)
        write_cohort(path, np.array([5_000] + [5] * 1_000), shuffled=True)
        uneven = seconds(Data.read, path, 20)
        print(f"One subject with 5,000 visits among 1,000 with 5, against 2,000 with 5: ratio {uneven / even:.2f}")
    if max(ratios) > TARGET:
        raise SystemExit(f"Reading took more than {TARGET:g} times as long as Arrow.")


if __name__ == "__main__":
    main()
