"""The private server's database. Prefect's migrations take seconds from nothing, and half of one if none is due."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from ..runtime import home


def path() -> Path:
    return home.folder("prefect") / "prefect.db"


async def prepare() -> None:
    """Make it, or migrate it unless it bears the stamp of this version of Prefect."""
    import prefect
    from prefect.server.database import provide_database_interface
    from sqlalchemy import make_url

    database, stamp = provide_database_interface(), zlib.crc32(prefect.__version__.encode()) // 2
    if make_url(database.database_config.connection_url).database != str(path()):  # the user has named another
        return await database.create_db()
    with closing(sqlite3.connect(path(), timeout=60)) as connection:
        if connection.execute("pragma user_version").fetchall() != [(stamp,)]:
            await database.create_db()
            connection.execute(f"pragma user_version = {stamp}")
    return None
