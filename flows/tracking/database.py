"""The database behind MLflow: the home's own is made, migrated and moved with it; the user's is only checked."""

import shlex
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, urlparse
from urllib.request import url2pathname

import mlflow.db
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from leaspy_lib.errors import InputError
from leaspy_lib.files import OWNER_ONLY, replacing

from ..runtime import home
from ..runtime.failures import Failure, Transient, missing_extra

# Where MLflow keeps the absolute address of artifacts.
LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
]


def uri(path: Path) -> str:
    """SQLAlchemy 2.1 decodes the path of an address, and 2.0 does not, so it is left to write its own."""
    return sqlalchemy.URL.create("sqlite", database=path.as_posix()).render_as_string()


def prepare(path: Path) -> None:
    """Make the home's store ready for this MLflow, in this place."""
    with home.lock("mlflow"):
        _adopt_misplaced(path)
        if not path.exists():
            with replacing(path) as temporary:
                _migrate(temporary)
        home.check_database(path, "the runs and the registry")
        path.chmod(OWNER_ONLY)
        if (revision := _revision(uri(path))) != _revisions()[0]:
            backup = home.folder("backups") / f"mlflow-{revision}.db"
            _refuse_unknown(revision, str(path), f", or restore a copy from {backup.parent}")
            with replacing(backup) as temporary:
                _copy(path, temporary)
            _migrate(path)
        _relocate(path)


def check(address: str, variable: str) -> None:
    """Say what a database of the user's needs. MLflow would migrate it unasked, or retry for minutes."""
    try:
        url = sqlalchemy.make_url(address)
        revision = _revision(address)
    except ModuleNotFoundError as error:
        if error.name == "psycopg":
            raise missing_extra(f"A PostgreSQL address in {variable}", "postgres") from None
        raise InputError(f"The database in {variable} needs the Python module {error.name}. Install it.") from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(f"{variable} is not a database address, such as postgresql://user@host/name.") from None
    except sqlalchemy.exc.DBAPIError as error:
        if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            return  # MLflow makes it, and its folder
        failure = Transient if isinstance(error, sqlalchemy.exc.OperationalError) else Failure
        raise failure(f"The database in {variable} cannot be opened: {str(error.orig).splitlines()[0]}") from None
    if revision not in (None, _revisions()[0]):
        _refuse_unknown(revision, f"The database in {variable}")
        argument = f'"${variable}"' if url.password or url.query else shlex.quote(address)
        raise Failure(
            f"The database in {variable} is of an older MLflow than this one, {mlflow.__version__}. "
            f"Back it up, then run: mlflow db upgrade {argument}"
        )


@cache
def _revisions() -> list[str]:
    """Those of the installed MLflow's schema, the newest first."""
    scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    return [script.revision for script in scripts.walk_revisions()]


def _revision(address: str) -> str | None:
    with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def _refuse_unknown(revision: str | None, store: str, or_else: str = "") -> None:
    if revision not in _revisions():
        raise Failure(f"{store} is of a newer MLflow than this one, {mlflow.__version__}. Upgrade MLflow{or_else}.")


def _copy(source: Path, target: Path) -> None:
    """In one transaction, which other processes may read around."""
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
        old.backup(new)


def _migrate(path: Path) -> None:
    """On a copy: MLflow cannot open a store whose migration was raced or killed."""
    with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
        _copy(path, copy := Path(folder) / "mlflow.db")
        try:
            mlflow.db.upgrade.main([uri(copy)], standalone_mode=False)
        except (sqlalchemy.exc.DBAPIError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise Failure(f"MLflow could not migrate its store in {path.parent}, so it is unchanged. {cause}") from None
        _copy(copy, path)


def _adopt_misplaced(path: Path) -> None:
    """Under SQLAlchemy 2.0, release 0.1 kept the store of `my home` in `my%20home`, and an empty one in its place."""
    stray = Path(quote(path.as_posix(), safe="/:"))
    if stray != path and stray.exists() and path.exists():
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            is_used = connection.execute("select 1 from runs").fetchone()
        if not is_used:
            _copy(stray, path)


def _relocate(path: Path) -> None:
    """Point at this home's artifacts whatever pointed at those of the home that it was moved or copied from."""
    artifacts = home.folder("artifacts")
    with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
        query = "select artifact_location from experiments where artifact_location like 'file:%/artifacts/%'"
        for (old,) in connection.execute(query).fetchall():
            there = Path(url2pathname(urlparse(old).path))
            here = artifacts / there.name
            if there.parent.name != artifacts.name or there == here:
                continue
            if here.exists() or not there.exists():
                for table, column in LOCATIONS:
                    connection.execute(
                        f"update {table} set {column} = :new || substr({column}, length(:old) + 1) "
                        f"where instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": here.as_uri()},
                    )
