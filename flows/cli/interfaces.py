"""`up`: the web interfaces of Prefect and MLflow, on loopback."""

import os
import time
from contextlib import suppress

import httpx
from prefect.exceptions import ObjectNotFound

from ..orchestration import engine, schedules, server
from ..runtime import home, links, liveness, terminal
from ..runtime.failures import Failure
from ..tracking import interface, store


def serve(prefect_lease: str | None, mlflow_port: int) -> None:
    """Until interrupted. Meanwhile the runs of killed processes are closed, and late runs do not pile up."""
    with store.reaching():
        client = store.client()
    with engine.connected() as prefect:
        if prefect_lease:
            _show("Prefect", os.environ["PREFECT_API_URL"].removesuffix("/api"))
        else:
            terminal.line("Prefect", "your own server, at PREFECT_API_URL")
        if client.tracking_uri.startswith(("http", "databricks")):
            terminal.line("MLflow", "your own server, at MLFLOW_TRACKING_URI")
        else:
            listener = server.listen(mlflow_port)
            interface.serve(client.tracking_uri, listener)
            _show("MLflow", f"http://{server.HOST}:{listener.getsockname()[1]}")
        terminal.line("Password", f"the line in {home.folder('tokens') / home.LOGIN}; MLflow's user is leaspy")
        terminal.say("Stop with Ctrl-C.")
        while prefect_lease is None or liveness.is_held(prefect_lease):
            with suppress(Failure, httpx.HTTPError, ObjectNotFound):  # a busy or absent server is asked again
                engine.close_orphans(prefect)
                schedules.drop_superseded(prefect)
                with store.reaching():
                    store.close_orphans(client)
            time.sleep(schedules.SECONDS_BETWEEN_CHECKS)
    raise Failure(f"Prefect's server stopped. Its log is {server.log_file()}.")


def _show(name: str, address: str) -> None:
    links.announce(name.lower(), address)
    terminal.line(name, address)
