"""Column names match whatever their letter case and spacing."""

import re
import unicodedata
from collections.abc import Collection

BEYOND = "_BEYOND"  # ends the name of the column that marks an outcome's values beyond a detection limit
INVISIBLE = " \t\r\n\x00\x1a\u00a0\u200b\u202f\u3000\ufeff"  # what may pad a cell


def key(name: str) -> str:
    """What remains of a name without case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def matches(name: str, columns: Collection[str]) -> list[str]:
    """The columns that `name` may mean: itself if it is there, or else those spelled like it."""
    if exact := [column for column in columns if column == name]:
        return exact
    wanted = key(name)
    return [column for column in columns if key(column) == wanted]


def tidy(name: object) -> str:
    """A column's name on one line, or nothing for the stand-ins that pandas and R give to a column without one."""
    text = " ".join(unicodedata.normalize("NFC", "" if name is None else str(name)).strip(INVISIBLE).split())
    return "" if re.fullmatch(r"Unnamed: \d+|\.\.\.\d+", text) else text


def words(name: str) -> str:
    """A name in lower case, with spaces between the words of visitDate, visit_date or visit.date."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", " ", name).lower()


def named(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, words(name)))
