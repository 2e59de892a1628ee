"""Prefect's server is late, refuses a flow, or goes away for good."""

import json
import os
import signal
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import live_workers
from tests.support.commands import QUICK_FLAGS, read_until
from tests.support.probes import start_learning
from tests.support.servers import wait_for


class Relay:
    """Stands in front of the Prefect server that all tests share, so that one test can lose it."""

    def __init__(self, port):
        self.holding = threading.Event()
        self.held_request, self.released = None, threading.Event()
        """A request with these bytes waits until `released` is set."""
        self.refusing = False
        """The held request is answered with an error."""
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        with suppress(OSError):
            while True:
                pair = self._sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.held_request and self.held_request in data:
                    self.holding.set()
                    self.released.wait()
                    if self.refusing:
                        source.sendall(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
                        return
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def relay(prefect_environment):
    relay = Relay(urlsplit(prefect_environment["PREFECT_API_URL"]).port)
    yield relay
    relay.released.set()
    relay.close()


@pytest.fixture
def cli(commands, prefect_environment, relay, url):
    api = {"PREFECT_API_URL": f"http://127.0.0.1:{relay.port}/api"}
    return commands(REPLAYFLOW_REDIS_URL=url, **prefect_environment | api)


def worker(run, name):
    return next((each for each in live_workers(run) if each.name == name), None)


def test_roles_restart_and_end_while_prefect_is_away(cli, relay, store, name):
    process, _ = start_learning(cli, name)
    run = Run.open(store, name)
    wait_for(lambda: len(live_workers(run)) == 4)
    relay.close()
    os.kill(worker(run, "learner").pid, signal.SIGKILL)
    assert wait_for(lambda: worker(run, "learner") if worker_restarts(run) else None).restarts == 1
    steps = latest_event(run).env_steps
    read_until(process, lambda event: event["env_steps"] > steps + 1000)

    run.end("time")
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, last["state"]) == (0, "finished")
    assert not cli.processes()


def worker_restarts(run):
    return run.store.fields(run.keys.restarts)


def test_no_role_starts_before_its_subflow_and_a_refusal_leaves_the_run_to_be_resumed(
    cli, relay, store, name
):
    relay.held_request = b"POST /api/flows/"
    process = cli.start(
        "train", "CartPole-v1", "--run", name, "--steps", 300, "--json", *QUICK_FLAGS
    )
    wait_for(relay.holding.is_set)
    seq = latest_event(run := Run.open(store, name)).seq
    assert read_until(process, lambda event: event["seq"] > seq + 1)["state"] == "starting"
    assert run.state().starts == 0

    relay.refusing = True
    relay.released.set()
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, last["state"], last["env_steps"]) == (1, "failed", 0)
    assert "Prefect could not run the flow" in last["error"] and "401" in last["error"]
    assert not cli.processes()

    relay.held_request = None
    assert cli.json("resume", name)[-1]["state"] == "finished"
