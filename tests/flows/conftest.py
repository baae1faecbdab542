"""Real commands, servers and stores, each test module in a home of its own."""

import io
import os
import re
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import httpx
import pandas as pd
import psutil
import pytest

from leaspy_flows.cli.program import parse
from leaspy_flows.config.composition import compose
from leaspy_flows.config.schema import Config
from leaspy_flows.experiment import checkpoints, outputs, stages
from leaspy_flows.experiment.record import run_key
from leaspy_flows.experiment.results import gather
from leaspy_flows.runtime.home import PRIVACY
from leaspy_flows.tracking import promotion, store, uploads
from leaspy_lib.examples import example_path

PATIENCE = 180  # seconds; only a failing test waits this long
# Without these, Prefect and MLflow cannot tell that they are under test, and behave as they do for a user.
HIDDEN = re.compile(r"PREFECT|MLFLOW|PYTEST|DO_NOT_TRACK|CI$|GITHUB|(?i:\w+_proxy)")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


class Command:
    """A process whose output goes to files."""

    def __init__(self, words, site, environment):
        self._out, self._err = (site.root / f"{len(site.commands)}.{name}" for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(words, cwd=site.work, env=environment, stdout=out, stderr=err)

    out = property(lambda self: self._out.read_text(encoding="utf-8"))
    err = property(lambda self: self._err.read_text(encoding="utf-8"))

    def expect(self, pattern):
        wait_for(lambda: self.process.poll() is not None or re.search(pattern, self.out + self.err, re.M))
        match = re.search(pattern, self.out + self.err, re.M)
        assert match, self.out + self.err
        return match

    def ends(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.out + self.err
        return self

    def paused(self):
        """Wait until it has stopped itself at PAUSE_AT."""
        wait_for(lambda: self.process.poll() is not None or psutil.Process(self.process.pid).status() == "stopped")
        assert self.process.poll() is None, self.out + self.err
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        self.process.wait(PATIENCE)
        return self

    @property
    def run_id(self):
        return self.expect(r"^MLflow run +(\w+)")[1]


class Site:
    """One user's home and working folder."""

    wait_for = staticmethod(wait_for)
    QUICK = "model=logistic report=false evaluation.folds=2"

    def __init__(self, root):
        self.root, self.home, self.work = root, root / "hôme 100%", root / "work"
        self.work.mkdir()
        self.commands = []
        self.environment = {name: value for name, value in os.environ.items() if not HIDDEN.match(name)} | {
            "LEASPY_HOME": str(self.home),
            "NETWORK_LOG": str(root / "network.log"),
            "PYTHONPATH": str(Path(__file__).parent / "watch"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS": "0",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }

    def start(self, line, **environment):
        """Start `leaspy-flow` with these arguments."""
        return self.python(f"-m leaspy_flows {line}", **environment)

    def run(self, line, status=0, **environment):
        return self.start(line, **environment).ends(status)

    def up(self):
        command = self.start("up --prefect-port 0 --mlflow-port 0")
        command.expect("Stop with")
        command.prefect, command.mlflow = (command.expect(rf"^{name} +(http\S+)")[1] for name in ("Prefect", "MLflow"))
        command.login = tuple((self.home / "tokens/prefect-password").read_text().split(":"))
        return command

    def fire(self, up, schedule):
        """Have a worker run the schedule now. Returns the name of the state that it ends in."""
        with httpx.Client(base_url=f"{up.prefect}/api", auth=up.login, trust_env=False, timeout=PATIENCE) as api:

            def post(path):
                return wait_for(lambda: (reply := api.post(path, json={})).status_code != 503 and reply).json()  # busy

            [found] = [each for each in post("/deployments/filter") if each["name"] == schedule]
            run = post(f"/deployments/{found['id']}/create_flow_run")["id"]
        ended = f"select state_name from flow_run where id = '{run}' and end_time is not null"
        return wait_for(lambda: self.query("prefect", ended))[0][0]

    def python(self, line, **environment):
        self.commands.append(Command([sys.executable, *shlex.split(line)], self, self.environment | environment))
        return self.commands[-1]

    def tool(self, line, **environment):
        """Start a module of MLflow or Dask, as a user who has read about privacy would."""
        return self.python(f"-m {line}", **PRIVACY | environment)

    @contextmanager
    def inside(self, **environment):
        """Make this process act in the site, which spares the imports of a new one."""
        with patch.dict(os.environ, LEASPY_HOME=str(self.home), **environment), pytest.MonkeyPatch.context() as monkey:
            monkey.chdir(self.work)
            store.client.cache_clear()
            yield store.client()

    def call(self, line, **environment):
        """The output of a command that needs no Prefect, called in this process."""
        with self.inside(**environment), redirect_stdout(io.StringIO()) as out:
            arguments = parse(shlex.split(line))
            arguments.handler(arguments)
        return out.getvalue()

    def analyse(self, settings):
        """The results of a run's stages, performed in this process, and its data."""
        with self.inside():
            [config] = compose(Config, shlex.split(f"{self.QUICK} {settings}"))
            data = stages.ingest(config.data)
            key = run_key(config, data.fingerprint())
            analysis = stages.analyse(data, config, key, lambda stage, _, *given: stages.perform(config, stage, *given))
            checkpoints.forget(key)
            return gather(analysis, data, config, key), data

    def enter(self, settings, champion_scores=None):
        """What the registry makes of a run. It is all that the flow does, without the wait for Prefect."""
        results, data = self.analyse(settings)
        record = results.record
        with self.inside(), uploads.track(record.config, record.fingerprint, record.key, {}, "t") as run:
            record.run_id = run.open()
            outputs.publish(results, data, folder := record.config.folder(record.key))
            uploads.log_results(run, results, folder)
            for _ in range(2):  # as a retry would
                entry = promotion.register(
                    record, data, lambda rival: champion_scores or stages.evaluate(data, rival).metrics
                )
            run.close()
        return entry

    def stored(self):
        """Every byte that Prefect and MLflow hold."""
        places = ("prefect/prefect.db*", "mlflow.db*", "artifacts/**/*")
        return b"".join(path.read_bytes() for place in places for path in self.home.glob(place) if path.is_file())

    def query(self, store, sql):
        """Rows straight from the database of "mlflow" or "prefect", with no command in between."""
        path = self.home / {"mlflow": "mlflow.db", "prefect": "prefect/prefect.db"}[store]
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            return connection.execute(sql).fetchall() if path.stat().st_size else []

    def versions(self, name):
        return [number for (number,) in self.query("mlflow", f"select version from model_versions where name='{name}'")]

    def champion(self, name):
        rows = self.query("mlflow", f"select version from registered_model_aliases where name='{name}'")
        return rows[0][0] if rows else None

    def cohort(self, name="visits.csv", subjects=slice(40), example="cognition"):
        """Write part of a bundled cohort under telling IDs, with two outcomes on the model's scale."""
        visits = pd.read_csv(example_path(example))
        visits = visits[visits["ID"].isin(visits["ID"].unique()[subjects])]
        table = visits.filter(regex="^(TIME|EVENT_.*)$").assign(
            memory=(30 - visits["MMSE"]) / 30, daily=visits["ADAS"] / 70
        )
        table.insert(0, "ID", "patient-" + visits["ID"].astype(str))
        table.to_csv(self.work / "new.tmp", index=False)
        (self.work / "new.tmp").replace(self.work / name)
        return f"data=file data.path={name}"

    def processes(self):
        """The living processes that this site's commands started, however far down."""
        found = psutil.process_iter(["environ", "status"])
        log = self.environment["NETWORK_LOG"]
        return [
            p for p in found if (p.info["environ"] or {}).get("NETWORK_LOG") == log and p.info["status"] != "zombie"
        ]

    def network(self):
        log = Path(self.environment["NETWORK_LOG"])
        return log.read_text().splitlines() if log.exists() else []

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    def close(self):
        for process in self.processes():
            with suppress(Exception):
                process.kill()
        for command in self.commands:
            command.process.wait()
        assert not [line for line in self.network() if not line.startswith("loopback")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site


@pytest.fixture
def empty_site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(scope="module")
def up(site):
    """`leaspy-flow up`, which saves each command of the module a server of its own."""
    yield (command := site.up())
    command.stop()


@pytest.fixture(scope="session")
def raw_cohorts():
    if not os.environ.get("LEASPY_SHARED"):
        pytest.skip("LEASPY_SHARED does not name a folder of reference cohorts")
    return Path(os.environ["LEASPY_SHARED"]).resolve() / "cohorts" / "raw"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests share its servers, so they stay in one process."""
    for item in items:
        if "site" in item.fixturenames and item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
