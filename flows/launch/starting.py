"""Takes a stored run or group to its end: who owns it, and what that owner does."""

import contextvars
import gc
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from replayflow.flows.launch.handle import OwnerProcess, OwnerSpec
from replayflow.flows.server import variables
from replayflow.pipeline.agents.fused.cache import announce_compilation
from replayflow.pipeline.batches.members import conduct
from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.job import Job
from replayflow.pipeline.model.backends import is_fused
from replayflow.pipeline.prepare.resume import enlist
from replayflow.pipeline.processes.local import drive
from replayflow.pipeline.processes.starters import Starter
from replayflow.pipeline.processes.threads import accelerate_limit
from replayflow.pipeline.runs.lease import Heartbeat, Lease
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.runs.status import ErrorFile
from replayflow.pipeline.services.prefect_server import EmbeddedPrefect
from replayflow.pipeline.services.workspace import Workspace

_BOOKKEEPING_SECONDS = 10
_SECONDS_FOR_EACH_SUBFLOW = 0.2


@dataclass(frozen=True)
class Ownership:
    """What the process that owns a run hands to the flow that trains it."""

    workspace: Workspace
    lease: Lease
    starter: Starter
    flow_begun: threading.Event = field(default_factory=threading.Event)

    @property
    def bookkeeping_seconds(self) -> float:
        """How long Prefect gets to record the end. It tries for minutes if its server is away."""
        subflows = self.lease.run.config.collect.collectors
        return _BOOKKEEPING_SECONDS + subflows * _SECONDS_FOR_EACH_SUBFLOW


class OwnerThread(threading.Thread):
    """Owns a local run, whose environment may exist in this process alone."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        super().__init__(name="replayflow-owner", daemon=True)
        self._work = workspace, run
        self.start()

    def run(self) -> None:
        with suppress(Exception):  # The lease has kept the error for those who follow the run.
            own_without_prefect(*self._work)

    def kill(self) -> None:
        """A thread cannot be frozen apart from the process that would kill it."""


_THREADS: weakref.WeakSet[OwnerThread] = weakref.WeakSet()


def needs_process(record: Record, detached: bool) -> bool:
    """Local runs share torch's generator, so this process takes only one of them at a time."""
    is_busy = any(thread.is_alive() for thread in _THREADS)
    return not record.local or detached or record.parallel > 1 or is_busy


def start_job(workspace: Workspace, run: Run, detached: bool, warm: OwnerProcess | None) -> Job:
    """Hands on a run or group that this process has taken over."""
    if is_fused(run.config, run.record.spaces):
        announce_compilation()
    if not needs_process(run.record, detached):
        _THREADS.add(thread := OwnerThread(workspace, run))
        return Job(workspace, run, thread.join)
    return Job(workspace, run, start_process(workspace, run, detached, warm).wait)


def own_without_prefect(workspace: Workspace, run: Run) -> None:
    """Takes a group, or a local run or sweep, to its end."""

    def start(member: Run) -> OwnerProcess | OwnerThread:
        if run.record.local and run.record.parallel == 1:
            return OwnerThread(workspace, member)
        return start_process(workspace, member)

    if run.record.sweep:
        from replayflow.pipeline.batches.search import conduct_sweep  # Optuna is an extra.

        conduct_sweep(workspace, run, start)
    elif run.record.members:
        conduct(run, workspace.home, enlist, start)
    else:
        with variables(accelerate_limit(run.config.learn.threads)):  # For what is yet to be loaded.
            drive(run, workspace.home)


def train_in_flow(owner: Ownership, server: EmbeddedPrefect | None) -> None:
    from replayflow.flows.server.client import flush_records
    from replayflow.flows.training import training_flow

    lease, run = owner.lease, owner.lease.run

    def train() -> None:
        if server is None or server.wait(give_up=lambda: lease.last_event is not None):
            training_flow(run.config, run.name, owner=owner, return_state=True)
            flush_records()

    _settle_in()
    run_flow(owner, train)


def sweep_in_flow(
    workspace: Workspace, sweep: Run, starter: Starter, server: EmbeddedPrefect | None
) -> None:
    try:
        with Heartbeat(sweep):
            from replayflow.flows.sweep import sweep_flow

            _settle_in()
            if server is not None:
                server.wait()
        sweep_flow(workspace, sweep, starter)
    except Exception as error:
        ErrorFile.reserve(sweep, workspace.home).write(explain(error))


def _settle_in() -> None:
    """Once an owner's imports are done."""
    from replayflow.flows.server.client import adopt_environment

    adopt_environment()
    gc.freeze()
    gc.enable()


def run_flow(owner: Ownership, call: Callable[[], object]) -> None:
    """The flow runs on a thread, so that a Prefect which stalls cannot keep its owner."""
    lease, run = owner.lease, owner.lease.run

    def train() -> None:
        try:
            call()
        except BaseException as error:
            print(explain(error), file=sys.stderr)
            if lease.last_event is None:
                with suppress(StoreError, SupersededError):
                    run.fail(f"Prefect could not run the flow: {explain(error)}")

    flow = in_background(train)
    while flow.is_alive() and lease.last_event is None:
        lease.check()
        if not owner.flow_begun.is_set() and run.signals().halted:
            lease.declare_end()
        flow.join(0.2)
    flow.join(owner.bookkeeping_seconds)


def in_background(work: Callable[[], object]) -> threading.Thread:
    """On a thread with this one's context, so that the flows it calls are subflows."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread


def start_process(
    workspace: Workspace, run: Run, detached: bool = False, warm: OwnerProcess | None = None
) -> OwnerProcess:
    record, threads = run.record, run.config.learn.threads
    process = warm or OwnerProcess(workspace.home, record.local, record.has_owners, threads)
    process.hand(OwnerSpec(workspace.own_url, run.name, run.term, detached))

    def see_started() -> None:
        if error := process.failure_to_start():
            with suppress(StoreError, SupersededError):
                ErrorFile.reserve(run, workspace.home).write(error)

    starting = in_background(see_started)
    if detached:  # It has to hold the embedded servers itself before this process lets go.
        starting.join()
    return process
