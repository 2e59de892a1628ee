"""The keeper process: runs one server for as long as anyone holds it, and restarts it.

Usage: `keeper.py FOLDER LOCK_FD`, with the server's command and environment as JSON on standard
input. It is run by path and imports only the standard library, so it starts in milliseconds.
"""

import ctypes
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

_STOP_SECONDS = 30
_LOG_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1


def main(folder: Path, lock_fd: int) -> None:
    launch = json.load(sys.stdin)
    stop_signal = signal.Signals[launch["stop_signal"]]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def start() -> subprocess.Popen[bytes]:
        # The server shares the lock, so no second server can start on its files while it lives.
        return subprocess.Popen(
            launch["command"],
            env=launch["environment"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock_fd],
            preexec_fn=lambda: end_with_parent(stop_signal),
        )

    with (folder / "holders.lock").open("a") as holders, (folder / "log").open("ab") as log:
        server, restart_at = start(), None
        try:
            while not _nobody_holds(holders):
                time.sleep(0.05)
                if os.fstat(log.fileno()).st_size > _LOG_BYTES:
                    log.truncate(0)
                if server.poll() is None:
                    continue
                if restart_at is None:
                    restart_at = time.monotonic() + 0.25
                    _record_exit(folder, server.returncode)
                elif time.monotonic() > restart_at:
                    server, restart_at = start(), None
        finally:
            server.send_signal(stop_signal)
            try:
                server.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()
            os.close(lock_fd)


def _nobody_holds(holders: IO[str]) -> bool:
    """On success this keeps the lock, so newcomers wait until the old server is gone."""
    try:
        fcntl.flock(holders, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _record_exit(folder: Path, status: int) -> None:
    """Lets waiting commands see that the server gave up, as opposed to being killed."""
    if status > 0:
        os.utime(folder / "gave-up")


def end_with_parent(stop_signal: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(stop_signal))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
