"""Who does which job, and when another process is worth starting."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pickle import loads
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, TypeVar

from cloudpickle import dumps

from leaspy_lib.errors import InputError
from leaspy_lib.workers.forks import can_fork
from leaspy_lib.workers.jobs import POOL, UNANSWERED, Pool, answer, as_a_job, within
from leaspy_lib.workers.process import Process

Item = TypeVar("Item")
Result = TypeVar("Result")
START_SECONDS = 3.0  # about what a new process takes to import PyTorch; each must have that much work in view


@contextmanager
def using(workers: Any, slots: int | None = None) -> Iterator[None]:
    """Within the block, use at most this many processes; or a Dask client; or an executor, `slots` jobs at a time."""
    if hasattr(workers, "nthreads"):
        slots = slots or max(sum(workers.nthreads().values()), 1)
    pool = Pool(slots, workers) if hasattr(workers, "submit") else Pool(workers)
    if isinstance(pool.slots, bool) or not isinstance(pool.slots, int) or pool.slots < 1:
        raise InputError("Give a number of processes from 1 up, a Dask client, or an executor and its `slots`.")
    with within(pool):
        yield


def stand_by(most: int) -> None:
    """Fork processes for the jobs to come, where that is safe. For a program that has not computed anything yet."""
    for _ in range(min(_slots() - 1, most) if can_fork() else 0):
        Process.stand_by()


@contextmanager
def one_thread() -> Iterator[None]:
    """Within the block PyTorch has one thread, and jobs still have all their processes."""
    import torch

    threads = torch.get_num_threads()
    with within(POOL.get()._replace(slots=_slots())):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def locally() -> Iterator[None]:
    """Within the block, jobs are not sent to a cluster."""
    with within(POOL.get() if POOL.get().executor is None else Pool()):
        yield


def spread(
    work: Callable[[Item], Result], items: Iterable[Item], label: str | None = None, device: object = "cpu"
) -> list[Result | InputError]:
    """`work(item)` for each item, in order, or else the InputError that it raised.

    `work` may be a closure, and must return all that it finds. A job that fails elsewhere is done again here, where
    the parts that a script defines are known. With a `label`, a terminal shows progress. A GPU's jobs all stay here.
    """
    return begin(work, items, label, device)()


def begin(
    work: Callable[[Item], Result], items: Iterable[Item], label: str | None = None, device: object = "cpu"
) -> Callable[[], list[Result | InputError]]:
    """The first half of `spread`: others start on the jobs. The caller joins them by calling what this returns."""
    line, pool = _Line(work, list(items)), POOL.get()
    slots = min(_slots(), len(line.items)) if str(device) == "cpu" else 0
    on_cluster = pool.executor is not None and slots > 0
    agent = partial(line.serve_cluster, pool.executor) if on_cluster else line.serve_process
    for rank in range(0 if on_cluster else 1, slots):
        Thread(target=agent, args=[rank], daemon=True).start()

    def finish() -> list[Result | InputError]:
        results: dict[int, Result | InputError] = {}
        with closing(line), _progress(None if pool.in_a_job else label, len(line.items)) as advance, as_a_job():
            while len(results) < len(line.items):
                position, reply = line.next_reply(may_claim=not on_cluster)
                results[position] = line.do(position) if reply == UNANSWERED else loads(reply)
                advance()
        return [results[position] for position in range(len(results))]

    return finish


def _slots() -> int:
    import torch

    return POOL.get().slots or torch.get_num_threads()


class _Line:
    """Jobs wait here for whoever is free: the caller, or a thread that acts for a process or for a cluster."""

    def __init__(self, work: Callable[[Any], Any], items: list[Any]) -> None:
        self.work, self.items = work, items
        self._waiting = deque(range(len(items)))
        self._replies: SimpleQueue[tuple[int, bytes] | BaseException] = SimpleQueue()
        self._busy: set[Process] = set()
        self._closed = Event()
        self._began, self._done_here = time.perf_counter(), 0

    def next_reply(self, may_claim: bool) -> tuple[int, bytes]:
        """A job that has been answered, or one that is left to the caller."""
        if may_claim and self._replies.empty():
            for position in self._claims():
                return position, UNANSWERED
        if isinstance(reply := self._replies.get(), BaseException):
            raise reply
        return reply

    def do(self, position: int) -> Any:
        try:
            return self.work(self.items[position])
        except InputError as refusal:
            return refusal.with_traceback(None)
        finally:
            self._done_here += 1

    def serve_process(self, rank: int) -> None:
        while not (process := Process.idle()) and self._seconds_in_view() < rank * START_SECONDS:
            if self._closed.wait(0.05):
                return
        with suppress(Exception):  # what cannot be sent or started is left to the caller
            work = dumps(self.work)
            with process or Process() as ready:
                for position in self._claims() if ready.takes_up(work) else ():
                    reply = UNANSWERED
                    self._busy.add(ready)
                    try:
                        reply = ready.ask(dumps(self.items[position]))
                    finally:
                        self._busy.discard(ready)
                        self._replies.put((position, reply))

    def serve_cluster(self, executor: Any, rank: int) -> None:
        try:
            work = dumps(self.work)
            for position in self._claims():
                self._replies.put((position, executor.submit(answer, work, dumps(self.items[position])).result()))
        except BaseException as error:  # the cluster's own failure, which the caller must hear of
            self._replies.put(error)

    def close(self) -> None:
        self._waiting.clear()
        self._closed.set()
        for process in list(self._busy):
            process.kill()

    def _claims(self) -> Iterator[int]:
        with suppress(IndexError):
            while True:
                yield self._waiting.popleft()

    def _seconds_in_view(self) -> float:
        """What the waiting jobs would take the caller. Until it has done one, this errs on the short side."""
        return (time.perf_counter() - self._began) / max(self._done_here, 1) * len(self._waiting)


@contextmanager
def _progress(label: str | None, total: int) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal or a notebook, and no parent process shares it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True) if label and not multiprocessing.parent_process() else None
    if console is None or not (console.is_terminal or console.is_jupyter):
        yield lambda: None
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task(str(label), total=total)
        yield partial(progress.update, task, advance=1, refresh=True)
