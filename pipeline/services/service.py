"""Servers that the commands of one home share, and that stop when the last command ends.

Each command holds a shared lock on `holders.lock`. The system drops it however the command ends,
and the keeper stops the server once it can take that lock for itself. `keeper.lock` is locked
for as long as a keeper or its server lives.
"""

import fcntl
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from pipeline.errors import StoreError

_START_SECONDS = 300
_STOP_SECONDS = 40


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    stop_signal: str = "SIGTERM"


class Service:
    """A hold on the server that lives in `folder`, started as `launch()` says if need be."""

    def __init__(self, folder: Path, launch: Callable[[], Launch]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        self.folder = folder
        self._launch = launch
        self._keeper: subprocess.Popen[bytes] | None = None
        self._hold = (folder / "holders.lock").open("a")
        fcntl.flock(self._hold, fcntl.LOCK_SH)
        try:
            self.keep()
        except BaseException:
            self._hold.close()
            raise

    def keep(self) -> None:
        """Starts a keeper unless there is one."""
        if self._hold.closed:
            return
        with (self.folder / "keeper.lock").open("a") as lock:
            if not _try_lock(lock, fcntl.LOCK_EX):
                return
            launch = json.dumps(asdict(self._launch())).encode()
            (self.folder / "gave-up").touch()
            keeper = Path(__file__).with_name("keeper.py")
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper, self.folder, str(lock.fileno())],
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

    def wait_until(self, ready: Callable[[], bool], explain: Callable[[str], str]) -> None:
        """Returns once `ready()`. If the server gives up, raises `explain(the end of its log)`."""
        gave_up = self.folder / "gave-up"
        before = gave_up.stat().st_mtime_ns if gave_up.exists() else None
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if (before and gave_up.stat().st_mtime_ns != before) or time.monotonic() > deadline:
                lines = (self.folder / "log").read_text(errors="replace").splitlines()
                raise StoreError(explain("\n".join(lines[-5:])))
            time.sleep(0.02)
            self.keep()

    def release(self) -> None:
        """Lets go. The last holder waits until the server has stopped."""
        if self._hold.closed:
            return
        self._hold.close()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.folder.exists() and time.monotonic() < deadline:
            if self._can_lock("keeper.lock", fcntl.LOCK_EX):
                if self._keeper is not None:
                    self._keeper.wait()
                return
            if self._held_by_others():
                return
            time.sleep(0.02)

    def _held_by_others(self) -> bool:
        # A keeper that is stopping excludes both kinds of lock; other holders exclude only one.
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
