"""The command's handle on an owner's process, whose own code is in `flows/owner/`.

That process is started before the run is checked and stored, so that the checks overlap with its
imports, the fork server's, and the start of Prefect's server. This module must therefore import
nothing large.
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
    """A process that waits to be handed a run, a group or a sweep, and then owns it.

    Unless it is detached, it stops the run when this process ends, however that happens.
    """

    def __init__(self, home: Path, local: bool, starts_roles: bool, threads: int = 1) -> None:
        """`threads` is for the owner of a local run, which is that run's learner too."""
        # A group's owner starts no roles. It holds Prefect's server, to keep it up between runs.
        flags = [] if local else [WITH_PREFECT, WITH_ROLES] if starts_roles else [WITH_PREFECT]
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
        """Tells the process which run it owns."""
        self.has_run = True
        with suppress(BrokenPipeError):
            self._lifeline.write(json.dumps(spec).encode() + b"\n")

    def failure_to_start(self) -> str | None:
        """Waits until it holds the lease and the embedded servers itself, and returns None.

        If it dies before that, returns an error with the end of its output.
        """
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
        """Waits for it to exit, and kills it if it lingers. One without a run is ended at once."""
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
def warm_owner(
    home: Folder | None, local: bool, starts_roles: bool
) -> Iterator[OwnerProcess | None]:
    """Starts an owner's process in advance, for the block to hand a run to.

    If it gets none, it is ended, and the folders that were made for it are removed.
    """
    if local:  # A local run may need no process, and has no server to start early.
        yield None
        return
    folder = home_folder(home)
    new_folders = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    owner = OwnerProcess(folder, local, starts_roles)
    try:
        yield owner
    finally:
        if not owner.has_run:
            owner.wait()
            with suppress(OSError):
                _remove_unused(new_folders)


def _remove_unused(new_folders: list[Path]) -> None:
    """Removes a new home, which comes first, and its new parents, unless a command now uses it."""
    for home in new_folders[:1]:
        if {each.name for each in home.iterdir()} <= {".gitignore", "prefect"}:
            remove_unless_held(home / "prefect")
            if not (home / "prefect").exists():
                (home / ".gitignore").unlink()
    for folder in new_folders:
        folder.rmdir()
