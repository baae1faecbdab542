"""The one error that bad input raises."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause, the place and the remedy, never a patient."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, pointing to the nearest."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} The choices are: {', '.join(choices)}.")
