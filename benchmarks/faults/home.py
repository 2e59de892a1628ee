"""The `replayflow` command in one home folder, and every process that it starts."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

T = TypeVar("T")

_PATIENCE_SECONDS = 150


class BrokenPromiseError(AssertionError):
    """The product did not do what `docs/internals/recovery.md` says."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BrokenPromiseError(complaint)


def wait_for(condition: Callable[[], T], what: str, seconds: float = _PATIENCE_SECONDS) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        require(time.monotonic() < deadline, f"Waited {seconds} s for {what}.")
        time.sleep(0.05)
    return value


class Home:
    """Runs commands in one home. A mark in their environment tells its processes from others."""

    def __init__(self, folder: Path, **environment: str) -> None:
        self.folder, self._mark = folder, secrets.token_hex(8)
        own = ("PREFECT_", "REPLAYFLOW_")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(own)}
        marks = {"REPLAYFLOW_HOME": str(folder), "BENCHMARK_MARK": self._mark}
        self.environment = inherited | environment | marks

    def start(self, *words: object) -> subprocess.Popen[str]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "commands.log").open("a") as log:
            return subprocess.Popen(
                [Path(sys.executable).with_name("replayflow"), *map(str, words), "--json"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def ask(self, *words: object) -> list[dict]:
        with self.start(*words) as command:
            lines = command.communicate()[0].splitlines()
        require(command.returncode == 0, f"{words} exited with status {command.returncode}.")
        return list(map(json.loads, lines))

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Keeps the embedded servers up between two commands."""
        with self.start("server") as command:
            try:
                require(command.stdout.readline(), "`server` did not start.")
                yield
            finally:
                command.terminate()

    def cancel(self, name: str) -> str | None:
        """Does what the button on Prefect's page does. The flow run's id, if one was running."""
        wanted = {"name": {"any_": [name]}, "state": {"type": {"any_": ["RUNNING"]}}}
        query = {"flow_runs": wanted, "sort": "START_TIME_DESC", "limit": 1}
        for flow_run in self._prefect("POST", "flow_runs/filter", query) or ():
            state = {"state": {"type": "CANCELLING"}}
            if self._prefect("POST", f"flow_runs/{flow_run['id']}/set_state", state):
                return flow_run["id"]
        return None

    def state_of(self, flow_run: str) -> str | None:
        return (self._prefect("GET", f"flow_runs/{flow_run}") or {}).get("state_type")

    def _prefect(self, method: str, path: str, body: object = None) -> Any:
        """The answer of Prefect's API, or None while the server is away or busy."""
        api, login = (self.environment.get(f"PREFECT_API_{key}") for key in ("URL", "AUTH_STRING"))
        if api is None:
            port, login = ((self.folder / "prefect" / f).read_text() for f in ("port", "login"))
            api = f"http://127.0.0.1:{port}/api"
        options = {"auth": tuple(login.split(":")), "timeout": 60, "trust_env": False}
        with suppress(httpx.TransportError):
            reply = httpx.request(method, f"{api}/{path}", json=body, **options)
            return None if reply.is_server_error else reply.raise_for_status().json()
        return None

    def owns(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.environ().get("BENCHMARK_MARK") == self._mark
        return False

    def processes(self) -> list[psutil.Process]:
        """Those that carry the mark, and their children: Redis overwrites its environment."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if self.owns(process):
                    found |= {process, *process.children()}
        return [process for process in found if is_alive(process)]

    def kill_all(self) -> list[int]:
        """Kills the home's processes. All are frozen first, so that none sees another die."""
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
