"""Which errors may be shown, stored and retried."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from leaspy_lib.errors import InputError

from . import home


class Failure(Exception):
    """Work that could not be done. The message is safe to store, and trying again at once would not help."""


class Transient(Failure):
    """A lost worker, server or file system: worth another try."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs the `{extra}` extra. In the leaspy-flow folder, run: pip install '.[{extra}]'")


@contextmanager
def confidential(stage: str) -> Iterator[None]:
    """Prefect stores the text of errors, and an unforeseen one may quote the data: that text goes to a local file."""
    try:
        yield
    except (InputError, Failure):
        raise
    except Exception as error:
        log = home.folder("logs") / "errors.log"
        with log.open("a", encoding="utf-8") as file:
            print(f"{datetime.now():%F %T} {stage}", traceback.format_exc(), sep="\n", file=file)
        failure = Transient if isinstance(error, OSError) else Failure
        raise failure(f"The {stage} stage failed with {type(error).__name__}. The details are in {log}.") from None
