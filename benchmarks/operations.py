"""Every operation, for every kind of model and size of cohort, through each interface.

    python -m benchmarks.operations [library commands] [--subjects 200 10000 100000] [--kinds logistic joint]

Cohorts are simulated, with 6 visits and 3 or 4 outcomes. Everything runs on one thread.
"""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd

from benchmarks.common import Rows, main, timed
from benchmarks.truths import KINDS, truth
from leaspy_lib import Data
from leaspy_lib.data import write_csv
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.models import ProgressionModel
from leaspy_lib.report import write_report

REGISTERED = """
import json, os, sys, time
from leaspy_flows.home import PRIVACY
os.environ.update(PRIVACY, MLFLOW_TRACKING_URI=f"sqlite:///{os.environ['LEASPY_HOME']}/mlflow.db")
import mlflow, pandas
model, visits = mlflow.pyfunc.load_model(sys.argv[1]), pandas.read_csv(sys.argv[2])
seconds = {}
for table in sys.argv[3:]:
    began = time.perf_counter()
    model.predict(visits, params={"table": table})
    seconds[f"registered {table}"] = time.perf_counter() - began
print(json.dumps(seconds))
"""


def cohorts(kinds: list[str], sizes: list[int]) -> Iterator[tuple[str, ProgressionModel, int, Path]]:
    """A true model, and a file of subjects simulated from it in a folder of its own."""
    for kind in kinds:
        for size in sizes:
            with TemporaryDirectory() as folder:
                true, path = truth(kind, seed=7), Path(folder, "visits.csv")
                write_csv(true.simulate(size, seed=size).data.to_dataframe(), path)
                yield kind, true, size, path


def library(options: Namespace) -> Rows:
    """Processor seconds. Forecasts and incidences are for every subject, at one age."""
    for kind, true, size, path in cohorts(options.kinds, [50, *options.subjects]):
        row = {"model": kind, "subjects": size}
        data, row["read"] = timed(Data.read, path, outcomes=true.outcomes, covariates=true.covariate_columns)
        model, row["fit"] = timed(true.clone().fit, data, progress_bar=False)
        times = pd.DataFrame({"ID": data.ids, "TIME": data.last_times + 2})
        row["std. errors"], row["likelihood"] = timed(model.summary)[1], timed(getattr, model, "fit_metrics")[1]
        row["personalize"], row["forecast"] = timed(model.personalize, data)[1], timed(model.forecast, data, times)[1]
        row["incidence"] = timed(model.cumulative_incidence, data, times)[1] if model.n_events else None
        row["simulate"] = timed(model.simulate, size)[1]
        evaluation, row["cross-validate"] = timed(cross_validate, model, data)
        row["report"] = timed(write_report, path.with_name("report.html"), model, data, evaluation)[1]
        if size in options.subjects:  # the small first round pays for imports
            yield row | {"converged": model.converged}


def commands(options: Namespace) -> Rows:
    """Wall-clock seconds. `run` has no cross-validation or report. The registered model is already loaded."""
    with TemporaryDirectory() as home:
        environment = os.environ | {"LEASPY_HOME": home, "OMP_NUM_THREADS": "1"}

        def call(*arguments: str | Path) -> tuple[str, float]:
            began = perf_counter()
            done = subprocess.run(
                [sys.executable, *arguments], env=environment, cwd=home, capture_output=True, check=True
            )
            return done.stdout.decode(), perf_counter() - began

        call("-m", "leaspy_flows", "run", "evaluation=none", "report=false")  # creates the stores
        for kind, true, size, path in cohorts(options.kinds, options.subjects):
            name, outcomes = (
                f"{true.kind}-{path.parent.name}",
                {name: asdict(each) for name, each in true.outcomes.items()},
            )
            settings = {key: value for key, value in true.settings.items() if value is not None} | {"kind": true.kind}
            data = {"path": str(path), "outcomes": outcomes, "covariates": true.covariate_columns}
            path.with_name("data.yaml").write_text(json.dumps(data))
            path.with_name("model.yaml").write_text(json.dumps(settings))
            choices = [f"{group}={path.with_name(group)}.yaml" for group in ("data", "model")]
            row = {"model": kind, "subjects": size}
            row["run"] = call(
                "-m",
                "leaspy_flows",
                "run",
                *choices,
                "evaluation=none",
                "report=false",
                "compute.threads=1",
                f"name={name}",
            )[1]
            address = f"models:/{name}@champion"
            row["predict"] = call(
                "-m", "leaspy_flows", "predict", address, path, "--output", path.with_name("out.csv")
            )[1]
            tables = ["forecast", "individual_parameters", *["risks"][: true.n_events]]
            yield row | json.loads(call("-c", REGISTERED, address, path, *tables)[0])


if __name__ == "__main__":
    main(__doc__, [library, commands], subjects=[200, 10_000, 100_000], kinds=KINDS)
