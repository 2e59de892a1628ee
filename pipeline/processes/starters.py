"""The two ways in which a role's process starts: by fork on Linux, and by exec elsewhere.

An owner loads this module before all else, so it must not import pydantic or redis.
"""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Protocol

from replayflow.pipeline.processes.child import Child, is_stopped
from replayflow.pipeline.processes.forkserver import BUILT_IN_AGENT, OWN_AGENT, ROLE_MODULE
from replayflow.pipeline.processes.threads import role_limits


def python_module(module: str) -> list[str]:
    """The command for one of our modules. -P keeps the user's files from hiding a library."""
    return [sys.executable, "-P", "-u", "-m", module]


class Starter(Protocol):
    """Starts roles' processes, with the environment variables of the time when it was made."""

    def spawn(self, spec: bytes, own_agent: bool, threads: int = 1) -> Child:
        """Starts a role, and sends it `spec`, a `WorkerSpec` as JSON.

        `own_agent` says whether the agent is the user's, and `threads` how many it may compute on.
        """

    def kill_if_frozen(self) -> None:
        """Kills the starter's own process, if it has one and that is suspended."""

    def close(self) -> None:
        """Ends the starter's own process, if it has one, and the roles that were forked from it."""


def new_starter() -> Starter:
    """A fork server on Linux. On macOS, system libraries that torch loads do not survive a fork."""
    return ForkServer() if sys.platform == "linux" else ExecStarter()


class ExecStarter:
    """Starts each role as a new Python process, which imports torch for itself."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)

    def spawn(self, spec: bytes, own_agent: bool, threads: int = 1) -> Child:
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        process = _start(ROLE_MODULE, theirs, self._environment | role_limits(threads), writing)
        os.close(writing)
        with suppress(OSError):  # It has died already, and will be seen to end.
            ours.sendall(spec + b"\n")
        return Child(ours, reading, process)

    def kill_if_frozen(self) -> None:
        pass

    def close(self) -> None:
        pass


class ForkServer:
    """Has each role forked from one process, whose code is in `forkserver.py`.

    That process begins to import torch at once, which so overlaps with the rest of a run's start.
    If it dies, the next `spawn` starts another.
    """

    def __init__(self) -> None:
        self._environment, self._lock = os.environ | role_limits(), threading.Lock()
        self._has_roles = False
        self._restart()

    def spawn(self, spec: bytes, own_agent: bool, threads: int = 1) -> Child:
        request = OWN_AGENT if own_agent else BUILT_IN_AGENT
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        with self._lock, theirs:
            self._has_roles = True
            if self._process.poll() is not None and self._requests.fileno() >= 0:
                self._requests.close()
                self._restart()
            with suppress(OSError):  # The server has just died: the child will be seen to end.
                socket.send_fds(self._requests, [request], [theirs.fileno(), writing])
                ours.sendall(spec + b"\n")
        os.close(writing)
        return Child(ours, reading)

    def kill_if_frozen(self) -> None:
        if self._process.poll() is None and is_stopped(self._process.pid):
            self._process.kill()

    def close(self) -> None:
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):  # One that is still importing does not notice.
            self._process.wait(1 if self._has_roles else 0)
        self._process.kill()
        self._process.wait()

    def _restart(self) -> None:
        self._requests, theirs = socket.socketpair()
        module = "replayflow.pipeline.processes.forkserver"
        self._process = _start(module, theirs, self._environment, subprocess.DEVNULL)


def _start(
    module: str, channel: socket.socket, environment: Any, output: int
) -> subprocess.Popen[bytes]:
    """Runs `module` in a new session. `channel` passes to it, and is closed in this process."""
    with channel:
        return subprocess.Popen(
            [*python_module(module), str(channel.fileno())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[channel.fileno()],
            start_new_session=True,
        )
