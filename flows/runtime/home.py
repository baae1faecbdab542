"""Where state lives, and the environment that Prefect and MLflow must find when they are imported."""

import atexit
import gc
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing

LOGIN = "prefect-password"  # the file in tokens/

# Without these, Prefect and MLflow report to their makers, and MLflow stores environment variables and loads pickles.
PRIVACY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
}
# The user's own values for these win.
DEFAULTS = {
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin for one whose core is taken can make a small fit 20 times slower
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # its own seven take four minutes; tasks retry on top of these
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS": "2,10",
}


def root() -> Path:
    path = Path(os.environ.get("LEASPY_HOME") or "~/.leaspy-flow").expanduser().resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def folder(name: str) -> Path:
    path = root() / name
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def lock(name: str, timeout: float = -1) -> FileLock:
    """A lock between the processes of this home."""
    return FileLock(folder("locks") / name, timeout)


def token(name: str, prefix: str = "") -> str:
    """A random word that is made once for this home, and that only its owner can read."""
    path = folder("tokens") / name
    with lock("tokens"):
        if not path.exists() or not path.stat().st_size:
            with replacing(path) as temporary:
                temporary.write_text(prefix + secrets.token_hex(16), encoding="ascii")
    return path.read_text(encoding="utf-8").strip()


def login() -> str:
    """`leaspy:PASSWORD`, for both of the home's servers."""
    return token(LOGIN, "leaspy:")


def check_database(path: Path, content: str, may_be_empty: bool = False) -> None:
    """Refuse a SQLite file that was cut short or overwritten. A new one is never made in its place unasked."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            is_whole = connection.execute("select count(*) from sqlite_master").fetchone()[0] or may_be_empty
    except sqlite3.OperationalError as error:
        raise OSError(f"{path} cannot be opened: {error}.") from None
    except sqlite3.DatabaseError:
        is_whole = False
    if not is_whole:
        raise InputError(
            f"{path}, which holds {content}, is damaged. Restore it from a backup, or move it away to start an empty "
            "one. Output folders and the models in them do not depend on it."
        )


def collect_garbage_rarely() -> None:
    """With Python's own threshold, collections take a third of the time of importing and leaving."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@contextmanager
def importing() -> Iterator[None]:
    """What the block makes is there to stay, so no collection looks at it, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def prepare_environment() -> None:
    """Call before importing Prefect or MLflow. Child processes inherit the result."""
    os.environ.update(DEFAULTS | dict(os.environ) | PRIVACY | {"PYTHONIOENCODING": "utf-8"})
    if os.environ.get("LEASPY_HOME"):
        os.environ["LEASPY_HOME"] = str(root())  # workers start in another folder
    # A proxy set for the whole machine would otherwise be sent the traffic of our own servers.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = exempt if exempt == "*" else f"127.0.0.1,{exempt or 'localhost'}"
