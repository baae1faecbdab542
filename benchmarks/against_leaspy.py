"""Our times beside Leaspy 2.1.0's, in one run and on one thread each.

    LEASPY_SHARED=folder LEASPY_PYTHON=leaspy-env/bin/python python -m benchmarks.against_leaspy [part ...]

Times are processor seconds with the data already read; ours is the median over five seeds. Leaspy's default is
10,000 iterations. Where it runs fewer, its time is extrapolated along the line through two runs, and the table says so.
"""

import json
import os
import subprocess
from argparse import Namespace
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.common import REFERENCES, Rows, clean, main, refereed, shared, timed
from benchmarks.truths import Case, truth
from leaspy_lib import Data, VisitDesign, load
from leaspy_lib.models import LogisticModel, LogisticMultivariateMixtureModel, ProgressionModel
from leaspy_lib.models.individuals import read_individual_parameters
from tests.reference import log_joint

COHORTS = ("putamen", "paquid", "pbc", "alzheimer", "parkinson")
DEFAULT_ITERATIONS, NEAR_ENOUGH = 10_000, 1.5


def ask_leaspy(folder: str, data: Data, **job: Any) -> float:
    data.to_dataframe().to_csv(Path(folder, "cohort.csv"), index=False)
    job |= {"cohort": str(Path(folder, "cohort.csv")), "output": str(Path(folder, "output"))}
    command = [os.environ["LEASPY_PYTHON"], "-I", str(Path(__file__).with_name("peer.py")), json.dumps(job)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout)


def leaspy_fit(ours: ProgressionModel, data: Data, n_iter: int) -> tuple[ProgressionModel, float]:
    """Of the same model as `ours`."""
    settings = {"source_dimension": ours.n_sources}
    settings |= (
        {"nb_events": ours.n_events}
        if ours.n_events
        else {"n_clusters": ours.n_clusters}
        if ours.n_clusters > 1
        else {}
    )
    kind = {"mixture": "mixture_logistic"}.get(ours.kind, ours.kind)
    with TemporaryDirectory() as folder:
        seconds = ask_leaspy(folder, data, task="fit", kind=kind, settings=settings, n_iter=n_iter)
        return load(Path(folder, "output")), seconds


def our_fit(model: ProgressionModel, data: Data) -> tuple[ProgressionModel, float]:
    fits = [timed(model.clone().fit, data, seed=seed, progress_bar=False) for seed in range(5)]
    return fits[0][0], median(seconds for _, seconds in fits)


def side_by_side(name: str, model: ProgressionModel, data: Data, n_iter: int) -> dict[str, Any]:
    ours, our_seconds = our_fit(model, data)
    theirs, seconds = leaspy_fit(ours, data, n_iter)
    if n_iter < DEFAULT_ITERATIONS:
        each = (seconds - leaspy_fit(ours, data, n_iter // 10)[1]) / (n_iter - n_iter // 10)
        seconds += each * (DEFAULT_ITERATIONS - n_iter)
    judge = (
        (lambda each: refereed(each, data)[0]) if data.n_subjects <= 1000 else (lambda each: each.log_likelihood(data))
    )
    row = {"cohort": name, "our s": our_seconds, "Leaspy s": seconds, "ratio": round(seconds / our_seconds)}
    return row | {"our log-lik.": judge(ours), "Leaspy's": judge(theirs), "after iterations": n_iter}


def fits(options: Namespace) -> Rows:
    """Default fits. Leaspy's time is extrapolated if it ran fewer than 10,000 iterations."""
    rows = [side_by_side(name, REFERENCES[name].model, clean(name), options.iterations) for name in COHORTS]
    yield from rows
    yield {"cohort": "geometric mean", "ratio": round(geometric_mean(row["ratio"] for row in rows))}


def other_fits(options: Namespace) -> Rows:
    """Joint, mixture and large fits. Leaspy's time is extrapolated, and its likelihood is that of the shorter run."""
    yield side_by_side("pbc-events, joint", REFERENCES["joint"].model, clean("pbc-events"), 1000)
    mixture = LogisticMultivariateMixtureModel(source_dimension=2, n_clusters=3)
    yield side_by_side("leaspy-mixture", mixture, Data.read(shared("cohorts", "raw", "leaspy-mixture.csv")), 300)
    true = truth(Case(LogisticModel, 10, 3), seed=7)
    yield side_by_side("10,000 × 8 × 10", true.clone(), true.simulate(10_000, visits=VisitDesign(8)).data, 200)


def cut_short(options: Namespace) -> Rows:
    """Leaspy cut to the fewest iterations, from a ladder, that come within 1.5 of the best known log-likelihood."""
    for name in COHORTS[:3]:  # on the other two, even its default stays about 10 or more short
        _, model, best = REFERENCES[name]
        data = clean(name)
        ours, our_seconds = our_fit(model, data)
        for n_iter in (100, 200, 500, 1000, 2000, 3000, 5000, 10_000):
            theirs, seconds = leaspy_fit(ours, data, n_iter)
            if (short := best - theirs.log_likelihood(data)) <= NEAR_ENOUGH:
                break
        row = {"cohort": name, "iterations": n_iter, "short by": short, "our s": our_seconds, "Leaspy s": seconds}
        yield row | {"ratio": round(seconds / our_seconds)}


def personalization(options: Namespace) -> Rows:
    """Posterior modes under our fit, in ms a subject; and the least by which a subject's log density beats Leaspy's."""
    for name in COHORTS:
        data = clean(name)
        model = REFERENCES[name].model.clone().fit(data, progress_bar=False)
        runs = [timed(model.personalize, data) for _ in range(5)]
        alone = median(timed(model.personalize, data.take([subject]))[1] for subject in range(20))
        with TemporaryDirectory() as folder:
            model.export_leaspy(Path(folder, "model.json"))
            each = ask_leaspy(folder, data, task="personalize", model=str(Path(folder, "model.json"))) / data.n_subjects
            theirs = read_individual_parameters(Path(folder, "output").rename(Path(folder, "output.csv")))
        gains = []
        for subject, visits in data.to_dataframe().groupby("ID"):
            both = np.array(
                [table.loc[subject].filter(regex="^(tau|xi|sources)").sort_index() for table in (runs[0][0], theirs)]
            )
            gains.append(np.subtract(*log_joint(model, visits, both[:, -2], both[:, -1], both[:, :-2])))
        together = median(seconds for _, seconds in runs) / data.n_subjects
        row = {"cohort": name, "Leaspy": 1000 * each, "in a cohort": 1000 * together, "ratio": round(each / together)}
        yield row | {
            "alone": 1000 * alone,
            "ratio alone": round(each / alone),
            "least gain": f"{min(gains):.1e}",
            "most": max(gains),
        }


if __name__ == "__main__":
    main(__doc__, [fits, other_fits, cut_short, personalization], iterations=DEFAULT_ITERATIONS)
