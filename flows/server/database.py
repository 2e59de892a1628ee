"""The SQLite database of a home's Prefect server.

Prefect builds one through a hundred migrations, which take longer than the rest of its start. So
an empty one is kept in the user's cache, for each version of Prefect.
"""

import asyncio
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect.server.database import provide_database_interface
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

from replayflow.pipeline.services.redis_binary import cache_folder


class _WritersTakeTurns(AioSqliteConfiguration):
    """Begins every transaction as Prefect does one that is known to write."""

    def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
        return super().begin_transaction(session, with_for_update=True)


def take_turns_at_writing() -> None:
    """Has each transaction take the write lock as it begins, and so wait for it.

    Otherwise SQLite fails a transaction that reads and then writes, if another has written in
    between. The server answers that with 503, and the client waits seconds before it tries again.
    """
    url = PREFECT_API_DATABASE_CONNECTION_URL.value()
    set_database_config(_WritersTakeTurns(connection_url=url))


def provide_database(file: Path) -> None:
    """Makes the database, or migrates one of another version. The server is told not to.

    If the cache cannot be read or written, this still works, but slowly.
    """
    current, mark = version("prefect"), file.with_name("migrated-to")
    if not any(file.parent.glob(f"{file.name}*")):
        _create(file, cache_folder() / f"prefect-{current}.db")
    elif mark.exists() and mark.read_text() == current:
        return
    else:
        asyncio.run(_migrate())
    mark.write_text(current)


def _create(file: Path, empty: Path) -> None:
    with suppress(OSError, sqlite3.Error):
        _copy(empty, file)
        return
    asyncio.run(_migrate())
    with suppress(OSError, sqlite3.Error):
        empty.parent.mkdir(parents=True, exist_ok=True)
        _copy(file, empty)


async def _migrate() -> None:
    database = provide_database_interface()
    await database.create_db()
    await (await database.engine()).dispose()


def _copy(source: Path, target: Path) -> None:
    """Copies a database whole or not at all. SQLite reads every row, and refuses damage."""
    with (
        closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as database,
        TemporaryDirectory(dir=target.parent) as folder,
    ):
        copy = Path(folder, target.name)
        database.execute("VACUUM INTO ?", [str(copy)])
        copy.replace(target)
