"""Cron deployments of a flow, and the workers that serve them."""

import asyncio
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args

import httpx
import pandas as pd
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Cancelled
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from leaspy_lib.errors import InputError, unknown

from ..config.schema import ComputeSettings, Job
from ..runtime import home, liveness, terminal
from .engine import WORKER_LEASE, pages

POOL = "leaspy-flow"
SECONDS_BETWEEN_CHECKS = 5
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


def create(client: SyncPrefectClient, job: Job, flow: str, parameters: dict[str, Any], cron: str, zone: str) -> None:
    """Repeat the flow `module.function`. Its parameters are stored resolved, so the worker needs no YAML file."""
    from prefect.server.schemas.schedules import CronSchedule as ServerCronSchedule

    try:
        schedule = CronSchedule(cron=cron, timezone=zone)
        asyncio.run(ServerCronSchedule(cron=cron, timezone=zone).get_dates(n=1))
    except ValidationError as error:
        raise InputError(
            f"Bad {error.errors()[0]['loc'][0]}. Write them as in --cron '0 6 * * 1' --timezone Europe/Paris."
        ) from None
    except ValueError:
        raise InputError(
            f"No date matches --cron {cron!r}. Its fields are minute, hour, day, month, weekday."
        ) from None
    if job.name in _deployments(client):
        raise InputError(f"There is a schedule {job.name!r} already. Remove it first, or give another `name`.")
    _ensure_pool(client)
    client.create_deployment(
        client.create_flow_from_name(f"leaspy-{flow.rpartition('.')[-1]}"),
        job.name,
        schedules=[DeploymentScheduleCreate(schedule=schedule)],
        parameters=parameters,
        work_pool_name=POOL,
        work_queue_name=job.compute.queue,
        entrypoint=f"leaspy_flows.{flow}",
        job_variables={"env": home.PRIVACY},  # for workers that `serve` did not start
    )


def listing(client: SyncPrefectClient) -> tuple[pd.DataFrame, dict[str, str]]:
    """The schedules, and by name the message of each last run that did not go well."""
    rows, troubles = [], {}
    for name, deployment in _deployments(client).items():
        ended = _runs_of(deployment, state={"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}})
        runs = client.read_flow_runs(flow_run_filter=ended, sort=FlowRunSort.EXPECTED_START_TIME_DESC, limit=1)
        last = runs[0].state if runs else None
        if last and not last.is_completed():
            troubles[name] = f"{last.name}: {last.message}"
        rows += [
            {
                "name": name,
                "flow": str(deployment.entrypoint).rpartition(".")[-1],
                "cron": getattr(each.schedule, "cron", None),
                "timezone": getattr(each.schedule, "timezone", None),
                "queue": deployment.work_queue_name,
                "state": "paused" if deployment.paused or not each.active else "active",
                "last run": last.name if last else "",
            }
            for each in deployment.schedules
        ]
    return pd.DataFrame(rows), troubles


def _runs_of(deployment: DeploymentResponse, **conditions: Any) -> FlowRunFilter:
    return FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment.id]}, **conditions})


def drop_superseded(client: SyncPrefectClient) -> None:
    """Of a schedule's runs that are due, only the newest is kept: they would all read the same data."""
    due = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": datetime.now(UTC)}}
    for deployment in _deployments(client).values():
        waiting = _runs_of(deployment, **due)
        runs = pages(client.read_flow_runs, flow_run_filter=waiting, sort=FlowRunSort.EXPECTED_START_TIME_DESC)
        for run in [run for run in runs if run.auto_scheduled][1:]:
            client.set_flow_run_state(run.id, Cancelled(name="Superseded", message="A later run was due too."))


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
    drop_superseded(client)
    threading.Thread(target=_keep_dropping, args=[client], daemon=True).start()  # runs pile up behind a long one too
    asyncio.run(worker.start(printer=terminal.say))


def _keep_dropping(client: SyncPrefectClient) -> None:
    while True:
        time.sleep(SECONDS_BETWEEN_CHECKS)
        with suppress(httpx.HTTPError, ObjectNotFound, RuntimeError):  # the last once the worker has stopped
            drop_superseded(client)
