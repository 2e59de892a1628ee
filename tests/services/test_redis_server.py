"""The embedded servers: who can reach them, and how long they live."""

import stat
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from pipeline.services.workspace import Workspace


def server_of(workspace):
    return psutil.Process(workspace.store.call("INFO", "server")["process_id"])


def open_to_others(path):
    return bool(stat.S_IMODE(path.stat().st_mode) & 0o077)


@pytest.mark.parametrize("depth", [0, 8], ids=["shallow", "deep"])
def test_redis_is_private_and_keeps_its_data_in_a_home_of_any_depth(tmp_path, depth):
    home = tmp_path.joinpath(*["a folder of results, café"] * depth, "home")
    with Workspace(home=home, create=True) as workspace:
        workspace.store.call("SET", "replayflow:kept", "yes")
        assert server_of(workspace).net_connections("inet") == []
        socket = workspace.embedded.socket
        for path in (socket, socket.parent, home / "redis", home / "redis" / "password"):
            assert not open_to_others(path), path
    with Workspace(home=home) as workspace:
        assert workspace.store.call("GET", "replayflow:kept") == b"yes"


def test_prefect_listens_on_loopback_and_wants_its_password(prefect_environment):
    api = prefect_environment["PREFECT_API_URL"]
    user, password = prefect_environment["PREFECT_API_AUTH_STRING"].split(":")
    for login, status in ((None, 401), ((user, "wrong"), 401), ((user, password), 200)):
        reply = httpx.post(f"{api}/flow_runs/count", auth=login, timeout=60, trust_env=False)
        assert reply.status_code == status
    listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    assert {each.ip for each in listening if each.port == urlsplit(api).port} == {"127.0.0.1"}
    folder = Path(prefect_environment["PREFECT_HOME"]).parent / ".replayflow" / "prefect"
    assert not open_to_others(folder)
    assert not open_to_others(folder / "login")


def test_commands_share_one_redis_and_the_last_stops_it(tmp_path):
    with Workspace(home=tmp_path, create=True) as first:
        server = server_of(first)
        second = Workspace(home=tmp_path)
    with second:
        assert server_of(second) == server
    assert not server.is_running()


@pytest.mark.parametrize("with_keeper", [False, True])
def test_a_killed_redis_comes_back_with_what_it_acknowledged(tmp_path, with_keeper):
    with Workspace(home=tmp_path, create=True) as workspace:
        server = server_of(workspace)
        workspace.store.call("SET", "replayflow:kept", "yes")
        for process in [server.parent()] * with_keeper + [server]:
            process.kill()
        assert workspace.store.call("GET", "replayflow:kept") == b"yes"
        assert server_of(workspace) != server
