"""The `replayflow` command in one home folder, and every process that it starts."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

_PATIENCE_SECONDS = 240


class BrokenPromiseError(AssertionError):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BrokenPromiseError(complaint)


def wait_for(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        require(time.monotonic() < deadline, f"Waited {_PATIENCE_SECONDS} s for {what}.")
        time.sleep(0.05)
    return value


class Home:
    """A mark in their environment tells its processes from all others on the machine."""

    def __init__(self, folder: Path, **environment: str) -> None:
        self.folder, self._mark = folder, secrets.token_hex(8)
        own = ("PREFECT_", "REPLAYFLOW_")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(own)}
        marks = {"REPLAYFLOW_HOME": str(folder), "BENCHMARK_MARK": self._mark}
        self._environment = inherited | environment | marks

    def start(self, *words: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [Path(sys.executable).with_name("replayflow"), *map(str, words), "--json"],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def ask(self, *words: object) -> list[dict]:
        with self.start(*words) as command:
            lines = command.communicate()[0].splitlines()
        require(command.returncode == 0, f"{words} exited with status {command.returncode}.")
        return list(map(json.loads, lines))

    def processes(self) -> list[psutil.Process]:
        """Those that carry the mark, and their children: Redis overwrites its environment."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("BENCHMARK_MARK") == self._mark:
                    found |= {process, *process.children()}
        return [process for process in found if is_alive(process)]

    def kill_all(self) -> list[int]:
        """Freezes them all first, so that none can react to the death of another."""
        pids = []
        while processes := self.processes():
            for act in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        act(process)
            pids += [process.pid for process in processes]
        return pids


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def words_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def set_flags(settings: dict[str, object]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
