"""Links between the two web interfaces.

Our own servers take whatever port is free, so a stored link is relative: the server that shows it sends the browser on
to where `up` last served the other.
"""

import os
from uuid import UUID

from leaspy_lib.files import replacing

from . import home

MLFLOW_ROUTE, PREFECT_ROUTE = "/mlflow", "/prefect"
USUAL = {"mlflow": "http://127.0.0.1:5000", "prefect": "http://127.0.0.1:4200"}


def announce(interface: str, address: str) -> None:
    with replacing(home.folder("interfaces") / interface) as temporary:
        temporary.write_text(address, encoding="utf-8")


def own_mlflow() -> str | None:
    """The user's own server, without any password in its address."""
    scheme, _, rest = os.environ.get("MLFLOW_TRACKING_URI", "").partition("://")
    return f"{scheme}://{rest.rpartition('@')[-1].rstrip('/')}" if scheme in ("http", "https") else None


def to_mlflow(experiment: int | str, run: str) -> str:
    return f"{own_mlflow() or _last('mlflow')}/#/experiments/{experiment}/runs/{run}?workflowType=machine_learning"


def to_prefect(run: UUID | str) -> str:
    return f"{_last('prefect')}/runs/flow-run/{run}"


def _last(interface: str) -> str:
    file = home.folder("interfaces") / interface
    return file.read_text(encoding="utf-8") if file.exists() else USUAL[interface]
