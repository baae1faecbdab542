"""Stores outlast releases, upgrades of MLflow, moves and damage.

home-0.1.tar.xz is a home and a working folder of release 0.1, with its databases as SQL, under /home/ada. It has two
runs of `study`, the second rolled back; the sweep `grid`; the schedules `yearly` and `grid`; and the forecast that the
champion gave. It is never rewritten.
"""

import re
import shlex
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import alembic.command
import mlflow.db
import mlflow.pyfunc
import pandas as pd
import pytest
import sqlalchemy
from mlflow.store.db.utils import _get_alembic_config

from leaspy_flows.runtime.failures import Failure, Transient
from leaspy_flows.tracking import database
from leaspy_lib.errors import InputError

pytestmark = pytest.mark.slow


def move(site, name, how=Path.rename):
    how(site.home, site.root / name)
    site.home = site.root / name
    site.environment["LEASPY_HOME"] = str(site.home)


@pytest.fixture
def old(empty_site):
    site = empty_site
    move(site, "home", how=lambda *_: None)
    with tarfile.open(Path(__file__).with_name("home-0.1.tar.xz")) as archive:
        for member in archive:
            content = archive.extractfile(member).read().replace(b"/home/ada", bytes(site.root))
            (path := site.root / member.name).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".sql":
                with closing(sqlite3.connect(path.with_suffix(""))) as connection:
                    connection.executescript(content.decode())
            else:
                path.write_bytes(content)
    return site


def assert_opens_whole(site):
    rows = [row.split()[:3] for row in site.call("models list").splitlines()[1:]]
    assert rows == [["grid", "1", "champion"], ["study", "1", "champion"], ["study", "2", "logistic"]]
    assert "data.fingerprint" in site.call("compare models:/study/1 models:/study/2")
    then = pd.read_csv(site.work / "forecast.csv")
    for model in ("models:/study@champion", "first/model.json"):  # the file is in months, with a code for missing
        site.call(f"predict {model} visits.csv --horizon 2y --output now.csv")
        now = pd.read_csv(site.work / "now.csv")
        pd.testing.assert_frame_equal(now[["ID", "outcome"]], then[["ID", "outcome"]])
        assert (now["estimate"] - then["estimate"]).abs().mean() < 0.1


def step_back(path):
    """Give a store the schema of an older MLflow."""
    config = _get_alembic_config(database.uri(path))
    with sqlalchemy.create_engine(database.uri(path), poolclass=sqlalchemy.NullPool).begin() as connection:
        config.attributes["connection"] = connection
        alembic.command.downgrade(config, "-2")


def test_a_home_of_the_first_release_opens_whole_and_keeps_working_after_a_move(old):
    assert_opens_whole(old)
    move(old, "hôme 100%")
    assert_opens_whole(old)
    with old.inside() as client, old.inside(MLFLOW_TRACKING_URI=client.tracking_uri):
        assert len(mlflow.pyfunc.load_model("models:/grid@champion").predict(pd.read_csv("visits.csv"))) == 72

    up, worker = old.up(), old.start("worker")
    assert old.query("prefect", "select count(*) from flow_run where state_type = 'COMPLETED'") == [(3,)]
    assert (old.fire(up, "yearly"), old.fire(up, "grid")) == ("Completed", "Completed")
    assert (old.champion("yearly"), old.champion("grid")) == (1, 2)
    line = "data=cohort.yaml model=logistic name=study"
    assert "was rolled back" in old.enter(f"{line} output=second").sentence
    assert "It replaces version 1" in old.enter(f"{line} data.path=first.csv output=first").sentence
    assert "version 1" in old.call("models rollback study")
    assert worker.stop().err + up.stop().err == ""
    assert not (old.root / "home").exists()


def test_a_restored_copy_uses_its_own_artifacts(old):
    original = old.home
    move(old, "restored", how=shutil.copytree)
    old.call("models list")
    shutil.rmtree(original)
    assert_opens_whole(old)


def test_a_store_that_an_older_sqlalchemy_misplaced_is_taken_in(old):
    move(old, "my home")
    stray = Path(quote(str(old.home / "mlflow.db")))
    stray.parent.mkdir()
    (old.home / "mlflow.db").rename(stray)
    with pytest.MonkeyPatch.context() as monkey:
        monkey.setenv("LEASPY_HOME", str(old.home))
        database.prepare(old.home / "mlflow.db")  # the empty store that was left in its place
    assert_opens_whole(old)


def test_our_own_store_is_backed_up_and_migrated(old):
    step_back(old.home / "mlflow.db")
    [(revision,)] = old.query("mlflow", "select * from alembic_version")
    assert_opens_whole(old)
    with closing(sqlite3.connect(old.home / f"backups/mlflow-{revision}.db")) as backup:
        assert backup.execute("select *, (select count(*) from runs) from alembic_version").fetchall() == [
            (revision, 5)
        ]

    with closing(sqlite3.connect(old.home / "mlflow.db")) as connection, connection:
        connection.execute("update alembic_version set version_num = 'future'")
    with pytest.raises(Failure, match="newer MLflow"):
        old.call("models list")


def test_the_users_store_is_left_alone_and_the_command_that_we_give_migrates_it(old):
    step_back(theirs := (old.home / "mlflow.db").rename(old.root / "their store.db"))
    before, variable = theirs.read_bytes(), {"MLFLOW_TRACKING_URI": database.uri(theirs)}
    with pytest.raises(Failure, match="Back it up, then run: mlflow db upgrade") as refusal:
        old.call("models list", **variable)
    assert theirs.read_bytes() == before and not isinstance(refusal.value, Transient)
    mlflow.db.commands.main(shlex.split(str(refusal.value).partition("mlflow db")[2]), standalone_mode=False)
    assert "study" in old.call("models list", **variable)


@pytest.mark.parametrize("size", [0, 100, 500_000])
def test_a_store_that_was_cut_short_is_named_and_kept(old, size):
    (path := old.home / "mlflow.db").write_bytes(remnant := path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"mlflow.db.* is damaged. Restore it from a backup, or move it away"):
        old.call("models list")
    assert path.read_bytes() == remnant


def test_a_database_that_lacks_its_driver_or_does_not_answer_gets_one_sentence(empty_site, monkeypatch):
    address = f"postgresql://ada:secret@127.0.0.1:{empty_site.free_port()}/mlflow"
    with pytest.raises(Transient, match="MLFLOW_TRACKING_URI cannot be opened") as absent:
        empty_site.call("models list", MLFLOW_TRACKING_URI=address)
    assert "secret" not in str(absent.value)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=re.escape("pip install '.[postgres]'")):
        empty_site.call("models list", MLFLOW_TRACKING_URI=address)


@pytest.mark.slow
def test_prefects_database_is_migrated_only_if_another_version_stamped_it(empty_site):
    def execute(statement):
        with closing(sqlite3.connect(empty_site.home / "prefect/prefect.db")) as connection, connection:
            return connection.execute(statement).fetchall()

    empty_site.run("schedule list")
    stamp, newest = execute("pragma user_version"), execute("select * from alembic_version")
    execute("update alembic_version set version_num = 'unreadable'")
    empty_site.run("schedule list")  # a migration would stop at that revision

    execute(f"update alembic_version set version_num = '{newest[0][0]}'")
    execute("pragma user_version = 1")
    empty_site.run("schedule list")
    assert execute("pragma user_version") == stamp
