"""Our fits beside nlme's, and beside those of an earlier release, in processor seconds on one thread.

LEASPY_SHARED=folder python -m benchmarks.peers [part ...] [--release folder]
`nlme` needs Rscript with that package, and `release` a checkout of the release to compare with.
"""

import json
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import REFERENCES, Rows, clean, main, shared, timed
from benchmarks.truths import truth
from leaspy_lib import Data
from leaspy_lib.models import AutoModel, LogisticModel, TrendModel, load

R_FITS = {
    "putamen": """nlme(y ~ plogis(exp(la) * (TIME - tau) + b), d, fixed = la + tau + b ~ 1, groups = ~ID,
        random = pdDiag(la + tau ~ 1), start = c(-2.5, mean(d$TIME), qlogis(mean(d$y))), method = "ML")""",
    "prothro": 'lme(y ~ TIME, d, ~ 1 | ID, corExp(form = ~ TIME | ID, nugget = TRUE), method = "ML")',
    "armd": 'lme(y ~ TIME, d, ~ 1 | ID, corExp(form = ~ TIME | ID, nugget = TRUE), method = "ML")',
}
R_PROGRAM = """library(nlme); d <- na.omit(read.csv(commandArgs(TRUE)[1])); names(d)[3] <- "y"
cat(median(replicate(5, system.time(summary({fit}))[1])))"""
IN_A_TREE = """
import json, sys, time, pandas, torch
from benchmarks.common import REFERENCES, Data
from benchmarks.truths import truth
torch.set_num_threads(1)
name, folder, times = sys.argv[1], sys.argv[2], []
true = REFERENCES[name].model if sys.argv[3] == "0" else truth(name)
table = pandas.read_parquet(f"{folder}/cohort.parquet")
data = Data.from_dataframe(table, covariates=["x"] * ("x" in table))
for seed in range(2 if data.n_subjects > 5000 else 12):
    began = time.process_time()
    model = true.clone().fit(data, seed=seed)
    fitted = time.process_time()
    model.summary()
    times.append([fitted - began, time.process_time() - began])
model.save(f"{folder}/model.json")
print(json.dumps(torch.tensor(times[1:]).mean(0).tolist()))
"""


def nlme(options: Namespace) -> Rows:
    """A fit with its standard errors: the median of five."""
    for name, fit in R_FITS.items():
        model = LogisticModel() if name == "putamen" else TrendModel(deviations=["level", "serial"])
        command = ["Rscript", "-e", R_PROGRAM.format(fit=fit), str(shared("cohorts", "clean", f"{name}.csv"))]
        theirs, data = float(subprocess.run(command, capture_output=True, check=True).stdout), clean(name)
        ours = median(timed(lambda seed: model.fit(data, seed=seed).summary(), seed)[1] for seed in range(5))  # noqa: B023
        yield {"cohort": name, "ours": ours, "nlme": theirs, "ratio": theirs / ours} | {
            "log-likelihood": model.fit_metrics["log_likelihood"]
        }


def parts(options: Namespace) -> Rows:
    """A fit to paquid, in fits of the plain logistic model."""
    data, every = clean("paquid"), ["level", "slope", "serial"]
    models = {
        "plain": LogisticModel(),
        "learned ends": LogisticModel(ends="learned"),
        "correlated": LogisticModel(correlated=True),
        "transform": LogisticModel(transform="learned"),
        "deviations": LogisticModel(deviations=every),
        "everything": LogisticModel(
            deviations=every, trend="linear", ends="learned", transform="learned", correlated=True
        ),
        "TrendModel": TrendModel(),
        "AutoModel": AutoModel(),
    }
    seconds = {name: median(timed(each.fit, data, seed=seed)[1] for seed in range(3)) for name, each in models.items()}
    for name, each in seconds.items():
        yield {
            "model": name,
            "seconds": each,
            "plain fits": each / seconds["plain"],
            "converged": models[name].converged,
        }


def release(options: Namespace) -> Rows:
    """Our time over the release's, on simulated cohorts, or with a size of 0 on the reference cohorts."""
    for size in options.subjects:
        for kind in options.kinds if size else REFERENCES:
            data = truth(kind).simulate(size, seed=1).data if size else clean(REFERENCES[kind].cohort)
            ours, theirs = (_in_tree(tree, kind, size, data) for tree in (".", options.release))
            row = {"model": kind, "subjects": size, "fit": ours[0] / theirs[0], "with errors": ours[1] / theirs[1]}
            yield row | {"gain in log-likelihood": ours[2] - theirs[2]}


def _in_tree(tree: str, kind: str, size: int, data: Data) -> list[float]:
    """The seconds to a fit and to its errors, and the last fit's log-likelihood as this tree's code gives it."""
    with TemporaryDirectory() as folder:
        data.to_dataframe().to_parquet(Path(folder, "cohort.parquet"))
        command, environment = (
            [sys.executable, "-c", IN_A_TREE, kind, folder, str(size)],
            os.environ | {"PYTHONPATH": "."},
        )
        seconds = json.loads(subprocess.run(command, cwd=tree, env=environment, capture_output=True, check=True).stdout)
        return [*seconds, load(Path(folder, "model.json")).log_likelihood(data)]


if __name__ == "__main__":
    kinds = ["logistic", "linear", "student", "covariates", "mixture"]
    main(__doc__, [nlme, parts, release], release="../release", subjects=[0, 300], kinds=kinds)
