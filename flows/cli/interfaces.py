"""`up`: the web interfaces of Prefect and MLflow, on loopback."""

import os
import socket
import threading
import time
from contextlib import suppress

import httpx
import uvicorn

from ..orchestration import engine, server
from ..runtime import home, liveness, terminal
from ..runtime.failures import Failure
from ..tracking import store

SECONDS_BETWEEN_CHECKS = 5


def serve(prefect_lease: str | None, mlflow_port: int) -> None:
    """Until interrupted. Meanwhile the runs of killed processes are closed, so that neither shows one as running."""
    with store.reaching():
        client = store.client()
    with engine.connected() as prefect:
        if prefect_lease:
            terminal.line("Prefect", os.environ["PREFECT_API_URL"].removesuffix("/api"))
            terminal.line("", f"Its password is in {server.password_file()}")
        else:
            terminal.line("Prefect", "your own server, at PREFECT_API_URL")
        if client.tracking_uri.startswith(("http", "databricks")):
            terminal.line("MLflow", "your own server, at MLFLOW_TRACKING_URI")
        else:
            listener = server.listen(mlflow_port)
            _start_mlflow(client.tracking_uri, listener)
            terminal.line("MLflow", f"http://{server.HOST}:{listener.getsockname()[1]}")
        terminal.say("Stop with Ctrl-C.")
        while prefect_lease is None or liveness.is_held(prefect_lease):
            time.sleep(SECONDS_BETWEEN_CHECKS)
            with suppress(Failure, httpx.HTTPError):  # a busy or absent server is asked again
                engine.close_orphans(prefect)
                with store.reaching():
                    store.close_orphans(client)
    raise Failure(f"Prefect's server stopped. Its log is {server.log_file()}.")


def _start_mlflow(store: str, listener: socket.socket) -> None:
    """Only the Flask part of `mlflow server`: the rest has an assistant that runs commands for any local user."""
    from mlflow.server import app, constants, security

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = home.folder("artifacts").as_uri()
    security.init_security_middleware(app)  # refuses other sites' pages, and names that merely resolve to loopback
    web = uvicorn.Server(uvicorn.Config(app, interface="wsgi", log_level="error"))
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()
