"""MLflow's web interface, for the owner of the home."""

import hmac
import os
import socket
import threading
import warnings
from http import HTTPStatus

import flask
import uvicorn

from ..runtime import home, links


def serve(store: str, listener: socket.socket) -> None:
    """Only the Flask part of `mlflow server`: the rest has an assistant that runs commands for any local user."""
    from mlflow.server import app, constants, security

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = home.folder("artifacts").as_uri()
    security.init_security_middleware(app)  # refuses names that merely resolve to loopback
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")  # on a page's first request
    login = home.login()
    app.before_request(lambda: _refusal(flask.request, login))
    app.add_url_rule(f"{links.PREFECT_ROUTE}/<uuid:run>", "prefect", lambda run: flask.redirect(links.to_prefect(run)))
    web = uvicorn.Server(uvicorn.Config(app, interface="wsgi", log_level="error"))
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()


def _refusal(request: flask.Request, login: str) -> flask.Response | None:
    """MLflow trusts pages from any port of loopback, and a browser would lend them the password."""
    if request.origin not in (None, request.host_url.rstrip("/")):
        return flask.Response("Other sites' pages are refused.", HTTPStatus.FORBIDDEN)
    given = request.authorization
    attempts = [f"{given.username}:{given.password}", str(given.password)] if given else []
    if any(hmac.compare_digest(attempt.encode(), login.encode()) for attempt in attempts):
        return None
    challenge = {"WWW-Authenticate": 'Basic realm="leaspy-flow"'}
    return flask.Response("`leaspy-flow up` says where the password is.", HTTPStatus.UNAUTHORIZED, challenge)
