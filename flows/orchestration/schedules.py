"""Cron deployments of a run or a sweep, and the workers that serve them."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pandas as pd
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import WorkPoolFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from leaspy_lib.errors import InputError, unknown

from ..config.schema import ComputeSettings, Config, Sweep
from ..runtime import home, liveness, terminal
from .engine import WORKER_LEASE, pages

POOL = "leaspy-flow"
QUEUES = get_args(ComputeSettings.model_fields["queue"].annotation)


def _ensure_pool(client: SyncPrefectClient) -> None:
    """With a template of our own choosing: asked for its default, the server would fetch one from GitHub."""
    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))
    for queue in QUEUES:
        with suppress(ObjectAlreadyExists):
            client.create_work_queue(queue, work_pool_name=POOL)


def _deployments(client: SyncPrefectClient) -> dict[str, DeploymentResponse]:
    in_pool = WorkPoolFilter.model_validate({"name": {"any_": [POOL]}})
    return {deployment.name: deployment for deployment in pages(client.read_deployments, work_pool_filter=in_pool)}


def create(client: SyncPrefectClient, members: list[Config], cron: str, timezone: str) -> None:
    """The configuration is stored resolved, so the worker needs none of its files."""
    config = members[0]
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        raise InputError(
            f"Bad {error.errors()[0]['loc'][0]}. Write them as in --cron '0 6 * * 1' --timezone Europe/Paris."
        ) from None
    for path in {path for member in members for path in (member.data.path, member.data.subjects) if path}:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}. A schedule needs its data to be in place.")
    if config.name in _deployments(client):
        raise InputError(f"There is a schedule {config.name!r} already. Remove it first, or give another `name`.")
    if len(members) > 1:
        flow, parameters = "sweep", {"plan": Sweep.of(members).model_dump()}
    else:
        flow, parameters = "run", {"config": config.model_dump()}
    _ensure_pool(client)
    client.create_deployment(
        client.create_flow_from_name(f"leaspy-{flow}"),
        config.name,
        schedules=[DeploymentScheduleCreate(schedule=schedule)],
        parameters=parameters,
        work_pool_name=POOL,
        work_queue_name=config.compute.queue,
        entrypoint=f"leaspy_flows.{flow}.{flow}",
        job_variables={"env": home.PRIVACY},  # for workers that `serve` did not start
    )


def listing(client: SyncPrefectClient) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "name": name,
            "flow": str(deployment.entrypoint).rpartition(".")[-1],
            "cron": getattr(each.schedule, "cron", None),
            "timezone": getattr(each.schedule, "timezone", None),
            "queue": deployment.work_queue_name,
            "state": "paused" if deployment.paused or not each.active else "active",
        }
        for name, deployment in _deployments(client).items()
        for each in deployment.schedules
    )


def change(client: SyncPrefectClient, name: str, action: str) -> None:
    if name not in (deployments := _deployments(client)):
        raise unknown("schedule", name, deployments or ["(none)"])
    actions = {"pause": client.pause_deployment, "resume": client.resume_deployment, "remove": client.delete_deployment}
    actions[action](deployments[name].id)


def serve(client: SyncPrefectClient, queue: str) -> None:
    """Take the queue's runs, one at a time, until interrupted."""
    _ensure_pool(client)
    os.environ[WORKER_LEASE] = liveness.this_process()
    for handler in logging.getLogger().handlers:
        handler.setLevel(logging.WARNING)
    for sender in ("EventsWorker", "APILogWorker"):  # they warn when stopped with a record in hand, and then send it
        logging.getLogger(sender).setLevel(logging.ERROR)
    name = f"{queue} {socket.gethostname()} {os.getpid()}"
    worker = ProcessWorker(POOL, [queue], name, create_pool_if_not_found=False, limit=1)
    asyncio.run(worker.start(printer=terminal.say))
