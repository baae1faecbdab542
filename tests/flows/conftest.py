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
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest

if not all(map(find_spec, ("prefect", "mlflow", "hydra", "psutil", "leaspy_flows"))):
    collect_ignore_glob = ["test_*.py"]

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

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())

    def expect(self, pattern):
        wait_for(lambda: self.process.poll() is not None or re.search(pattern, self.out + self.err, re.M))
        match = re.search(pattern, self.out + self.err, re.M)
        assert match, self.out + self.err
        return match

    def ends(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.out + self.err
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(PATIENCE)
        return self

    @property
    def run_id(self):
        return self.expect(r"^MLflow run +(\w+)")[1]


class Site:
    """One user's home and working folder."""

    wait_for = staticmethod(wait_for)
    QUICK = "report=false evaluation.folds=2"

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

    def python(self, line, **environment):
        self.commands.append(Command([sys.executable, *shlex.split(line)], self, self.environment | environment))
        return self.commands[-1]

    def tool(self, line, **environment):
        """Start a module of MLflow or Dask, as a user who has read about privacy would."""
        from leaspy_flows.runtime.home import PRIVACY

        return self.python(f"-m {line}", **PRIVACY | environment)

    @contextmanager
    def inside(self, **environment):
        """Make this process act in the site, which spares the imports of a new one."""
        from leaspy_flows.tracking import store

        with patch.dict(os.environ, LEASPY_HOME=str(self.home), **environment), pytest.MonkeyPatch.context() as monkey:
            monkey.chdir(self.work)
            store.client.cache_clear()
            yield store.client()

    def call(self, line, **environment):
        """The output of a command that needs no Prefect, called in this process."""
        from leaspy_flows.cli.program import parse

        with self.inside(**environment), redirect_stdout(io.StringIO()) as out:
            arguments = parse(shlex.split(line))
            arguments.handler(arguments)
        return out.getvalue()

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
        import pandas as pd

        from leaspy_lib.examples import example_path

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
        import psutil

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
    command = site.start("up --prefect-port 0 --mlflow-port 0")
    command.expect("Stop with")
    command.prefect, command.mlflow = (command.expect(rf"^{name} +(http\S+)")[1] for name in ("Prefect", "MLflow"))
    yield command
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
