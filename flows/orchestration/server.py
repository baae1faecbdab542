"""The private Prefect server: one for each home, on loopback, alive exactly as long as some command uses it.

Commands call `prefect_api`. The first one starts this module as a process, and the others join it.
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..runtime import home, liveness

HOST = "127.0.0.1"
PASSWORD = "prefect-password"
CLIENT = "client"  # the kind of lease that keeps the server alive


def listen(preferred_port: int = 0) -> socket.socket:
    """A loopback socket on that port if it is free, or else on any."""
    try:
        return socket.create_server((HOST, preferred_port))
    except OSError:
        return socket.create_server((HOST, 0))


def is_private() -> bool:
    return os.environ.get("PREFECT_HOME") == str(home.root() / "prefect")


def password_file() -> Path:
    return home.folder("tokens") / PASSWORD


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
    os.environ["PREFECT_API_AUTH_STRING"] = home.token(PASSWORD, "leaspy:")
    with home.lock("server-address"):
        client = liveness.Lease(CLIENT)
        port, server = _running() or _start(preferred_port)
    os.environ["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"
    try:
        yield server
    finally:
        client.end()
        while liveness.is_held(server) and not _is_used():
            time.sleep(liveness.POLL_SECONDS)


def _address_file() -> Path:
    return home.folder("prefect") / "address"


def _is_used() -> bool:
    with home.lock("server-address"):
        return liveness.any_held(CLIENT)


def _running() -> list[str] | None:
    address = _address_file().read_text().split() if _address_file().exists() else []
    return address if address and liveness.is_held(address[-1]) else None


def _start(preferred_port: int) -> list[str]:
    with log_file().open("a") as log:
        command = [sys.executable, "-P", "-m", __name__, str(preferred_port)]
        # In a session of its own, so that Ctrl-C in one command spares the others.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
        )
    if not (address := process.stdout and process.stdout.readline()):
        raise ConnectionError(f"The Prefect server did not start. See {log_file()}.")
    _address_file().write_text(address)
    return address.split()


def _retire() -> bool:
    """Withdraw the address if no command is left, so that the next one starts a new server."""
    with home.lock("server-address"):
        if liveness.any_held(CLIENT):
            return False
        _address_file().unlink(missing_ok=True)
        return True


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.utilities.messaging.memory import METRICS

    server = uvicorn.Server(uvicorn.Config(create_app(final=True), log_level="warning", timeout_graceful_shutdown=5))
    serving = asyncio.create_task(server.serve([listener]))
    while not serving.done() and not (server.started and await asyncio.to_thread(_retire)):
        await asyncio.sleep(liveness.POLL_SECONDS)
    with suppress(TimeoutError):  # task records wait in a queue, which stopping would discard
        async with asyncio.timeout(20):
            while any(count["published"] > count["consumed"] + count["retried"] for count in METRICS.values()):
                await asyncio.sleep(0.01)
    server.should_exit = True
    await serving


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
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }
    with home.lock("server-database"):  # the previous server may still be stopping
        asyncio.run(_serve(listener))
    os._exit(0)  # the command is waiting, and the interpreter's own clean-up takes a second


if __name__ == "__main__":
    _main(int(sys.argv[1]))
