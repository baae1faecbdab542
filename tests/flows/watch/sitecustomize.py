"""Loaded by every Python process that a test starts.

It logs each network address and refuses any beyond loopback, and it pauses at the line or the import in PAUSE_AT.
"""

import builtins
import os
import re
import signal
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


def pause_at(text):
    """The process stops itself, once, so that a test acts at a known point and races nothing."""
    if "PAUSE_AT" in os.environ and re.search(os.environ["PAUSE_AT"], text):
        del os.environ["PAUSE_AT"]
        signal.raise_signal(signal.SIGSTOP)


def print_and_pause(*words, plain_print=print, **options):
    plain_print(*words, **options)
    if "file" not in options and words:
        pause_at(str(words[0]))


if "PAUSE_AT" in os.environ:
    builtins.print = print_and_pause
    sys.addaudithook(lambda event, arguments: event == "import" and pause_at(f"import {arguments[0]}"))
