"""What a user waits for: `leaspy-flow run model=logistic` from a cold command to its end, in wall-clock seconds.

    LEASPY_SHARED=folder python -m benchmarks.pipeline [release overhead] [--release folder] [--subjects 0 100000]

`release` needs an earlier release in that folder, installed in its `.venv`. Leave all cores free.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import Rows, main, shared
from benchmarks.truths import truth
from leaspy_flows.runtime.home import PRIVACY
from leaspy_lib.data import write_csv

BARE = """
import mlflow
from prefect import flow, task

@task
def empty():
    pass

@flow
def bare():
    with mlflow.start_run():
        mlflow.log_param("seed", 0)
        for _ in range(6):
            empty()
        mlflow.log_metric("score", 0)

bare()
"""
IMPORTS = """
import time
from leaspy_flows.config import schema
from leaspy_flows.runtime import home
home.collect_garbage_rarely()
import mlflow, prefect.main
start = time.perf_counter()
from leaspy_flows.experiment import stages
stages.ingest(schema.DataSettings(example="cognition", outcomes=["MMSE"]))
print(time.perf_counter() - start)
"""
COMMAND = [sys.executable, "-m", "leaspy_flows"]
FEW, MANY = 1, 21  # members of the two sweeps
QUICK = ["compute.workers=1", "report=false", "evaluation.folds=2"]
# An installed package has its bytecode, and a benchmark none of the user's own servers.
LEFT_OUT = {"PYTHONDONTWRITEBYTECODE", "PREFECT_API_URL", "MLFLOW_TRACKING_URI"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in LEFT_OUT} | PRIVACY


def timed(command: list[str], **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=ENVIRONMENT | environment, check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def elsewhere() -> Iterator[None]:
    with TemporaryDirectory() as folder, chdir(folder):
        yield


def release(options: Namespace) -> Rows:
    """Ours and the release's in turn: medians of their times and of the ratios. A size of 0 stands for `paquid`."""
    pythons = {"ours": sys.executable, "release": str(Path(options.release, ".venv/bin/python").absolute())}
    paquid = ["data=paquid", f"data.path={shared('cohorts', 'raw', 'paquid.csv').absolute()}"]

    def row(cohort: str | int, data: list[str], homes: list[str], kind: str) -> dict:
        rounds = [{side: run(side, home, *data) for side in pythons} for home in homes]
        seconds = {side: median(each[side] for each in rounds) for side in pythons}
        ratios = sorted(each["release"] / each["ours"] for each in rounds)
        return {"cohort": cohort, "home": kind, **seconds, "ratio": median(ratios), "from": ratios[0], "to": ratios[-1]}

    def run(side: str, home: str, *settings: str) -> float:
        command = [pythons[side], "-m", "leaspy_flows", "run", "model=logistic", f"output={side}", *settings]
        shutil.rmtree(side, ignore_errors=True)
        return timed(command, LEASPY_HOME=f"{side}-{home}")

    with elsewhere():
        for side in pythons:
            run(side, "used", *paquid)
        for size in options.subjects:
            if size:
                write_csv(truth("logistic", seed=7).simulate(size, seed=size).data.to_dataframe(), "visits.csv")
                yield row(size, ["data=file", "data.path=visits.csv", f"name=of-{size}"], ["used"], "used")
            else:
                yield row("paquid", paquid, [f"new-{number}" for number in range(options.rounds)], "new")
                yield row("paquid", paquid, ["used"] * options.rounds, "used")


def overhead(options: Namespace) -> Rows:
    """The bundled example on one core less its science, beside a bare Prefect and MLflow flow of six empty tasks.

    The science is the time that a run records for its stages, plus that of importing the library and reading the
    cohort in a process that has already imported Prefect and MLflow. Every store exists before timing starts.
    """
    local = {"LEASPY_HOME": "home", "PREFECT_HOME": "prefect", "OMP_NUM_THREADS": "1"}

    def beyond_stages(*arguments: str) -> float:
        shutil.rmtree("results", ignore_errors=True)
        seconds = timed([*COMMAND, *arguments, "model=logistic"], **local)
        records = [json.loads(path.read_text()) for path in Path("results").rglob("run.json")]
        return seconds - sum(sum(record["seconds"].values()) for record in records)

    def row(title: str, **servers: str) -> dict:
        rounds = []
        for _ in range(options.rounds + 1):
            bare = timed([sys.executable, "bare.py"], MLFLOW_TRACKING_URI="sqlite:///bare.db", **local, **servers)
            imports = subprocess.check_output([sys.executable, "-c", IMPORTS], env=ENVIRONMENT | local)
            rounds.append((bare, beyond_stages("run") - float(imports)))
        bare, ours = map(median, zip(*rounds[1:], strict=True))
        return {"": title, "bare flow": bare, "ours": ours, "ratio": ours / bare}

    with elsewhere():
        Path("bare.py").write_text(BARE)
        ephemeral = {"ENABLED": "true", "STARTUP_TIMEOUT_SECONDS": "120"}
        yield row("own server", **{f"PREFECT_SERVER_EPHEMERAL_{name}": value for name, value in ephemeral.items()})
        serve = [*COMMAND, "up", "--prefect-port=0", "--mlflow-port=0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, env=ENVIRONMENT | local) as up:
            try:
                address = up.stdout.readline().decode().split()[1]
                password = Path("home/tokens/prefect-password").read_text()
                yield row("running server", PREFECT_API_URL=f"{address}/api", PREFECT_API_AUTH_STRING=password)
                few, many = (beyond_stages("sweep", f"seed=range({n})", *QUICK) for n in (FEW, MANY))
                yield {"": "further sweep member", "ours": (many - few) / (MANY - FEW)}
            finally:
                up.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main(__doc__, [release, overhead], release="../release", subjects=[0, 100_000], rounds=5)
