"""A copy of this process, which has its imports and so is ready at once."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, Self


def can_fork() -> bool:
    """A copy lacks the other threads, but not the locks that they hold. macOS's own libraries do not survive one."""
    return sys.platform == "linux" and threading.active_count() == 1


class Fork:
    """Runs `main` with pipes for its standard input and output. It is handled as a `Popen` is."""

    def __init__(self, main: Callable[[], None]) -> None:
        (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
        gc.freeze()  # a collection in the copy would touch every page, and close files by numbers that it has reused
        self._pid = os.fork()
        self._status: int | None = None
        if not self._pid:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for stream, source in enumerate([its_input, its_output, os.open(os.devnull, os.O_WRONLY)]):
                    os.dup2(source, stream)
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # or it would hold its parent's locks and pipes
                main()
            finally:
                os._exit(1)
        os.close(its_input)
        os.close(its_output)
        self.stdin, self.stdout = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        with self.stdin, self.stdout:
            self.poll(wait=True)

    def poll(self, wait: bool = False) -> int | None:
        try:
            if self._status is None and (ended := os.waitpid(self._pid, 0 if wait else os.WNOHANG))[0]:
                self._status = ended[1]
        except ChildProcessError:  # another thread has seen it end
            self._status = 0
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGKILL)
