"""Gives a new home's Prefect server its database.

Prefect builds one through a hundred migrations, which take longer than the rest of its start. So
an empty one is kept in the user's cache, for each version of Prefect.
"""

import asyncio
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.services.redis_binary import cache_folder


def provide_database(file: Path) -> None:
    """Call it before the server starts. Without a usable cache, the start is only slower."""
    if any(file.parent.glob(f"{file.name}*")):
        return
    empty = cache_folder() / f"prefect-{version('prefect')}.db"
    with suppress(OSError, sqlite3.Error):
        _copy(empty, file)
        return
    asyncio.run(_migrate())
    with suppress(OSError, sqlite3.Error):
        empty.parent.mkdir(parents=True, exist_ok=True)
        _copy(file, empty)


async def _migrate() -> None:
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    await database.create_db()
    await (await database.engine()).dispose()


def _copy(source: Path, target: Path) -> None:
    """Whole or not at all. SQLite reads every row, and so refuses a damaged source."""
    with (
        closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as database,
        TemporaryDirectory(dir=target.parent) as folder,
    ):
        copy = Path(folder, target.name)
        database.execute("VACUUM INTO ?", [str(copy)])
        copy.replace(target)
