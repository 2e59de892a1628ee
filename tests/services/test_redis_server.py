"""The embedded servers: who can reach them, and how long they live."""

import stat
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from replayflow.pipeline.services.service import Launch, Service
from replayflow.pipeline.services.workspace import Workspace
from tests.support.servers import wait_for


def server_of(workspace):
    return psutil.Process(workspace.store.call("INFO", "server")["process_id"])


def open_to_others(path):
    return bool(stat.S_IMODE(path.stat().st_mode) & 0o077)


@pytest.mark.parametrize(
    "folder", ["a", "a%20b", "é #1?", "a\"b'\\\n", "a folder of results, café/" * 8], ids=ascii
)
def test_redis_is_private_and_keeps_its_data_in_any_home(tmp_path_factory, monkeypatch, folder):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    parent = tmp_path_factory.mktemp("h")
    home = parent / folder
    with Workspace(home=home, create=True) as workspace:
        workspace.store.call("SET", "replayflow:kept", "yes")
        assert server_of(workspace).net_connections("inet") == []
        socket = workspace.embedded.socket
        for path in (socket, socket.parent, home / "redis", home / "redis" / "password"):
            assert not open_to_others(path), path
    with Workspace(home=home) as workspace:
        assert workspace.store.call("GET", "replayflow:kept") == b"yes"
    assert all(path.is_relative_to(home) for path in parent.rglob("*") if path.is_file())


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


# A server as on macOS, where nothing tells it that its keeper has died.
UNTOLD = """
import ctypes, os, sys, time
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 0)
open(f"{os.getpid()}.pid", "w")
time.sleep(100)
"""


@pytest.mark.parametrize("next_step", ["release", "keep"])
def test_a_server_whose_keeper_was_killed_is_stopped_by_the_next_command(tmp_path, next_step):
    service = Service(tmp_path, lambda: Launch([sys.executable, "-S", "-c", UNTOLD]))
    [file] = wait_for(lambda: list(tmp_path.glob("*.pid")))
    server = psutil.Process(int(file.stem))
    keeper = server.parent()
    keeper.kill()
    wait_for(lambda: keeper.status() == psutil.STATUS_ZOMBIE and keeper.num_threads() <= 1)
    getattr(service, next_step)()
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE
    service.release()


def test_a_server_that_keeps_failing_is_given_up_with_its_last_words(tmp_path):
    service = Service(tmp_path, lambda: Launch(["sh", "-c", "echo no room; exit 1"]))
    wait_for(lambda: not service.keep())
    assert service.log_tail().splitlines() == ["no room"] * 3
    service.release()
