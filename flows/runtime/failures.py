"""Which errors may be shown, stored and retried."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from leaspy_lib.errors import InputError

from . import home


class Failure(Exception):
    """Work that could not be done. The message is safe to store, and trying again at once would not help."""


class Transient(Failure):
    """A lost worker, server or file system: worth another try."""


class HeldBack(InputError):
    """New results were not allowed to take the place of earlier ones. The message is safe to store."""


class Refused(InputError):
    """Bad input, in words that are safe to store. The `reason` is for the user's own screen and files."""

    reason = ""


def reason(error: BaseException) -> str:
    return error.reason if isinstance(error, Refused) else str(error)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs the `{extra}` extra. In the leaspy-flow folder, run: pip install '.[{extra}]'")


@contextmanager
def confidential(stage: str) -> Iterator[None]:
    """Prefect stores the text of errors, and an unforeseen one may quote the data: that text goes to a local file."""
    try:
        yield
    except (InputError, Failure, BrokenPipeError):
        raise
    except Exception as error:
        where = f"The details are in {_log(stage, traceback.format_exc())}."
        if isinstance(error, OSError):
            raise Transient(f"The {stage} stage failed: {error.strerror or type(error).__name__}. {where}") from None
        raise Failure(f"The {stage} stage failed with {type(error).__name__}. {where}") from None


@contextmanager
def unnamed(stage: str) -> Iterator[None]:
    """A refusal names columns and sheets, and in a table that is laid out wrongly those are the patients' IDs."""
    try:
        yield
    except (Refused, HeldBack):
        raise
    except InputError as error:
        refused = Refused(f"The {stage} stage refused its input. The reason is in {_log(stage, str(error))}.")
        refused.reason = str(error)
        raise refused from None


def _log(stage: str, text: str) -> Path:
    log = home.folder("logs") / "errors.log"
    with suppress(OSError), log.open("a", encoding="utf-8") as file:  # the disk may be full
        print(f"{datetime.now():%F %T} {stage}", text, sep="\n", file=file)
    return log
