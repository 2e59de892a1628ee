"""Shares a server among the commands of one home, and stops it when the last of them ends.

The server is run by a keeper process, and three file locks say who is there:

- `holders.lock`: each command holds a shared lock on it, which the system drops however the command
  ends. The keeper stops the server once it can take this lock for itself.
- `keeper.lock` is locked for as long as a keeper lives.
- `server.lock` is locked for as long as a keeper or its server lives.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from replayflow.pipeline.errors import StoreError
from replayflow.pipeline.services import keeper

_START_SECONDS = 300


@dataclass(frozen=True)
class Launch:
    """How a keeper is to start, stop and repair its server."""

    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    stop_signal: str = "SIGTERM"
    mend: Sequence[str] = ()
    """A command to run when the server has failed. It exits with 0 if it has removed a cause."""
    mend_first: bool = False
    """Whether `mend` is also run before the first start."""


class Service:
    """A hold on the server that lives in `folder`. If none runs, one is started by `launch()`."""

    def __init__(self, folder: Path, launch: Callable[[], Launch]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        self.folder = folder
        self._launch = launch
        self._keeper: subprocess.Popen[bytes] | None = None
        self._hold = (folder / "holders.lock").open("a")
        fcntl.flock(self._hold, fcntl.LOCK_SH)
        try:
            if not self.keep():  # If a keeper gave up under an earlier command, try afresh.
                self.keep()
        except BaseException:
            self._hold.close()
            raise

    def keep(self) -> bool:
        """Starts a keeper unless one is running, and returns True.

        If the last keeper gave up on its server, this call starts none and returns False. The next
        call starts one again.
        """
        if self._hold.closed:
            return True
        with (self.folder / "keeper.lock").open("a") as lock:
            if not _try_lock(lock, fcntl.LOCK_EX):
                return True
            gave_up = self._failures() >= keeper.MOST_FAILURES
            (self.folder / "failures").write_bytes(b"")
            if gave_up:
                return False
            self._stop_orphan()
            launch = json.dumps(asdict(self._launch())).encode()
            self._reap()
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, self.folder],
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            assert self._keeper.stdin is not None
            with self._keeper.stdin as pipe:
                pipe.write(launch)
        return True

    def wait_until(self, ready: Callable[[], bool], explain: Callable[[str], str]) -> None:
        """Waits until `ready()` is true.

        If the server fails first, it raises `StoreError` with what `explain` makes of the log's
        end.
        """
        before = self._failures()
        for _ in _polls(_START_SECONDS):
            if ready():
                return
            if self._failures() > before or not self.keep():
                break
        raise StoreError(explain(self.log_tail()))

    def log_tail(self) -> str:
        """The last five lines of the server's log."""
        return "\n".join((self.folder / "log").read_text(errors="replace").splitlines()[-5:])

    def release(self, wait: bool = True) -> None:
        """Gives up the hold. With `wait`, the last holder waits for the server to stop."""
        if self._hold.closed:
            return
        self._hold.close()
        with suppress(FileNotFoundError):  # The home was removed.
            for _ in _polls(keeper.STOP_SECONDS + 10):
                if self._held_by_others():
                    return
                with (self.folder / "keeper.lock").open("a") as lock:
                    if _try_lock(lock, fcntl.LOCK_EX):
                        self._stop_orphan()
                        self._reap()
                        return
                if not wait:
                    return

    def _stop_orphan(self) -> None:
        """Stops a server whose keeper was killed. Only on Linux does it get a signal by itself."""
        for is_last_try in (False, True):
            if self._can_lock("server.lock", fcntl.LOCK_EX):
                return
            with suppress(ValueError, ProcessLookupError):
                pid, stop_signal = map(int, (self.folder / "server.lock").read_text().split())
                os.kill(pid, signal.SIGKILL if is_last_try else stop_signal)
            for _ in _polls(keeper.STOP_SECONDS):
                if self._can_lock("server.lock", fcntl.LOCK_EX):
                    return

    def _reap(self) -> None:
        """Collects the exit of a keeper that this object started, and whose lock is free by now."""
        if self._keeper is not None:
            self._keeper.wait()

    def _failures(self) -> int:
        """How often in a row the server has failed. The keeper notes that as a file's size."""
        file = self.folder / "failures"
        return file.stat().st_size if file.exists() else 0

    def _held_by_others(self) -> bool:
        # Other holders exclude only an exclusive lock, while a keeper that is stopping excludes a
        # shared one too.
        free = self._can_lock("holders.lock", fcntl.LOCK_EX)
        return not free and self._can_lock("holders.lock", fcntl.LOCK_SH)

    def _can_lock(self, name: str, kind: int) -> bool:
        with (self.folder / name).open("a") as file:
            return _try_lock(file, kind)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _polls(seconds: float) -> Iterator[None]:
    """Yields again and again, with pauses, until `seconds` have passed.

    Each pause is a twentieth of the time so far, so that a short wait is hardly made longer.
    """
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        yield
        time.sleep(min(max(waited / 20, 0.001), 0.02))
