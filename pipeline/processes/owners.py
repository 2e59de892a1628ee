"""Hands a run or group to the process, or the thread, that will own it to its end."""

import os
import signal
import subprocess
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from pipeline.errors import InputError, StoreError
from pipeline.prepare.resume import announce_start, has_work_left
from pipeline.processes.children import WITH_ROLES, python_module
from pipeline.runs.group import conduct
from pipeline.runs.lease import Lease, explain, take_over
from pipeline.runs.record import Record
from pipeline.runs.run import Run
from pipeline.services.workspace import Workspace

# Named, not imported: only that process loads Prefect.
_OWNER_MODULE = "flows.owner"
_EXIT_SECONDS = 60
READY = b"ready\n"


class Commission(BaseModel):
    """What an owner's process is told. It travels by pipe, since the URL may hold a password."""

    url: str | None
    home: Path
    name: str
    term: int
    detached: bool


class OwnerProcess:
    """Unless it is detached, it stops the run when this process ends, however that happens."""

    def __init__(self, workspace: Workspace, run: Run, detached: bool = False) -> None:
        log_file = workspace.folder("runs", run.name) / "owner.log"
        flags = [] if run.record.local or run.record.members else [WITH_ROLES]
        with log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [*python_module(_OWNER_MODULE), *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._lifeline, self._words = self._process.stdin, self._process.stdout
        commission = Commission(
            url=workspace.own_url,
            home=workspace.home,
            name=run.name,
            term=run.term,
            detached=detached,
        )
        self._lifeline.write(commission.model_dump_json().encode() + b"\n")
        self._lifeline.flush()
        self._last_words: str | None = None
        # A detached owner has to hold the embedded servers itself before this process lets go.
        if detached and (first := self._words.readline()) != READY:
            raise StoreError(f"The run could not start: {first.decode()}{self.wait()}")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> str | None:
        """Waits for the process to end. Returns the error that it could not store, if any."""
        if not self._words.closed:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            self.kill()
            self._process.wait()
            with self._words, suppress(BrokenPipeError), self._lifeline:
                self._last_words = self._words.read().removeprefix(READY).decode(errors="replace")
        return self._last_words or None

    def kill(self) -> None:
        if self.is_alive():
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)


class OwnerThread:
    """Owns a local run, whose environment may exist in this process alone."""

    def __init__(self, own: Callable[[], None]) -> None:
        self._own = own
        self._last_words: str | None = None
        self._thread = threading.Thread(target=self._work, name="replayflow-owner", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def wait(self) -> str | None:
        self._thread.join()
        return self._last_words

    def kill(self) -> None:
        """A thread cannot be frozen apart from the process that would kill it."""

    def _work(self) -> None:
        try:
            self._own()
        except BaseException as error:
            self._last_words = explain(error)


_THREADS: weakref.WeakSet[OwnerThread] = weakref.WeakSet()


def needs_process(record: Record, detached: bool) -> bool:
    """Local runs share torch's generator, so this process takes only one of them at a time."""
    return (
        not record.local
        or detached
        or record.parallel > 1
        or any(map(OwnerThread.is_alive, _THREADS))
    )


def start_owner(
    workspace: Workspace, run: Run, detached: bool = False
) -> OwnerProcess | OwnerThread:
    if needs_process(run.record, detached):
        return OwnerProcess(workspace, run, detached)
    _THREADS.add(owner := OwnerThread(lambda: own_without_prefect(workspace, run)))
    return owner


def own_without_prefect(workspace: Workspace, run: Run) -> None:
    """Takes a group or a local run to its end."""
    if run.record.members:
        run.store.wait_seconds = run.config.recovery.redis_wait_seconds
        conduct(run, _enlist, lambda member: _start_member(workspace, run, member))
        return
    with Lease(run) as lease:
        from pipeline.processes.local import drive  # The lease is renewed while torch loads.

        drive(lease)


def _enlist(member: Run) -> Run | None:
    with suppress(InputError):  # Someone has resumed it alone.
        return announce_start(take_over(member)) if has_work_left(member) else None
    return None


def _start_member(workspace: Workspace, group: Run, member: Run) -> OwnerProcess | OwnerThread:
    if group.record.local and group.record.parallel == 1:
        return OwnerThread(lambda: own_without_prefect(workspace, member))
    return OwnerProcess(workspace, member)
