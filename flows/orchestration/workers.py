"""Where stages are computed: here, in local processes, or on a Dask cluster.

Workers get data and return results. They need no server, password or shared folder.
"""

import multiprocessing
import os
import pickle
import queue
import signal
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from leaspy_lib.errors import InputError
from leaspy_lib.workers import using

from ..config.schema import ComputeSettings, Config, Job
from ..runtime import home, liveness, terminal
from ..runtime.failures import Failure, Transient, missing_extra

R = TypeVar("R")
SECONDS_BETWEEN_LOOKS = 2  # at whether a cluster still has workers


class Interrupted(BaseException):
    """The sweep was stopped while this call waited for a worker."""


class Workers(ABC):
    slots: int  # how many calls can run at a time

    @abstractmethod
    def call(self, function: Callable[..., R], config: Config, *arguments: Any) -> R:
        """Wait for `function(config, *arguments)`, computed on a worker that suits the configuration."""

    def check(self, compute: ComputeSettings) -> None:
        """Refuse a device that no worker has."""
        from ..experiment.stages import prepare  # not above: a new process sets itself up before importing PyTorch

        prepare(compute)

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is under way."""


def start(compute: ComputeSettings, members: int) -> Workers:
    return Cluster(compute) if compute.scheduler else Processes(compute, members)


@contextmanager
def for_jobs(job: Job) -> Iterator[None]:
    """Within the block, the library's folds and replicates go to the job's cluster, or to its number of processes."""
    compute = job.compute
    if not compute.scheduler:
        with using(compute.workers) if compute.workers else nullcontext():
            yield
        return
    with closing(Cluster(compute)) as cluster, using(_Submitter(cluster, job), cluster.slots):
        yield


class _Submitter:
    """A cluster as an executor. The library calls it from a thread for each slot, so it may wait."""

    def __init__(self, cluster: "Cluster", job: Job) -> None:
        self._call = partial(cluster.call, lambda _, function, *arguments: function(*arguments), job)

    def submit(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        future: Future[R] = Future()
        future.set_result(self._call(function, *arguments))
        return future


class ThisProcess(Workers):
    slots = 1

    def call(self, function: Callable[..., R], config: Config, *arguments: Any) -> R:
        return function(config, *arguments)

    def close(self) -> None:
        """Nothing outlives a call."""


def _end_with(lease: str) -> None:
    home.collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    liveness.on_end(lease, lambda: os._exit(1))


class Processes(Workers):
    """Each process is a pool of its own: in a shared pool, one that is killed takes every member with it."""

    def __init__(self, compute: ComputeSettings, members: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        fitting = 1 if compute.device == "cuda" else max(1, cores // (compute.threads or 1))
        self.slots = min(compute.workers or fitting, members)
        self._lease = liveness.Lease("sweep")
        self._is_closed = False
        self._pools: list[ProcessPoolExecutor] = []
        self._idle: queue.LifoQueue[ProcessPoolExecutor] = queue.LifoQueue()

    def _new_pool(self) -> ProcessPoolExecutor:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with, (self._lease.name,))
        self._pools.append(pool)
        return pool

    def call(self, function: Callable[..., R], config: Config, *arguments: Any) -> R:
        try:
            pool = self._idle.get_nowait()
        except queue.Empty:
            pool = self._new_pool()
        try:
            future = pool.submit(function, config, *arguments)
            if isinstance(future.exception(), BrokenProcessPool):
                future.result()
        except RuntimeError:  # broken, or shut down
            if self._is_closed:
                raise Interrupted from None
            raise Transient("A worker process died. If memory is short, lower compute.workers.") from None
        self._idle.put(pool)
        return future.result()

    def close(self) -> None:
        self._is_closed = True
        self._lease.end()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


def _offers_gpu(worker: dict[str, Any]) -> bool:
    return worker["resources"].get("GPU", 0) >= 1


class Cluster(Workers):
    """Dask moves a member to another worker if its own dies."""

    def __init__(self, compute: ComputeSettings) -> None:
        try:
            import distributed
        except ImportError:
            raise missing_extra("compute.scheduler", "dask") from None
        warnings.filterwarnings("ignore", "Sending large graph")  # the cohort travels with its members
        try:
            self._client = distributed.Client(compute.scheduler, set_as_default=False, timeout=15)
        except (OSError, ValueError):
            raise InputError(f"No Dask scheduler answers at {compute.scheduler}. Check compute.scheduler.") from None
        self._address, self._is_closed, self._is_waiting = compute.scheduler, False, False
        while not (workers := self._workers()) and compute.device != "cuda":
            time.sleep(SECONDS_BETWEEN_LOOKS)
        self._has_gpu = any(map(_offers_gpu, workers))
        self.slots = compute.workers or max(1, sum(worker["nthreads"] for worker in workers))

    def call(self, function: Callable[..., R], config: Job, *arguments: Any) -> R:
        import cloudpickle
        import distributed

        resources = {"GPU": 1} if self._has_gpu and config.compute.device != "cpu" else None
        work = cloudpickle.dumps(partial(function, config, *arguments))  # or the scheduler would import PyTorch
        try:
            future = self._client.submit(lambda: pickle.loads(work)(), pure=False, resources=resources)
            while True:
                with suppress(TimeoutError):
                    return future.result(SECONDS_BETWEEN_LOOKS)
                self._workers(with_gpu=bool(resources))
        except distributed.KilledWorker:
            raise Failure("Every Dask worker that took this member died. It may need more memory.") from None
        except ImportError:
            raise Failure("A Dask worker lacks leaspy-flow. Install the same version on every worker.") from None
        except (InputError, Failure):
            raise
        except Exception:  # a stage's own errors are those above; Dask has many for a lost connection
            raise self._loss() from None

    def check(self, compute: ComputeSettings) -> None:
        if compute.device == "cuda" and not self._has_gpu:  # Dask would wait for ever
            raise InputError(
                "This sweep asks for a GPU, and no Dask worker offers one. Start one with --resources GPU=1."
            )

    def close(self) -> None:
        self._is_closed = True
        self._client.close()

    def _workers(self, with_gpu: bool = False) -> list[dict[str, Any]]:
        """Those that the scheduler has now. It says so once if there are none."""
        try:
            workers = list(self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"].values())
        except (AttributeError, OSError, RuntimeError):  # a client that has lost its scheduler forgets it
            raise self._loss() from None
        workers = [worker for worker in workers if _offers_gpu(worker) or not with_gpu]
        if not workers and not self._is_waiting:
            start = f"dask worker {self._address}{' --resources GPU=1' * with_gpu}"
            terminal.line("Waiting", f"The Dask scheduler has no worker for this job. Start one with: {start}")
        self._is_waiting = not workers
        return workers

    def _loss(self) -> BaseException:
        if self._is_closed:
            return Interrupted()
        failure = Transient if self._client.status == "running" else Failure
        return failure(f"The connection to the Dask scheduler at {self._address} was lost.")
