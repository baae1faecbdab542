"""What the pipeline costs beyond the science, beside a bare Prefect and MLflow flow of six empty tasks.

    python benchmarks/pipeline.py [repeats]

The science is the time that a run records for its stages, plus that of importing the library and reading the cohort
in a process that has already imported Prefect and MLflow. Every store exists before timing starts.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from leaspy_flows.runtime.home import PRIVACY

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


def timed(command: list[str], **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def beyond_stages(*arguments: str) -> float:
    shutil.rmtree("results", ignore_errors=True)
    seconds = timed([*COMMAND, *arguments])
    records = [json.loads(path.read_text()) for path in Path("results").rglob("run.json")]
    return seconds - sum(sum(record["seconds"].values()) for record in records)


def compare(title: str, repeats: int, **servers: str) -> None:
    rounds = []
    for _ in range(repeats + 1):
        bare = timed([sys.executable, "bare.py"], MLFLOW_TRACKING_URI="sqlite:///bare.db", **servers)
        imports = float(subprocess.check_output([sys.executable, "-c", IMPORTS], stderr=subprocess.DEVNULL))
        rounds.append((bare, beyond_stages("run") - imports))
    bare, ours = map(median, zip(*rounds[1:], strict=True))
    print(f"{title:<28}{bare:>9.1f} s{ours:>12.1f} s{ours / bare:>9.2f}", flush=True)


def main(repeats: int) -> None:
    Path("bare.py").write_text(BARE)
    print(f"{'':<28}{'bare flow':>11}{'leaspy-flow':>14}{'ratio':>9}")
    compare("Each starts its own server", repeats, PREFECT_SERVER_EPHEMERAL_ENABLED="true")
    with subprocess.Popen([*COMMAND, "up", "--prefect-port=0", "--mlflow-port=0"], stdout=subprocess.PIPE) as up:
        try:
            address = up.stdout.readline().decode().split()[1]
            password = Path("home/tokens/prefect-password").read_text()
            compare(
                "Against a running server", repeats, PREFECT_API_URL=f"{address}/api", PREFECT_API_AUTH_STRING=password
            )
            few, many = (beyond_stages("sweep", f"seed=range({n})", *QUICK) for n in (FEW, MANY))
            print(f"Each further sweep member: {(many - few) / (MANY - FEW):.2f} s")
        finally:
            up.send_signal(signal.SIGINT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
            os.environ.pop(name, None)
        os.environ.update(PRIVACY, LEASPY_HOME=f"{folder}/home", PREFECT_HOME=f"{folder}/bare", OMP_NUM_THREADS="1")
        os.environ["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
