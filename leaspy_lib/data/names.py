"""Column names match whatever their letter case and spacing."""

import unicodedata
from collections.abc import Collection


def key(name: str) -> str:
    """What remains of a name without case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def matches(name: str, columns: Collection[str]) -> list[str]:
    """The columns that `name` may mean: itself if it is there, or else those spelled like it."""
    if name in columns:
        return [name]
    wanted = key(name)
    return [column for column in columns if key(column) == wanted]
