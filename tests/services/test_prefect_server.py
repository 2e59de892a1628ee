import sqlite3
from contextlib import closing
from importlib.metadata import version

import httpx

from flows.database import provide_database
from pipeline.processes.starters import python_module
from pipeline.services.prefect_server import EmbeddedPrefect


def flows_after_adding(name, folder):
    folder.mkdir()
    server = EmbeddedPrefect(folder, python_module("flows.prefect"))
    try:
        server.wait()
        login = tuple(server.login_file.read_text().strip().split(":"))
        with httpx.Client(base_url=f"{server.page}/api", auth=login, trust_env=False) as client:
            client.post("/flows/", json={"name": name}).raise_for_status()
            return [flow["name"] for flow in client.post("/flows/filter").json()]
    finally:
        server.close()


def test_homes_share_an_empty_database_and_nothing_of_their_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached = tmp_path / "replayflow" / f"prefect-{version('prefect')}.db"
    cached.parent.mkdir()
    cached.write_bytes(b"damaged" * 1000)
    assert flows_after_adding("first", tmp_path / "one") == ["first"]

    with closing(sqlite3.connect(cached)) as database:
        assert database.execute("SELECT * FROM flow").fetchall() == []
        database.execute("PRAGMA user_version = 7")
    assert flows_after_adding("second", tmp_path / "two") == ["second"]

    used = tmp_path / "two" / "prefect.db"
    provide_database(used)
    with closing(sqlite3.connect(used)) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(7,)]
        assert database.execute("SELECT name FROM flow").fetchall() == [("second",)]
