"""Every operation, for every kind of model and size of cohort, through each interface.

    python -m benchmarks.operations [growth library commands evaluation] [--subjects 1000 10000] [--kinds logistic]

Cohorts are simulated, with 4 to 6 visits and 3 or 4 outcomes. All but `growth` runs on one thread.
"""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from resource import struct_rusage
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd

from benchmarks.common import Rows, main, timed
from benchmarks.trial_cases import simulated
from benchmarks.truths import KINDS, truth
from leaspy_lib import Data
from leaspy_lib.data import write_csv
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.models import ProgressionModel
from leaspy_lib.report import write_report
from leaspy_lib.studies import predictive_check

REGISTERED = """
import json, os, sys, time
from leaspy_flows.runtime.home import PRIVACY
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
IN_THE_LIBRARY = """
import time
from leaspy_lib import Data, evaluation, load, studies
from leaspy_lib.models import AutoModel, LogisticModel
began, data = time.perf_counter(), Data.read("visits.csv", covariates=["arm"])
{}
print(time.perf_counter() - began)
"""
DATA, FLOW = "data=file data.path=visits.csv data.covariates=[arm]", "-m leaspy_flows"
MODEL, CHAMPION = "load('logistic/model.json')", "models:/logistic@champion"
# By operation and interface, a statement or Python's arguments. The first fits the model that others use.
GROWING = {
    ("run", "command"): f"{FLOW} run {DATA} model=logistic name=logistic output=logistic",
    ("run", "library"): "evaluation.cross_validate(LogisticModel().fit(data), data)",
    ("auto", "command"): f"{FLOW} run {DATA} output=auto",
    ("auto", "library"): "AutoModel().fit(data).summary()",
    ("effect", "command"): f"{FLOW} effect {DATA} study.arm=arm study.control=placebo",
    ("effect", "library"): "studies.treatment_effect(data, 'arm', 'placebo').table",
    ("validate", "registered"): f"{FLOW} validate {CHAMPION} {DATA}",
    ("validate", "library"): f"evaluation.validate({MODEL}, data)",
    ("predict", "command"): f"{FLOW} predict {CHAMPION} visits.csv --output forecast.csv",
    ("predict", "library"): f"{MODEL}.forecast(data, dict(zip(data.ids, data.last_times + 1)))",
    ("predict", "registered"): f"registered.py {CHAMPION} visits.csv forecast",
}


def cohorts(kinds: list[str], sizes: list[int]) -> Iterator[tuple[str, ProgressionModel, int, Path]]:
    """A true model, and a file of subjects simulated from it in a folder of its own."""
    for kind in kinds:
        for size in sizes:
            with TemporaryDirectory() as folder:
                true, path = truth(kind, seed=7), Path(folder, "visits.csv")
                write_csv(true.simulate(size, seed=size).data.to_dataframe(), path)
                yield kind, true, size, path


def growth(options: Namespace) -> Rows:
    """For a trial, on all cores: wall-clock seconds, in which only commands count their imports; processor seconds
    with imports; and the peak memory of the largest process."""
    for size in options.subjects:
        with TemporaryDirectory() as folder:
            write_csv(simulated(size, 0.3, seed=size).to_dataframe(), Path(folder, "visits.csv"))
            Path(folder, "registered.py").write_text(REGISTERED)
            for (operation, through), line in GROWING.items():
                if operation in options.operations or line is GROWING["run", "command"]:
                    words = ["-c", IN_THE_LIBRARY.format(line)] if through == "library" else line.split()
                    printed, seconds, usage = measured(words, folder, LEASPY_HOME=f"{folder}/home")
                    if not line.startswith(FLOW):
                        seconds = float(printed) if through == "library" else sum(json.loads(printed).values())
                    row = {"": operation, "through": through, "subjects": size, "seconds": seconds}
                    yield row | {"processor": usage.ru_utime + usage.ru_stime, "MB": usage.ru_maxrss // 1000}


def measured(arguments: Sequence[str | Path], folder: str, **environment: str) -> tuple[str, float, struct_rusage]:
    """What a new Python prints, its wall-clock seconds and what it used."""
    began, command = perf_counter(), [sys.executable, *arguments]
    with subprocess.Popen(command, env=os.environ | environment, cwd=folder, stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read().decode(), os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return printed, perf_counter() - began, usage


def library(options: Namespace) -> Rows:
    """Processor seconds. Standard errors bring the likelihood with them. Predictions are of everyone, at one age."""
    for kind, true, size, path in cohorts(options.kinds, [50, *options.subjects]):
        row = {"model": kind, "subjects": size}
        data, row["read"] = timed(Data.read, path, outcomes=true.outcomes, covariates=true.covariate_columns)
        model, row["fit"] = timed(true.clone().fit, data, progress_bar=False)
        times = pd.DataFrame({"ID": data.ids, "TIME": data.last_times + 2})
        row["std. errors"], row["likelihood"] = timed(model.summary)[1], timed(model.log_likelihood, data)[1]
        row["personalize"], row["forecast"] = timed(model.personalize, data)[1], timed(model.forecast, data, times)[1]
        row["incidence"] = timed(model.cumulative_incidence, data, times)[1] if model.n_events else None
        row["simulate"] = timed(model.simulate, size)[1]
        evaluation, row["cross-validate"] = timed(cross_validate, model, data)
        row["report"] = timed(write_report, path.with_name("report.html"), model, data, evaluation)[1]
        if size in options.subjects:  # the small first round pays for imports
            yield row | {"converged": model.converged}


def evaluation(options: Namespace) -> Rows:
    """At 500 subjects, in fits: the median of three. The report's numbers are those that it asks of the model."""
    for kind in options.kinds:
        true, rounds = truth(kind, seed=7), []
        data = true.simulate(500, seed=500).data
        for seed in range(3):
            model, fit = timed(true.clone().fit, data, seed=seed, progress_bar=False)
            row = {"fit": fit, "std. errors": timed(model.summary)[1]}
            row["cross-validate"] = timed(cross_validate, model, data, seed=seed)[1]
            numbers = (model.personalize, model.shrinkage, partial(predictive_check, model))
            rounds.append(row | {"report's numbers": sum(timed(each, data)[1] for each in numbers)})
        seconds = pd.DataFrame(rounds).median()
        yield {"model": kind, "fit s": seconds["fit"]} | (seconds.drop("fit") / seconds["fit"]).to_dict()


