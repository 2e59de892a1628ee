"""Kills programs and removes folders that this process would leave behind if it were killed.

No code runs in a process after SIGKILL, so a second one does that work. It reads from a pipe what
it is to clean up, and acts when the pipe closes. It is this file, run as a script, so this imports
nothing but the standard library.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

Ward = int | str
"""The id of a process group, or the path of a folder."""


class _Warden:
    """This process's end of the pipe. The second process lives only while there are wards."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Starts with no wards, as a forked process must, since they are its parent's."""
        self._wards: set[Ward] = set()
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.RLock()

    def toggle(self, ward: Ward) -> None:
        """Adds `ward` to those that are cleaned up, or takes it off if it is among them."""
        with self._lock:
            self._wards ^= {ward}
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                text=True,
            )
            with suppress(BrokenPipeError):  # Someone has killed it. The next one is told all.
                print(json.dumps(list(self._wards)), file=process.stdin, flush=True)
            if not self._wards or process.poll() is not None:
                self._process = None
                with suppress(BrokenPipeError), process:
                    process.kill()


_WARDEN = _Warden()
os.register_at_fork(after_in_child=_WARDEN.forget)


@contextmanager
def guarded(ward: Ward) -> Iterator[None]:
    """Cleans `ward` up when the block ends, or when this process dies inside it."""
    owner = os.getpid()
    _WARDEN.toggle(ward)
    try:
        yield
    finally:
        if os.getpid() == owner:
            _clean_up(ward)
            _WARDEN.toggle(ward)


def _clean_up(ward: Ward) -> None:
    if isinstance(ward, str):
        shutil.rmtree(ward, ignore_errors=True)
    else:
        with suppress(OSError):  # Every process of the group has ended.
            os.killpg(ward, signal.SIGKILL)


if __name__ == "__main__":
    latest = "[]"
    for line in sys.stdin:
        latest = line if line.endswith("\n") else latest
    for left in json.loads(latest):
        _clean_up(left)
