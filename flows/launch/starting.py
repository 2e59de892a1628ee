"""Hands a run that this process has taken over to its owner, which is a thread or a process."""

import threading
import weakref
from contextlib import suppress

from replayflow.flows.launch.handle import OwnerProcess, OwnerSpec
from replayflow.flows.server import variables
from replayflow.pipeline.batches.kinds import kind_of
from replayflow.pipeline.batches.members import OwnerHandle
from replayflow.pipeline.batches.owning import Driver, OwnerThread
from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.model.backends import library_threads
from replayflow.pipeline.processes.local import take_turns
from replayflow.pipeline.processes.threads import accelerate_limit
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import ErrorFile
from replayflow.pipeline.services.workspace import Workspace

_THREADS: weakref.WeakSet[OwnerThread] = weakref.WeakSet()


class DirectDriver(Driver):
    """Drives without Prefect: anything local, and any group, since a group has no flow."""

    def train(self, lease: Lease) -> None:
        # The limit reaches only the libraries that are yet to be loaded.
        threads = library_threads(lease.run.config, lease.run.record.spaces)
        with variables(accelerate_limit(threads)):
            take_turns(lease, self.workspace.home)

    def start(self, batch: Run, member: Run) -> OwnerHandle:
        if _fits_on_a_thread(batch.record.local, batch.record.parallel):
            return OwnerThread(member, self)
        return _start_process(self.workspace, member)


def needs_process(local: bool, parallel: int, detached: bool) -> bool:
    """Whether a new job's owner has to be a process, which must then import the user's code.

    Otherwise it is a thread, so the environment may exist in this process alone, as in a notebook.
    """
    is_busy = any(thread.is_alive() for thread in _THREADS)
    return detached or is_busy or not _fits_on_a_thread(local, parallel)


def start_owner(
    workspace: Workspace, run: Run, detached: bool, warm: OwnerProcess | None
) -> OwnerThread | OwnerProcess:
    """Gives a job its owner. `warm` is a process that was started for it in advance."""
    if needs_process(run.record.local, run.record.parallel, detached):
        return _start_process(workspace, run, detached, warm)
    _THREADS.add(thread := OwnerThread(run, DirectDriver(workspace)))
    return thread


def _fits_on_a_thread(local: bool, parallel: int) -> bool:
    """Local runs share torch's random generator, so a process takes only one of them at a time."""
    return local and parallel == 1


def _start_process(
    workspace: Workspace, run: Run, detached: bool = False, warm: OwnerProcess | None = None
) -> OwnerProcess:
    """Hands `run` to a process. If that dies as it starts, the run fails with its output."""
    starts_roles = kind_of(run.record).starts_roles
    threads = library_threads(run.config, run.record.spaces)
    process = warm or OwnerProcess(workspace.home, run.record.local, starts_roles, threads)
    process.hand(OwnerSpec(workspace.own_url, run.name, run.term, detached))

    def see_started() -> None:
        if error := process.failure_to_start():
            with suppress(StoreError, SupersededError):
                ErrorFile.reserve(run, workspace.home).write(error)

    starting = threading.Thread(target=see_started, daemon=True)
    starting.start()
    if detached:  # It has to hold the embedded servers itself before this process lets go.
        starting.join()
    return process
