"""The conditions under which a job runs, which are the same wherever it does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pickle import loads
from typing import Any, NamedTuple

from cloudpickle import dumps
from threadpoolctl import threadpool_limits

UNANSWERED = b""


class Pool(NamedTuple):
    slots: int | None = None  # None: as many as PyTorch has threads
    executor: Any = None
    in_a_job: bool = False


POOL = ContextVar("pool", default=Pool())  # noqa: B039  (it cannot be changed)


@contextmanager
def within(pool: Pool) -> Iterator[None]:
    token = POOL.set(pool)
    try:
        yield
    finally:
        POOL.reset(token)


@contextmanager
def as_a_job() -> Iterator[None]:
    """With one thread, and no workers."""
    import torch  # not above: a Dask scheduler imports this module

    threads = torch.get_num_threads()
    try:
        with within(Pool(1, in_a_job=True)), threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(threads)


def answer(work: bytes, item: bytes) -> bytes:
    """The result of a job that came from another process, packed for its way back."""
    function = loads(work)
    try:
        with as_a_job():
            return dumps(function(loads(item)))
    except Exception:
        return UNANSWERED
