"""Where a sweep's members are computed: in local processes, or on a Dask cluster.

Workers get data and return results. They need no server, password or shared folder.
"""

import multiprocessing
import os
import pickle
import queue
import signal
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from leaspy_lib.errors import InputError

from ..config.schema import ComputeSettings, Config
from ..runtime import home, liveness
from ..runtime.failures import Failure, Transient, missing_extra

R = TypeVar("R")


class Interrupted(BaseException):
    """The sweep was stopped while this call waited for a worker."""


class Workers(ABC):
    slots: int  # how many calls can run at a time

    @abstractmethod
    def call(self, function: Callable[..., R], config: Config, *arguments: Any) -> R:
        """Wait for `function(config, *arguments)`, computed on a worker that suits the configuration."""

    @abstractmethod
    def check(self, compute: ComputeSettings) -> None:
        """Refuse a device that no worker has."""

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is under way."""


def start(compute: ComputeSettings, members: int) -> Workers:
    return Cluster(compute) if compute.scheduler else Processes(compute, members)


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

    def check(self, compute: ComputeSettings) -> None:
        from ..experiment.stages import prepare

        prepare(compute)

    def close(self) -> None:
        self._is_closed = True
        self._lease.end()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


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
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        self._has_gpu = any(worker["resources"].get("GPU", 0) >= 1 for worker in workers)
        self.slots = compute.workers or max(1, sum(worker["nthreads"] for worker in workers))

    def call(self, function: Callable[..., R], config: Config, *arguments: Any) -> R:
        import cloudpickle
        import distributed

        resources = {"GPU": 1} if self._has_gpu and config.compute.device != "cpu" else None
        work = cloudpickle.dumps(partial(function, config, *arguments))  # or the scheduler would import PyTorch
        try:
            return self._client.submit(lambda: pickle.loads(work)(), pure=False, resources=resources).result()
        except distributed.KilledWorker:
            raise Failure("Every Dask worker that took this member died. It may need more memory.") from None
        except (CancelledError, OSError, RuntimeError):
            if self._client.status in ("closing", "closed"):
                raise Interrupted from None
            raise Transient("The connection to the Dask scheduler was lost.") from None
        except ImportError:
            raise Failure("A Dask worker lacks leaspy-flow. Install the same version on every worker.") from None

    def check(self, compute: ComputeSettings) -> None:
        if compute.device == "cuda" and not self._has_gpu:  # Dask would wait for ever
            raise InputError(
                "This sweep asks for a GPU, and no Dask worker offers one. Start one with --resources GPU=1."
            )

    def close(self) -> None:
        self._client.close()
