"""What the benchmarks share: the reference cohorts, the referee, the clock and the command line."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import torch

from leaspy_lib import Data
from leaspy_lib.models import JointModel, LogisticModel, ProgressionModel

Rows = Iterator[dict[str, Any]]
Result = TypeVar("Result")


class Reference(NamedTuple):
    """A model on a reference cohort, and its best known marginal log-likelihood."""

    cohort: str
    model: ProgressionModel
    best: float


REFERENCES = {
    "putamen": Reference("putamen", LogisticModel(source_dimension=0), 3992.3),
    "paquid": Reference("paquid", LogisticModel(source_dimension=1), 5236.2),
    "pbc": Reference("pbc", LogisticModel(source_dimension=2), 8729.1),
    "alzheimer": Reference("alzheimer", LogisticModel(source_dimension=2), 13629.9),
    "parkinson": Reference("parkinson", LogisticModel(source_dimension=3), 25763.0),
    "parkinson, 1 source": Reference("parkinson", LogisticModel(source_dimension=1), 21820.8),
    "joint": Reference("pbc-events", JointModel(source_dimension=2, delayed_entry=False), 8151.9),
    "joint, delayed entry": Reference("pbc-events", JointModel(source_dimension=2), 8190.4),
}


def shared(*parts: str) -> Path:
    return Path(os.environ["LEASPY_SHARED"], *parts)


def clean(name: str) -> Data:
    return Data.read(shared("cohorts", "clean", f"{name}.csv"))


def refereed(model: ProgressionModel, data: Data, draws: int = 4000) -> tuple[float, float]:
    """The log-likelihood and its Monte Carlo error, from a program that shares no code with ours."""
    referee = runpy.run_path(str(shared("tools", "referee.py")))["log_likelihood"]
    with TemporaryDirectory() as folder:
        model.export_leaspy(Path(folder, "model.json"))
        return referee(Path(folder, "model.json"), data.to_dataframe(), draws, 0, model.settings["delayed_entry"])


def timed(work: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    """The result, and the processor seconds that it took."""
    began = process_time()
    return work(*arguments, **options), process_time() - began


def main(description: str | None, parts: list[Callable[[argparse.Namespace], Rows]], **options: Any) -> None:
    """Run the chosen parts on one thread, and print each one's table. `options` are settings with their defaults."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(by_name), help=f"any of {', '.join(by_name)}; all by default")
    for name, default in options.items():
        many = isinstance(default, list)
        kind = type(default[0] if many else default)
        parser.add_argument(f"--{name}", type=kind, nargs="+" if many else None, default=default, help="%(default)s")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.parts:
        rows = []
        for row in by_name[name](arguments):
            print(row, file=sys.stderr)  # so that a run that is cut short still shows its rows
            rows.append(row)
        table = pd.DataFrame(rows)
        print(by_name[name].__doc__, table.round(4).to_string(index=False, na_rep=""), "", sep="\n", flush=True)
