"""The private Prefect server: one for each home, on loopback, alive exactly as long as some command uses it.

Commands call `prefect_api`. The first one starts this module as a process, and the others join it.
"""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..runtime import home, links, liveness
from . import database

HOST = "127.0.0.1"
CLIENT = "client"  # the kind of lease that keeps the server alive
PATIENCE = 60  # seconds for an earlier server to stop


def listen(preferred_port: int = 0) -> socket.socket:
    """A loopback socket on that port if it is free, or else on any."""
    try:
        listener = socket.create_server((HOST, preferred_port))
    except OSError:
        listener = socket.create_server((HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
    return listener


def is_private() -> bool:
    return os.environ.get("PREFECT_HOME") == str(home.root() / "prefect")


def log_file() -> Path:
    return home.folder("logs") / "prefect.log"


@contextmanager
def prefect_api(preferred_port: int = 0) -> Iterator[str | None]:
    """Point Prefect, which must not be imported yet, at a server. Yields the server's lease, None for the user's own.

    It returns before the server is ready: requests wait in the socket's queue, so both sides import at once.
    """
    if os.environ.get("PREFECT_API_URL"):
        yield None
        return
    os.environ["PREFECT_HOME"] = str(home.folder("prefect"))
    os.environ["PREFECT_API_AUTH_STRING"] = home.login()
    with home.lock("server-address"):
        port, server = _running() or _start(preferred_port)
        client = liveness.Lease(CLIENT)
    os.environ["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"
    try:
        yield server
    finally:
        client.end()
        while liveness.is_held(server) and not _is_used():
            time.sleep(0.01)


def _address_file() -> Path:
    return home.folder("prefect") / "address"


def _is_used() -> bool:
    with home.lock("server-address"):
        return liveness.any_held(CLIENT)


def _running() -> list[str] | None:
    """The port and the lease of the server that commands may join."""
    with suppress(FileNotFoundError):
        address = _address_file().read_text(encoding="ascii").split()
        if len(address) == 2 and liveness.is_held(address[1]):
            return address
    return None


def _start(preferred_port: int) -> list[str]:
    if database.path().exists():
        home.check_database(database.path(), "the schedules and the states of flows", may_be_empty=True)
    with log_file().open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(preferred_port)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            # Apart from this terminal, so that Ctrl-C in one command, or closing its window, spares the others.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
            | getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    if not (address := process.stdout and process.stdout.readline()):
        raise ConnectionError(f"The Prefect server did not start. See {log_file()}.")
    _address_file().write_bytes(address)
    return address.decode().split()


def _retire() -> bool:
    """Withdraw the address if no command is left. A server whose address was lost is of no use to any."""
    with home.lock("server-address"):
        if (_running() or [""])[-1] != liveness.this_process():
            return True
        if liveness.any_held(CLIENT):
            return False
        _address_file().unlink()
        return True


async def _serve(listener: socket.socket, app: Any, retired: threading.Event) -> None:
    import httpx
    import uvicorn
    from prefect.server.utilities.messaging.memory import METRICS

    await database.prepare()
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as itself:
        await itself.get(f"http://{HOST}/api/ready")  # the last route: reaching it compiles them all
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.wait([serving, asyncio.create_task(asyncio.to_thread(retired.wait))], return_when="FIRST_COMPLETED")
    while not (serving.done() or server.started):
        await asyncio.sleep(0.01)
    with suppress(TimeoutError):  # task records wait in a queue, which stopping would discard
        async with asyncio.timeout(20):
            while any(count["published"] > count["consumed"] + count["retried"] for count in METRICS.values()):
                await asyncio.sleep(0.01)
    if not serving.done():  # no command is left, so only Prefect's services need an orderly end
        await asyncio.wait_for(server.lifespan.shutdown(), 20)


def _application() -> Any:
    from prefect.server.api.server import create_app
    from starlette.responses import RedirectResponse
    from starlette.routing import Route

    app, path = create_app(), links.MLFLOW_ROUTE + "/{experiment:int}/{run}"
    app.router.routes.insert(0, Route(path, lambda request: RedirectResponse(links.to_mlflow(**request.path_params))))
    return app


def _main(preferred_port: int) -> None:
    home.collect_garbage_rarely()
    listener = listen(preferred_port)
    port = listener.getsockname()[1]
    print(port, liveness.this_process(), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.chdir(home.root())
    os.environ |= {
        "PREFECT_SERVER_API_AUTH_STRING": os.environ["PREFECT_API_AUTH_STRING"],
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home.folder("prefect") / "ui"),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }
    retired, writing = threading.Event(), threading.Lock()

    def watch() -> None:
        with suppress(OSError):  # its home is gone
            while not _retire():
                time.sleep(liveness.POLL_SECONDS)
        retired.set()
        if writing.acquire(blocking=False):  # a command that is refused at once does not wait for these imports
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    with home.importing():
        import_module("prefect.server.api.server")
    with home.lock("server-database", PATIENCE):
        writing.acquire()
        asyncio.new_event_loop().run_until_complete(_serve(listener, _application(), retired))


if __name__ == "__main__":
    try:
        _main(int(sys.argv[1]))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # the interpreter's own clean-up takes a second, and after an error may wait for ever on a thread
