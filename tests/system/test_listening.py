"""`server --listen`, and collectors that come in through it."""

import json
import shutil
import signal
import socket
from contextlib import closing

import psutil
import pytest
import redis

from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.workers import live_workers
from replayflow.pipeline.services.listener import Listener, parse_address
from replayflow.pipeline.services.workspace import Workspace
from tests.support.projects import command_lines, users_folder
from tests.support.servers import free_port, wait_for


@pytest.fixture
def workspace(tmp_path):
    """On an embedded Redis, which is the only kind that `--listen` opens."""
    with Workspace(home=tmp_path / "home", create=True) as workspace:
        yield workspace


def test_collectors_join_lose_their_link_come_back_and_leave(
    commands, workspace, live_run, name, tmp_path, monkeypatch
):
    monkeypatch.chdir(users_folder(tmp_path / "trainer"))
    run = live_run(env="usercode.py:Dial").run
    shutil.copytree(tmp_path / "trainer", tmp_path, dirs_exist_ok=True)
    (tmp_path / "trainer" / "usercode.py").unlink()  # The joiner has only its own copy.
    table, port = Table.open(workspace.store, name), free_port()

    def more_steps():
        steps = table.counters().env_steps
        wait_for(lambda: table.counters().env_steps > steps + 500)

    with closing(Listener(workspace, "127.0.0.1", port)) as listener:
        cli = commands(REPLAYFLOW_REDIS_URL=listener.url)
        joiner = cli.start("collect", name, "--collectors", 2)
        wait_for(lambda: len(workspace.store.fields(run.keys.reported)) == 2)
        before = {worker.name: worker.pid for worker in live_workers(run)}
        assert workspace.embedded.password not in command_lines(cli)
    assert all("U" in client["flags"] for client in workspace.store.call("CLIENT LIST"))
    with closing(Listener(workspace, "127.0.0.1", port)):
        more_steps()
        wait_for(lambda: {worker.name: worker.pid for worker in live_workers(run)} == before)
        joiner.send_signal(signal.SIGINT)
        joiner.communicate()
    assert (joiner.returncode, list(before)) == (130, ["collector-0", "collector-1"])
    wait_for(lambda: not live_workers(run) and not cli.processes())
    assert not run.signals().over


def test_the_port_needs_the_password_and_closes_with_the_command(
    commands, prefect_environment, workspace
):
    port = free_port()
    server = commands(**prefect_environment).start(
        "server", "--listen", f"127.0.0.1:{port}", "--home", workspace.home, "--json"
    )
    url = json.loads(server.stdout.readline())["redis_listen"]
    with redis.Redis.from_url(url) as client:
        assert client.ping()
    for stranger in (f"redis://127.0.0.1:{port}", f"redis://default:wrong@127.0.0.1:{port}"):
        with pytest.raises(redis.AuthenticationError), redis.Redis.from_url(stranger) as client:
            client.ping()
    with Workspace(home=workspace.home) as neighbour:
        assert neighbour.store.call("PING")

    with socket.create_connection(("127.0.0.1", port), timeout=90) as idle:
        idle.sendall(b"PING\r\n")
        assert idle.recv(100).startswith(b"-NOAUTH")
        server.terminate()
        server.communicate()
        assert idle.recv(100) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    assert workspace.store.call("PING")


def test_the_port_opens_again_after_redis_restarts(workspace):
    with closing(Listener(workspace, "127.0.0.1", free_port())) as listener:
        psutil.Process(workspace.store.call("INFO", "server")["process_id"]).kill()
        wait_for(lambda: workspace.store.call("CONFIG GET", "port") == {"port": "0"})
        listener.open()
        with redis.Redis.from_url(listener.url) as client:
            assert client.config_get("requirepass")["requirepass"] == workspace.embedded.password


def test_what_cannot_be_opened_is_refused(workspace, url):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ValueError, match="Cannot listen"),
    ):
        Listener(workspace, *taken.getsockname())
    with (
        closing(Listener(workspace, "127.0.0.1", free_port())),
        pytest.raises(ValueError, match="Another"),
    ):
        Listener(workspace, "127.0.0.1", free_port())
    with Workspace(url) as users, pytest.raises(ValueError, match="never reconfigured"):
        Listener(users, "127.0.0.1", free_port())


@pytest.mark.parametrize("address", ["6379", ":6379", "host:", "host:0", "host:65536", "a b:1"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address(address)
