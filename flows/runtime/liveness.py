"""Signs of life. A lease is a locked file, so it ends with its process even after SIGKILL."""

import atexit
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from . import home

POLL_SECONDS = 0.05


class Lease:
    """Held from its creation until `end`."""

    def __init__(self, kind: str) -> None:
        self.name = f"{kind}-{secrets.token_hex(8)}"
        self._path = home.folder("leases") / self.name
        self._lock = FileLock(self._path, thread_local=False)
        self._lock.acquire()

    def end(self) -> None:
        self._lock.release()
        _remove(self._path)


@cache
def this_process() -> str:
    lease = Lease("process")
    atexit.register(lease.end)
    return lease.name


def is_held(name: str) -> bool:
    path = home.folder("leases") / name
    try:
        with FileLock(path, timeout=0):
            pass
    except (Timeout, PermissionError):  # the second while Windows removes it: the next look tells
        return True
    _remove(path)
    return False


def _remove(path: Path) -> None:
    """Windows refuses while another process is looking at the file, and then that one removes it."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def any_held(kind: str) -> bool:
    return any(is_held(path.name) for path in home.folder("leases").glob(f"{kind}-*"))


def wait_for_end(name: str) -> None:
    while is_held(name):
        time.sleep(POLL_SECONDS)


def on_end(name: str, action: Callable[[], object]) -> None:
    """Call `action` from a background thread once the lease has ended."""

    def watch() -> None:
        wait_for_end(name)
        action()

    threading.Thread(target=watch, daemon=True).start()


def owner() -> str:
    """What a run is marked with, so that a later command of the same home can tell that its process has died."""
    return f"{home.token('id')}.{this_process()}"


def has_died(mark: str) -> bool:
    """False for the marks of other homes, whose processes cannot be seen from here."""
    name = mark.removeprefix(f"{home.token('id')}.")
    return name != mark and name.removeprefix("process-").isalnum() and not is_held(name)
