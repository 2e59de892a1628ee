"""A role's process, as its supervisor sees it."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from collections import deque
from contextlib import suppress
from typing import Any

import psutil

_KEPT_LINES = 100
_READ_BYTES = 1 << 16


def is_stopped(pid: int) -> bool:
    """Whether the process is suspended, as by SIGSTOP."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


class Child:
    """Reads a role's messages from its `link` and its printed lines from `output`, and kills it."""

    def __init__(
        self, link: socket.socket, output: int, process: subprocess.Popen[bytes] | None = None
    ) -> None:
        """`process` is given if this process is its parent, and not the fork server."""
        self._link, self._output, self._process = link, output, process
        self._partial = {link.fileno(): b"", output: b""}
        self._unread: deque[str] = deque(maxlen=_KEPT_LINES)
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.messages: dict[str, Any] = {}
        """All its messages, merged: `pid`, `healthy_seconds`, `done` or `error` with `fatal`, and
        at last its `exit` status."""
        self.stack: list[str] = []
        """Its traceback from when a step of its simulator was overdue. A new message clears it."""
        self.silent_seconds = 0.0
        """The time since its last message. Only `listen` adds to it, so sleep does not."""
        self.ended = False

    def listen(self, seconds: float) -> list[str]:
        """Waits that long, or until the process ends. Returns the last lines that it printed."""
        deadline = time.monotonic() + seconds
        self.silent_seconds += seconds
        while not self.ended and (left := deadline - time.monotonic()) > 0:
            self._read(left)
        if self._process is not None and (self.ended or self._process.poll() is not None):
            self.kill()
            self.messages["exit"], self.ended = self._process.wait(), True
        self._read(0)
        if self.ended and self._partial.get(self._output):
            self._take(self._output, b"\n")
        lines = list(self._unread)
        self._unread.clear()
        return lines

    def is_frozen(self) -> bool:
        return "pid" in self.messages and is_stopped(self.messages["pid"])

    def kill(self) -> None:
        """Kills the process, along with any that its simulator has started."""
        pid = self._process.pid if self._process else self.messages.get("pid")
        if pid is not None and "exit" not in self.messages:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._link.close()
        os.close(self._output)
        if self._process is not None:
            self._process.wait()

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
        """Handles the whole lines that `data` completes, and keeps the rest for the next call."""
        *lines, rest = (self._partial[descriptor] + data).split(b"\n")
        texts = [line.decode(errors="replace") for line in lines if line.strip()]
        if descriptor == self._output:
            self._partial[descriptor] = rest[-_READ_BYTES:]
            self._unread += texts
            self.last_lines += texts
            return
        self._partial[descriptor] = rest
        for text in texts:
            try:
                self.messages |= json.loads(text)
                self.silent_seconds, self.stack = 0.0, []
            except ValueError:
                self.stack.append(text)
        self.ended |= "exit" in self.messages
