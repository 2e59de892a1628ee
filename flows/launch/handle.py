"""A handle on the process that owns a run or group.

It is started before the run is checked and stored, so that its imports, the fork server's and the
start of Prefect's server overlap with that. So this module imports nothing large.
"""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from replayflow.pipeline.processes.starters import python_module
from replayflow.pipeline.processes.threads import accelerate_limit
from replayflow.pipeline.services.home import Folder, home_folder
from replayflow.pipeline.services.prefect_server import remove_unless_held

WITH_PREFECT, WITH_ROLES = "--with-prefect", "--with-roles"
READY = b"ready\n"

_EXIT_SECONDS = 60


class OwnerSpec(NamedTuple):
    """What an owner's process is told. It travels by pipe, since the URL may hold a password."""

    url: str | None
    name: str
    term: int
    detached: bool


class OwnerProcess:
    """Unless it is detached, it stops the run when this process ends, however that happens."""

    def __init__(self, home: Path, local: bool, group: bool, threads: int = 1) -> None:
        """The owner of a local run is its learner too, which computes on `threads`."""
        # A group holds Prefect's server too, so that it stays up between the group's runs.
        flags = [] if local else [WITH_PREFECT] if group else [WITH_PREFECT, WITH_ROLES]
        self._process = subprocess.Popen(
            [*python_module("replayflow.flows.owner"), str(home), *flags],
            env=os.environ | accelerate_limit(threads),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._lifeline, self._output = self._process.stdin, self._process.stdout
        self.has_run = False

    def hand(self, spec: OwnerSpec) -> None:
        self.has_run = True
        with suppress(BrokenPipeError):
            self._lifeline.write(json.dumps(spec).encode() + b"\n")

    def failure_to_start(self) -> str | None:
        """Waits until it holds the lease and the embedded servers itself, or has died."""
        with self._output:
            said = self._output.read()
        if said.endswith(READY):
            return None
        return f"The run's owner could not start.\n{said.decode(errors='replace')[-3000:]}"

    def is_alive(self) -> bool:
        if self._process.poll() is not None:
            self._lifeline.close()
        return self._process.returncode is None

    def wait(self) -> None:
        if not self.has_run:
            # The signal goes first: after the end of its input, it would break into its tidying up.
            self._process.terminate()
            self._lifeline.close()
            self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.kill()
        self._process.wait()
        self.is_alive()

    def kill(self) -> None:
        if self.is_alive():
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)


@contextmanager
def warm_owner(home: Folder | None, local: bool, group: bool) -> Iterator[OwnerProcess | None]:
    """An owner for the block to hand a run to. One that gets none leaves nothing behind."""
    if local:  # It may need no process, and has nothing to warm up.
        yield None
        return
    folder = home_folder(home)
    new_folders = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    owner = OwnerProcess(folder, local, group)
    try:
        yield owner
    finally:
        if not owner.has_run:
            owner.wait()
            with suppress(OSError):
                _remove_unused(new_folders)


def _remove_unused(new_folders: list[Path]) -> None:
    """The first is a home. Another command may have come to use it meanwhile."""
    for home in new_folders[:1]:
        if {each.name for each in home.iterdir()} <= {".gitignore", "prefect"}:
            remove_unless_held(home / "prefect")
            if not (home / "prefect").exists():
                (home / ".gitignore").unlink()
    for folder in new_folders:
        folder.rmdir()
