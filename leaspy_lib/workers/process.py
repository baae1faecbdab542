"""Another Python, which answers jobs over its pipes and ends when they close.

Unlike `multiprocessing`, it does not run the user's script again, and is a fork only if a program asks for one.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any, Self
from weakref import WeakSet

from leaspy_lib.workers.forks import Fork
from leaspy_lib.workers.jobs import UNANSWERED, answer

IDLE_SECONDS = 60  # for which a process waits for further work
START_NICENESS = 19  # so that on a busy machine its imports take no time from the caller
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
WORK, ITEM, READY = "work", "item", b"ready"
_IDLE: deque["Process"] = deque()
_ALL: WeakSet["Process"] = WeakSet()


class Process:
    """As a context, it is kept for further work at the end, unless it has failed."""

    def __init__(self, fork: Fork | None = None) -> None:
        self._popen = fork or subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({START_NICENESS})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        _ALL.add(self)

    @staticmethod
    def stand_by() -> None:
        """Keep a fork of this process for work to come."""
        _IDLE.append(Process(Fork(partial(serve, START_NICENESS))))

    @staticmethod
    def idle() -> "Process | None":
        with suppress(IndexError):
            while not (process := _IDLE.pop()).is_alive():
                process.end()
            return process
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: Any, *details: Any) -> None:
        if error:
            self.end()
        else:
            _IDLE.append(self)

    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def takes_up(self, work: bytes) -> bool:
        """Wait until it has imported what the work needs."""
        return self._exchange(WORK, work) == READY

    def ask(self, item: bytes) -> bytes:
        return self._exchange(ITEM, item)

    def kill(self) -> None:
        self._popen.kill()

    def end(self) -> None:
        with suppress(OSError), self._popen:
            self.kill()

    def _exchange(self, kind: str, message: bytes) -> bytes:
        assert self._popen.stdin and self._popen.stdout
        _send((kind, message), self._popen.stdin)
        return pickle.load(self._popen.stdout)


def serve(niceness: int) -> None:
    """The other end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides what an interruption ends
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):  # what a job prints must not reach the pipe
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    inbox: SimpleQueue[tuple[str, bytes]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    Thread(target=listen, daemon=True).start()
    # Only Linux keeps a priority for each thread, which leaves the jobs their own.
    work, meek = b"", ThreadPoolExecutor(1, initializer=partial(os.nice, niceness) if sys.platform == "linux" else None)
    with suppress(Empty):
        while True:
            kind, message = inbox.get(timeout=IDLE_SECONDS)
            work = message if kind == WORK else work
            _send(meek.submit(_prepare, work).result() if kind == WORK else answer(work, message), replies)
    os._exit(0)


def _prepare(work: bytes) -> bytes:
    import torch  # noqa: F401  (every job needs it)

    with suppress(Exception):
        pickle.loads(work)
        return READY
    return UNANSWERED


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


@atexit.register
def _end_all() -> None:
    for process in list(_ALL):
        process.end()


if hasattr(os, "register_at_fork"):
    for each in (_IDLE, _ALL):  # they answer to the parent
        os.register_at_fork(after_in_child=each.clear)
