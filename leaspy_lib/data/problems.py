"""All that is wrong with a table, gathered into one error."""

from collections.abc import Sequence

import numpy as np

from leaspy_lib.errors import InputError

MAX_LISTED, ROWS_NAMED = 50, 5
NO_ROWS = "It has no rows below the header. Export the visits too."


class DataError(InputError):
    """An InputError whose `problems` each name a cause, a place and a remedy."""

    def __init__(self, message: str, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems) or [message]


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if len(problems) == 1:
        raise DataError(f"{heading}. {problems[0]}", problems)
    if problems:
        lines = [f"{heading}. There are {len(problems)} problems:", *problems[:MAX_LISTED]]
        if len(problems) > MAX_LISTED:
            lines.append(f"and {len(problems) - MAX_LISTED} more.")
        raise DataError("\n- ".join(lines), problems)


def name_rows(rows: np.ndarray) -> str:
    """Row numbers in words."""
    rows = np.unique(rows)
    more = f" and {len(rows) - ROWS_NAMED:,} more" if len(rows) > ROWS_NAMED else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows[:ROWS_NAMED]))}{more}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
