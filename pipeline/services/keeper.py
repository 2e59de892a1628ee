"""The keeper process, which runs one server while any command holds it, and restarts it.

Usage: `keeper.py FOLDER`, with a `Launch` as JSON on standard input. It is run by its path and
imports only the standard library, so it starts in milliseconds. `service.py` describes the locks.
"""

import ctypes
import fcntl
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

MOST_FAILURES = 3
STOP_SECONDS = 30

_HEALTHY_SECONDS = 60
_LEAST_GAP_SECONDS = 0.25
_LOG_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1


class Keeper:
    """Runs a server until its last holder lets go, or it fails `MOST_FAILURES` times in a row.

    Threads wait for the server's exit and for the holders' release, and report each as news on one
    queue, which the main thread reads.
    """

    def __init__(self, folder: Path, launch: dict[str, Any], log: IO[bytes]) -> None:
        self._folder, self._launch, self._log = folder, launch, log
        self._stop_signal = signal.Signals[launch["stop_signal"]]
        self._news: queue.SimpleQueue[str] = queue.SimpleQueue()
        # This is never closed, so that new holders wait until this process and its server are gone.
        self._holders = os.open(folder / "holders.lock", os.O_RDWR)
        self._server_lock = os.open(folder / "server.lock", os.O_RDWR | os.O_CREAT, 0o600)

    def keep(self) -> None:
        """Waits until any earlier server is gone, then runs this one until it stops for good."""
        fcntl.flock(self._server_lock, fcntl.LOCK_EX)
        if self._launch["mend_first"]:
            self._mended()
        self._restart_until_released()
        # The lock is released outright, since a child of the server may still share it.
        fcntl.flock(self._server_lock, fcntl.LOCK_UN)

    def _restart_until_released(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._news.put("released"))
        self._tell("released", lambda: fcntl.flock(self._holders, fcntl.LOCK_EX))
        failures = 0
        while failures < MOST_FAILURES:
            started = time.monotonic()
            status = self._run_server()
            if status is None:
                return
            if time.monotonic() - started > _HEALTHY_SECONDS:
                failures = 0
            if status not in (0, -signal.SIGKILL, -signal.SIGTERM):
                if self._mended():
                    continue
                failures += 1
            # The count is the file's size, which can be set on a full disk too.
            os.truncate(self._folder / "failures", failures)
            time.sleep(max(started + _LEAST_GAP_SECONDS - time.monotonic(), 0))

    def _run_server(self) -> int | None:
        """Runs the server once. Returns its exit status, or None if nobody holds it any more."""
        if not self._news.empty():
            return None
        server = subprocess.Popen(
            self._launch["command"],
            env=self._launch["environment"],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._server_lock],
            preexec_fn=self._become_server,
            # With SIGXFSZ ignored, a write past `ulimit -f` fails with a cause instead of killing.
            restore_signals=False,
        )
        exited = self._tell("exited", server.wait)
        if self._next_news() == "exited":
            return server.returncode
        server.send_signal(self._stop_signal)
        exited.join(STOP_SECONDS)
        server.kill()
        exited.join()
        return None

    def _become_server(self) -> None:
        """Ties the server to this keeper, and notes in `server.lock` how to stop it.

        It runs in the new process, just before the server's program does.
        """
        end_with_parent(self._stop_signal)
        with suppress(OSError):
            os.pwrite(self._server_lock, f"{os.getpid()} {self._stop_signal}".ljust(32).encode(), 0)

    def _mended(self) -> bool:
        """Runs the launch's `mend` command, and returns whether that repaired something."""
        mend = self._launch["mend"]
        return bool(mend) and subprocess.run(mend, stdout=self._log).returncode == 0

    def _tell(self, news: str, wait: Callable[[], object]) -> threading.Thread:
        """Starts a thread that puts `news` on the queue once `wait` returns."""

        def tell() -> None:
            wait()
            self._news.put(news)

        thread = threading.Thread(target=tell, daemon=True)
        thread.start()
        return thread

    def _next_news(self) -> str:
        """Waits for news. Meanwhile it empties the server's log whenever that grows too large."""
        while True:
            with suppress(queue.Empty):
                return self._news.get(timeout=1)
            if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
                self._log.truncate(0)


def end_with_parent(stop_signal: signal.Signals) -> None:
    """Has Linux send this process `stop_signal` when its parent dies. Elsewhere it does nothing."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(stop_signal))


if __name__ == "__main__":
    home = Path(sys.argv[1])
    with (home / "log").open("ab", buffering=0) as output:
        try:
            Keeper(home, json.load(sys.stdin), output).keep()
        except OSError as error:  # The server's program could not be started.
            os.truncate(home / "failures", MOST_FAILURES)
            output.write(f"{error}\n".encode())
    os._exit(0)  # A command waits for this exit, and there is nothing to clean up.
