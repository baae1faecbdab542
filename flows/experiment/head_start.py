"""Folds need neither the fit nor a server, so spare cores take them while the command opens its stores and fits."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from importlib import import_module
from typing import Any

from leaspy_lib.workers import stand_by, using

from ..config.schema import Config, Job
from . import stages

MOST_FORKS = 5  # one for each of the usual folds; further processes start when there is work for them
_BEGUN: dict[Callable, Callable[[], Any]] = {}  # by stage of this process's one run, what remains of it


def fork(job: Job) -> None:
    """Call before importing Prefect, which the copies do not need, and which starts threads."""
    if job.compute.device != "cuda":
        if isinstance(job, Config) and job.report:
            import_module("leaspy_lib.report")
        with _cores(job):
            stand_by(MOST_FORKS)


def take(config: Config) -> None:
    with suppress(Exception), _cores(config):  # a stage meets its error again in its turn, where it is recorded
        data = stages.ingest(config.data)
        _BEGUN[stages.ingest] = lambda: data
        _BEGUN[stages.evaluate] = stages.begin_evaluation(data, config)


def rest_of(stage: Callable[..., Any]) -> Callable[..., Any]:
    """The stage itself, unless it has been begun and not yet asked for."""
    finish = _BEGUN.pop(stage, None)
    return wraps(stage)(lambda *inputs: finish()) if finish else stage


def _cores(job: Job) -> AbstractContextManager[None]:
    return using(slots) if (slots := job.compute.workers or job.compute.threads) else nullcontext()
