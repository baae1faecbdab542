"""`up`: the web interfaces of Prefect and MLflow, on loopback."""

import os
import socket
import threading
import time
from contextlib import suppress

import httpx
import uvicorn

from . import home, leases, orchestration, server, terminal, tracking
from .failures import Failure

SECONDS_BETWEEN_CHECKS = 5


def serve(prefect_lease: str | None, mlflow_port: int) -> None:
    """Until interrupted. Meanwhile the runs of killed processes are closed, so that neither shows one as running."""
    with tracking.reaching():
        store = tracking.client()
    with orchestration.connected() as prefect:
        if prefect_lease:
            terminal.line("Prefect", os.environ["PREFECT_API_URL"].removesuffix("/api"))
            terminal.line("", f"Its password is in {server.password_file()}")
        else:
            terminal.line("Prefect", "your own server, at PREFECT_API_URL")
        if store.tracking_uri.startswith(("http", "databricks")):
            terminal.line("MLflow", "your own server, at MLFLOW_TRACKING_URI")
        else:
            listener = server.listen(mlflow_port)
            _start_mlflow(store.tracking_uri, listener)
            terminal.line("MLflow", f"http://{server.HOST}:{listener.getsockname()[1]}")
        terminal.say("Stop with Ctrl-C.")
        while prefect_lease is None or leases.is_held(prefect_lease):
            time.sleep(SECONDS_BETWEEN_CHECKS)
            with suppress(Failure, httpx.HTTPError):  # a busy or absent server is asked again
                orchestration.close_orphans(prefect)
                with tracking.reaching():
                    tracking.close_orphans(store)
    raise Failure(f"Prefect's server stopped. Its log is {server.log_file()}.")


def _start_mlflow(store: str, listener: socket.socket) -> None:
    """Only the Flask part of `mlflow server`: the rest has an assistant that runs commands for any local user."""
    from mlflow.server import app, constants, security

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = home.folder("artifacts").as_uri()
    security.init_security_middleware(app)  # refuses other sites' pages, and names that merely resolve to loopback
    web = uvicorn.Server(uvicorn.Config(app, interface="wsgi", log_level="error"))
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()
