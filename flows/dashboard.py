"""MLflow's web interface, served on loopback from this process."""

import os
import socket
from collections.abc import Callable

import uvicorn

from . import home


def serve(store: str, listener: socket.socket, keep_going: Callable[[], bool]) -> None:
    """Only the Flask part of `mlflow server`: the rest has an assistant that runs commands for any local user."""
    from mlflow.server import (
        ARTIFACT_ROOT_ENV_VAR,
        BACKEND_STORE_URI_ENV_VAR,
        REGISTRY_STORE_URI_ENV_VAR,
        app,
        security,
    )

    os.environ[BACKEND_STORE_URI_ENV_VAR] = os.environ[REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[ARTIFACT_ROOT_ENV_VAR] = home.folder("artifacts").as_uri()
    security.init_security_middleware(app)  # refuses other sites' pages, and names that merely resolve to loopback

    async def check() -> None:
        server.should_exit |= not keep_going()

    options = uvicorn.Config(app, interface="wsgi", log_level="error", callback_notify=check, timeout_notify=1)
    server = uvicorn.Server(options)
    server.run([listener])
