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
    def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
        return super().begin_transaction(session, with_for_update=True)


def take_turns_at_writing() -> None:
    """Has each transaction take the write lock as it begins, and so wait for it.

    SQLite fails one that has read first if another has written since, which Prefect answers with
    503, and its client with a pause of seconds.
    """
    url = PREFECT_API_DATABASE_CONNECTION_URL.value()
    set_database_config(_WritersTakeTurns(connection_url=url))


def provide_database(file: Path) -> None:
    """Makes or migrates it, in place of the server. Without a usable cache, it is only slower."""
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
    """Whole or not at all. SQLite reads every row, and so refuses a damaged source."""
    with (
        closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as database,
        TemporaryDirectory(dir=target.parent) as folder,
    ):
        copy = Path(folder, target.name)
        database.execute("VACUUM INTO ?", [str(copy)])
        copy.replace(target)
