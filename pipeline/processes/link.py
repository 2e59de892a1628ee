"""The private socket between a role's process and the process that watches it."""

import json
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.runs.workers import WorkerId

_PULSE_SECONDS = 0.5


class WorkerSpec(BaseModel):
    """What a role's process is told. It travels by socket, since the URL may hold a password."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    url: str
    redis_wait_seconds: float
    name: str
    term: int
    worker: WorkerId
    folder: str
    new_home: str | None = None
    """The home that the supervisor opened the run from, if that is a copy or has been moved."""
    changes: Mapping[str, Any] = {}
    """Settings that differ on this machine."""


class Link:
    """The role's end of the socket.

    Each message is one line of JSON. Any other line is part of a traceback, which `faulthandler`
    writes there when a step of the simulator is overdue.
    """

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._pulsed = channel, 0.0
        self.healthy_seconds = 0.0
        """The time from the role's first whole step to its latest. A start or a hang adds none."""

    def receive_spec(self) -> WorkerSpec:
        with self._channel.makefile("rb") as lines:
            return WorkerSpec.model_validate_json(lines.readline())

    def send(self, **message: Any) -> None:
        self._channel.sendall(json.dumps(message).encode() + b"\n")

    def pulse(self) -> None:
        """Tells the supervisor, twice a second at most, that the role works or rightly waits."""
        if (now := time.monotonic()) - self._pulsed >= _PULSE_SECONDS:
            self._pulsed = now
            self.send(healthy_seconds=self.healthy_seconds)

    def wait_until_closed(self) -> None:
        with suppress(OSError):
            self._channel.recv(1)
