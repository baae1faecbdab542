"""The largest fits: 8 visits, 10 outcomes and 3 sources. Wall-clock seconds, from a `Data` to a converged model.

python -m benchmarks.scaling sizes parts threads
python -m benchmarks.scaling gpu --subjects 200 10000 100000 1000000
"""

import resource
from argparse import Namespace
from collections.abc import Callable
from time import perf_counter
from typing import Any

import pandas as pd
import torch

from benchmarks import truths
from benchmarks.common import Rows, main, timed
from benchmarks.truths import RICH, Case, truth
from leaspy_lib import Data, VisitDesign
from leaspy_lib.models import LogisticModel

TRUE = truth(Case(LogisticModel, 10, 3), seed=7)
ALL_THREADS = torch.get_num_threads()


def cohort(n_subjects: int) -> Data:
    return TRUE.simulate(n_subjects, visits=VisitDesign(8)).data


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = perf_counter()
    work(*arguments, **options)
    return perf_counter() - began


def sizes(options: Namespace) -> Rows:
    """On one thread. The peak memory is that of the whole process, with the cohort in it."""
    TRUE.clone().fit(cohort(100))
    for n_subjects in options.subjects:
        data, model = cohort(n_subjects), TRUE.clone()
        fit = seconds(model.fit, data, progress_bar=False)
        peak = peak_memory()
        cells = torch.from_numpy(data.values).float()
        bare = min(seconds(torch.sigmoid, cells, out=cells) for _ in range(3))
        last = model.clone()
        iteration = (
            seconds(last.fit, data, start=model, n_iter=3, n_burn_in_iter=0, progress_bar=False)
            - seconds(last.fit, data, start=model, n_iter=1, n_burn_in_iter=0, progress_bar=False)
        ) / 2
        row = {
            "subjects": n_subjects,
            "fit s": fit,
            "converged": model.converged,
            "iterations": len(model.traces),
            "peak GB": peak,
        }
        yield row | {
            "ns a cell and iteration (31 draws)": 1e9 * iteration / cells.numel(),
            "sigmoid ns a cell": 1e9 * bare / cells.numel(),
        }


def parts(options: Namespace) -> Rows:
    """Each design with further parts, on one thread: a fit with its standard errors."""
    for n_subjects in options.subjects:
        for name in options.designs:
            data, model = truths.cohort(name, n_subjects), truth(name).clone()
            spent = timed(lambda: model.fit(data, progress_bar=False).summary())[1]  # noqa: B023
            row = {"design": name, "subjects": n_subjects, "ms a subject": 1000 * spent / n_subjects}
            yield row | {"iterations": len(model.traces), "converged": model.converged, "peak GB": peak_memory()}


def threads(options: Namespace) -> Rows:
    """A fit of 50,000 subjects, for a fixed number of iterations."""
    data, times = cohort(50_000), {}
    for count in (1, 2):
        torch.set_num_threads(count)
        times[count] = seconds(TRUE.clone().fit, data, n_iter=15, progress_bar=False)
        yield {"threads": count, "fit s": times[count], "speed-up": times[1] / times[count]}
    torch.set_num_threads(1)


def gpu(options: Namespace) -> Rows:
    """The GPU beside all of the same machine's CPU threads, once each has been used."""
    torch.set_num_threads(ALL_THREADS)
    for device in ("cpu", "cuda"):
        TRUE.clone().fit(cohort(100), device=device).summary()
    for n_subjects in options.subjects:
        data, on_cpu, model = cohort(n_subjects), TRUE.clone(), TRUE.clone()
        torch.cuda.reset_peak_memory_stats()
        cpu, fit = (
            seconds(each.fit, data, device=device, progress_bar=False)
            for each, device in ((on_cpu, "cpu"), (model, "cuda"))
        )
        row = {"subjects": n_subjects, "CPU fit": cpu, "GPU fit": fit, "ratio": cpu / fit, "converged": model.converged}
        row |= {"GPU GB": torch.cuda.max_memory_allocated() / 2**30, "std. errors": seconds(model.summary)}
        row["largest gap / std. error"] = (
            ((model.estimates() - on_cpu.estimates()) / model.summary()["std_error"]).abs().max()
        )
        times = pd.DataFrame({"ID": data.ids, "TIME": data.last_times + 2})
        yield row | {"personalize": seconds(model.personalize, data), "forecast": seconds(model.forecast, data, times)}


if __name__ == "__main__":
    main(
        __doc__,
        [sizes, parts, threads, *[gpu] * torch.cuda.is_available()],
        subjects=[1000, 10_000, 100_000],
        designs=list(RICH),
    )
