"""Loaded by every Python process that a test starts: logs each network address, and refuses any beyond loopback."""

import os
import sys

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def watch(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = os.fsdecode(arguments[0])
    else:
        return
    with open(os.environ["NETWORK_LOG"], "a") as log:  # noqa: PTH123
        print("loopback" if host in LOOPBACK else "OUTSIDE", event, host, *sys.argv[:3], file=log)
    if host not in LOOPBACK:
        raise OSError(f"A test may not reach {host!r}.")


sys.addaudithook(watch)
