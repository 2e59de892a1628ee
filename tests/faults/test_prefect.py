"""Prefect's server is late, or goes away for good, and training goes on."""

import json
import os
import signal
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from pipeline.runs.run import Run
from pipeline.runs.workers import live_workers
from tests.commands import QUICK_FLAGS, read_until
from tests.faults.probes import ENDLESS, checkpoint_steps, start_learning
from tests.servers import wait_for


class Relay:
    """Stands in front of the Prefect server that all tests share, so that one test can lose it."""

    def __init__(self, port):
        self.last_request = None
        """The relay closes as soon as it sees these bytes."""
        self.held_request, self.released = None, threading.Event()
        """A request with these bytes waits until `released` is set."""
        self.refusing = False
        """The held request is answered with an error."""
        self.closed = threading.Event()
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)
        self.closed.set()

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
                if self.last_request and self.last_request in data:
                    self.close()
                if self.held_request and self.held_request in data:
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


def test_roles_start_restart_and_end_without_prefect(cli, relay, store, name):
    relay.last_request = f"{name}-collector-1".encode()  # While the subflows are being started.
    process, _ = start_learning(cli, name)
    run = Run.open(store, name)

    def learner():
        return next((worker for worker in live_workers(run) if worker.role == "learner"), None)

    wait_for(lambda: len(live_workers(run)) == 4)
    wait_for(relay.closed.is_set)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", relay.port))
    os.kill(learner().pid, signal.SIGKILL)
    wait_for(learner)
    [status] = cli.json("status", name)
    assert [w["restarts"] for w in status["workers"] if w["role"] == "learner"] == [1]
    read_until(process, lambda event: event["env_steps"] > status["env_steps"] + 2000)

    run.end("time")
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, last["state"]) == (0, "finished")
    wait_for(lambda: not cli.processes())


def test_roles_work_before_the_flow_runs_and_it_restarts_one_that_died_by_then(
    cli, relay, store, name
):
    relay.held_request = b"POST /api/flows/"
    process, event = start_learning(cli, name)
    run = Run.open(store, name)
    assert event["page"] is None
    [learner] = [worker for worker in live_workers(run) if worker.role == "learner"]
    os.kill(learner.pid, signal.SIGKILL)

    relay.released.set()
    wait_for(lambda: [w for w in live_workers(run) if (w.role, w.restarts) == ("learner", 1)])
    run.end("time")
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, last["state"]) == (0, "finished")
    assert last["page"] is not None


@pytest.mark.parametrize(("steps", "state"), [(300, "finished"), (ENDLESS, "failed")])
def test_a_prefect_that_refuses_the_flow_fails_only_a_run_with_work_left(
    cli, relay, store, name, steps, state
):
    relay.held_request = b"POST /api/flows/"
    process = cli.start(
        "train", "CartPole-v1", "--run", name, "--steps", steps, "--json", *QUICK_FLAGS
    )
    read_until(process, lambda event: event["learner_steps"])
    run = Run.open(store, name)
    wait_for(lambda: steps == ENDLESS or run.signals().learner_done)
    relay.refusing = True
    relay.released.set()
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert last["state"] == state
    assert checkpoint_steps(store, name) == last["learner_steps"]
    wait_for(lambda: not cli.processes())
