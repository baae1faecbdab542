"""Files appear whole or not at all, and for their owner alone."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OWNER_ONLY = 0o600


@contextmanager
def replacing(path: str | os.PathLike[str], private: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which takes the place of `path` if the block succeeds.

    Only a file that says nothing about any subject should be other than `private`.
    """
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    try:
        temporary.touch(OWNER_ONLY if private else 0o666, exist_ok=False)
        yield temporary
        move_over(temporary, target, private)
    finally:
        temporary.unlink(missing_ok=True)


def move_over(new: Path, target: Path, private: bool) -> None:
    """The permissions of the file that is replaced stay, unless they would show a private one to everybody."""
    with new.open("rb+") as file:
        os.fsync(file.fileno())  # or a power cut could leave an empty file under the name
    if target.exists() and not (private and target.stat().st_mode & stat.S_IROTH):
        new.chmod(stat.S_IMODE(target.stat().st_mode))
    new.replace(target)
