"""Identifies the process behind a lease, so that its own machine can see at once that it died."""

import os
import socket
from functools import cache
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel


class Holder(BaseModel):
    pid: int
    host: str
    machine: str
    """Equal where process ids mean the same. Two containers can share a host name."""

    @classmethod
    def this_process(cls) -> Self:
        return cls(pid=os.getpid(), host=socket.gethostname(), machine=_machine())

    def is_known_dead(self) -> bool:
        if self.machine != _machine():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


@cache
def _machine() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return f"{socket.gethostname()}/{psutil.boot_time():.0f}"