def commands(options: Namespace) -> Rows:
    """Wall-clock seconds: whole commands, the stages of the default `run`, and a registered model once it is loaded."""
    with TemporaryDirectory() as home:

        def python(*arguments: str | Path) -> tuple[str, float, struct_rusage]:
            return measured(arguments, home, LEASPY_HOME=home, OMP_NUM_THREADS="1")

        def command(*arguments: str | Path) -> float:
            return python("-m", "leaspy_flows", *arguments)[1]

        command("run", "model=logistic", "evaluation=none", "report=false")  # creates the stores
        for kind, true, size, path in cohorts(options.kinds, options.subjects):
            name, output = f"{true.kind}-{path.parent.name}", path.with_name("output")
            address, row = f"models:/{name}@champion", {"model": kind, "subjects": size}
            row["inspect"] = command("inspect", path)
            row["run"] = command("run", *configure(true, path), "compute.threads=1", f"name={name}", f"output={output}")
            row |= json.loads((output / "run.json").read_bytes())["seconds"]
            row["predict"] = command("predict", address, path, "--output", path.with_name("out.csv"))
            tables = ["forecast", "individual_parameters", *["risks"][: true.n_events]]
            yield row | json.loads(python("-c", REGISTERED, address, path, *tables)[0])


def configure(true: ProgressionModel, path: Path) -> list[str]:
    """Write the configuration of the data and the model beside the file, and return the overrides that choose them."""
    outcomes = {name: asdict(each) for name, each in true.outcomes.items()}
    groups = {
        "data": {"path": str(path), "outcomes": outcomes, "covariates": true.covariate_columns},
        "model": {key: value for key, value in true.settings.items() if value is not None} | {"kind": true.kind},
    }
    for group, settings in groups.items():
        path.with_name(f"{group}.yaml").write_text(json.dumps(settings))
    return [f"{group}={path.with_name(group)}.yaml" for group in groups]


if __name__ == "__main__":
    names = list(dict.fromkeys(operation for operation, _ in GROWING))
    main(
        __doc__,
        [growth, library, commands, evaluation],
        subjects=[1000, 10_000, 100_000],
        kinds=KINDS,
        operations=names,
    )
