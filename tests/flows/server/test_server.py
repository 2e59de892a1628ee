import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import version

import httpx

from replayflow.flows.server.database import provide_database
from replayflow.pipeline.processes.starters import python_module
from replayflow.pipeline.services.prefect_server import EmbeddedPrefect


def flows_after_adding(name, folder):
    folder.mkdir()
    server = EmbeddedPrefect(folder, python_module("replayflow.flows.server"))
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

    (tmp_path / "two").mkdir()
    for home, mark, flows in (("two", 7, []), ("one", 0, [("first",)])):
        provide_database(file := tmp_path / home / "prefect.db")
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("PRAGMA user_version").fetchall() == [(mark,)]
            assert database.execute("SELECT name FROM flow").fetchall() == flows


def test_the_page_is_served_and_writers_that_come_at_once_are_all_answered(prefect_environment):
    api = prefect_environment["PREFECT_API_URL"]
    login = tuple(prefect_environment["PREFECT_API_AUTH_STRING"].split(":"))
    with httpx.Client(base_url=api, auth=login, trust_env=False, timeout=90) as client:
        page = client.get(api.removesuffix("api") + "v2/runs", headers={"Accept": "text/html"})
        assert "<html" in page.text
        flow = client.post("/flows/", json={"name": "at-once"}).json()

        def deploy_and_pause(number):
            body = {
                "name": str(number),
                "flow_id": flow["id"],
                "schedules": [{"schedule": {"interval": 9e4}, "active": False}],
            }
            made = client.post("/deployments/", json=body)
            changed = client.patch(f"/deployments/{made.json().get('id')}", json={"paused": True})
            return made.status_code, changed.status_code

        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(deploy_and_pause, range(16))) == {(201, 204)}


def test_a_server_in_the_users_profile_is_used_instead(
    commands, url, prefect_environment, tmp_path
):
    api = prefect_environment["PREFECT_API_URL"]
    (tmp_path / "profiles.toml").write_text(
        f'active = "mine"\n[profiles.mine]\nPREFECT_API_URL = "{api}"\n'
    )
    server = commands(PREFECT_HOME=str(tmp_path)).start("server", "--json", "--redis", url)
    assert json.loads(server.stdout.readline())["prefect_api"] == api
    assert not (tmp_path / ".replayflow" / "prefect").exists()
