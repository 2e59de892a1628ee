"""Starts roles' processes through the fork server, and listens to them."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psutil

from pipeline.processes.forkserver import BUILT_IN_AGENT, OWN_AGENT

if TYPE_CHECKING:  # This module is loaded before all else, so it leaves pydantic and redis alone.
    from pipeline.processes.link import Order

WITH_ROLES = "--with-roles"
"""Tells an owner's process that it will need a fork server."""

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_KEPT_LINES = 100
_READ_BYTES = 1 << 16


def python_module(module: str) -> list[str]:
    """The command for one of our modules. -P keeps a user's own `pipeline.py` from shadowing it."""
    return [sys.executable, "-P", "-u", "-m", module]


def _is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


class Child:
    """A role's process, as its watcher sees it."""

    def __init__(self, link: socket.socket, output: int) -> None:
        self._link, self._output = link, output
        self._partial = {link.fileno(): b"", output: b""}
        self._unread: deque[str] = deque(maxlen=_KEPT_LINES)
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.said: dict[str, Any] = {}
        """Its `pid`, then `done` or `error` and `fatal`, then its `exit` status."""
        self.heard = time.monotonic()
        self.ended = False

    def listen(self, seconds: float) -> list[str]:
        """Waits that long, or until the process ends. Returns the last lines that it printed."""
        deadline = time.monotonic() + seconds
        while not self.ended and (left := deadline - time.monotonic()) > 0:
            self._read(left)
        self._read(0)
        if self.ended and self._partial.get(self._output):
            self._take(self._output, b"\n")
        lines = list(self._unread)
        self._unread.clear()
        return lines

    def is_frozen(self) -> bool:
        return "pid" in self.said and _is_stopped(self.said["pid"])

    def kill(self) -> None:
        if "pid" in self.said and not self.ended:
            with suppress(OSError):
                os.killpg(self.said["pid"], signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._link.close()
        os.close(self._output)

    def _read(self, seconds: float) -> None:
        poller = select.poll()  # Unlike select, poll takes descriptors past 1,023.
        for descriptor in self._partial:
            poller.register(descriptor, select.POLLIN)
        for descriptor, _ in poller.poll(seconds * 1000):
            try:
                data = os.read(descriptor, _READ_BYTES)
            except OSError:
                data = b""
            self._take(descriptor, data or b"\n")
            if not data:
                del self._partial[descriptor]
                self.ended |= descriptor != self._output

    def _take(self, descriptor: int, data: bytes) -> None:
        *lines, rest = (self._partial[descriptor] + data).split(b"\n")
        if descriptor == self._output:
            self._partial[descriptor] = rest[-_READ_BYTES:]
            texts = [line.decode(errors="replace") for line in lines if line.strip()]
            self._unread += texts
            self.last_lines += texts
            return
        self._partial[descriptor], self.heard = rest, time.monotonic()
        for line in lines:
            with suppress(ValueError):  # A line that the process died in the middle of.
                self.said |= json.loads(line)
        self.ended |= "exit" in self.said


class ForkServer:
    """Starts importing torch at once, so that this overlaps the rest of a run's start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def spawn(self, order: "Order", own_agent: bool) -> Child:
        request = OWN_AGENT if own_agent else BUILT_IN_AGENT
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        with self._lock, theirs:
            if self._process.poll() is not None:
                self._requests.close()
                self._start()
            with suppress(OSError):  # The server has just died: the child will be seen to end.
                socket.send_fds(self._requests, [request], [theirs.fileno(), writing])
                ours.sendall(order.model_dump_json().encode() + b"\n")
        os.close(writing)
        return Child(ours, reading)

    def kill_if_frozen(self) -> None:
        """Its roles end with it, and the next `spawn` starts another."""
        with self._lock:
            if self._process.poll() is None and _is_stopped(self._process.pid):
                self._process.kill()

    def close(self) -> None:
        self._requests.close()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()  # It is still importing, so it has no roles.
            self._process.wait()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*python_module("pipeline.processes.forkserver"), str(theirs.fileno())],
                env={**os.environ, **_ONE_THREAD},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
