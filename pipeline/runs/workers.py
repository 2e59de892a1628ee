"""A run's workers: which are wanted, which are alive, their restart counts and their logs."""

import os
import socket
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

import psutil
from pydantic import BaseModel

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.passwords import redact
from replayflow.pipeline.store.scripts import Script

_BEAT = Script(__file__, "beat")
_CLAIM_LEARNER = Script(__file__, "claim_learner")

LEASE_MS = 10_000
LOG_LINES = 2000
_LOG_CHARACTERS = 2000

RoleName = Literal["collector", "learner", "evaluator"]


class WorkerId(NamedTuple):
    """A place in a run that one process at a time fills."""

    role: RoleName
    number: int = 0

    def __str__(self) -> str:
        return f"collector-{self.number}" if self.role == "collector" else self.role


class WorkerStatus(BaseModel):
    """A live worker, as `replayflow status` shows it."""

    run: str
    name: str
    role: RoleName
    pid: int
    host: str
    restarts: int
    waiting_for: str | None


class LogLine(NamedTuple):
    """One line of a run's log, with its Unix time and the worker that printed it."""

    time: float
    source: str
    line: str


class ProcessId(BaseModel):
    """The process behind a lease, so that its own machine can see at once that it died."""

    pid: int
    host: str
    machine: str
    """A name for the namespace in which `pid` is valid. Two containers can share a host name."""

    @classmethod
    def own(cls) -> Self:
        """Describes the calling process."""
        return cls(pid=os.getpid(), host=socket.gethostname(), machine=_machine())

    def is_known_dead(self) -> bool:
        """Whether the process is one of this machine's, and has ended."""
        if self.machine != _machine():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class _Entry(ProcessId):
    role: RoleName
    waiting_for: str | None = None


def planned(record: Record) -> list[WorkerId]:
    """Returns the workers that a run's owner keeps, in the order that a local run steps them."""
    collectors = [
        WorkerId("collector", number) for number in range(record.config.collect.collectors)
    ]
    evaluators = [WorkerId("evaluator")] if record.has_simulator or record.judge else []
    return [*collectors, WorkerId("learner"), *evaluators]


def retire(run: Run, name: str) -> None:
    """Lets a worker go for the rest of this term. The run stops if it cannot do without it."""
    run.mark("retired", name, run.term)
    if name == "learner" or (name.startswith("collector") and has_lost_its_collectors(run)):
        run.stop()


def has_lost_its_collectors(run: Run) -> bool:
    """Whether each planned collector is retired, and none that has joined is at work."""
    own = [str(each) for each in planned(run.record) if each.role == "collector"]
    if not (own and all(is_retired(run, name) for name in own)):
        return False
    return all(is_retired(run, each.name) for each in live_workers(run) if each.role == "collector")


def is_retired(run: Run, name: str) -> bool:
    """Whether the worker of this name was let go in this term."""
    return run.marks("retired", name) == [b"%d" % run.term]


def beat(run: Run, worker: WorkerId, waiting_for: str | None = None) -> None:
    """Sends a heartbeat, by which the worker counts as alive for another `LEASE_MS`."""
    run.call(_BEAT, [run.keys.workers], str(worker), _describe(worker, waiting_for), LEASE_MS)


def leave(run: Run, worker: WorkerId, pid: int) -> None:
    """Frees the worker's place, unless a process other than this machine's `pid` has it."""
    value = run.store.call("HGET", run.keys.workers, str(worker))
    entry = value and _Entry.model_validate_json(value.partition(b" ")[2])
    if entry and (entry.pid, entry.machine) == (pid, _machine()):
        run.write("HDEL", run.keys.workers, str(worker))


def claim_learner(run: Run, wait_seconds: float = 0) -> Run:
    """Returns the handle of the run's one learner. Earlier learners can then write no more.

    It waits up to `wait_seconds` for another learner's lease to run out.
    """
    deadline, entry = time.monotonic() + wait_seconds, _describe(WorkerId("learner"))
    while not (fence := run.call(_CLAIM_LEARNER, [run.keys.workers], entry, LEASE_MS)):
        if time.monotonic() >= deadline:
            raise InputError(f"The run {run.name!r} already has a live learner.")
        time.sleep(0.25)
    return replace(run, fence=fence)


def new_collector(run: Run) -> WorkerId:
    """Returns a place for a collector that joins, after those that the settings ask for."""
    return WorkerId("collector", run.config.collect.collectors + run.count("joined"))


def live_workers(run: Run) -> list[WorkerStatus]:
    """Returns the workers whose heartbeats are recent, and whose processes are not known dead."""
    now_ms, restarts = run.store.now() * 1000, run.store.fields(run.keys.restarts)
    workers = []
    for name, value in run.store.fields(run.keys.workers).items():
        until_ms, _, description = value.partition(b" ")
        entry = _Entry.model_validate_json(description)
        if int(until_ms) > now_ms and not entry.is_known_dead():
            workers.append(
                WorkerStatus(
                    run=run.name,
                    name=name,
                    restarts=int(restarts.get(name, 0)),
                    **entry.model_dump(exclude={"machine"}),
                )
            )
    return sorted(workers, key=lambda worker: (worker.role, len(worker.name), worker.name))


def count_restart(run: Run, worker: WorkerId) -> None:
    """Adds one to the worker's count of restarts."""
    # HINCRBY would count twice if its reply were lost. Only the worker's one supervisor writes.
    so_far = int(run.store.call("HGET", run.keys.restarts, str(worker)) or 0)
    run.write("HSET", run.keys.restarts, str(worker), so_far + 1)


def log(run: Run, source: object, lines: Iterable[str]) -> None:
    """Adds `lines` to the run's log, less their secrets. About the last `LOG_LINES` are kept."""
    for line in lines:
        text = redact(line)[:_LOG_CHARACTERS].encode(errors="replace")
        entry = ("source", str(source), "line", text)
        run.write("XADD", run.keys.logs, "MAXLEN", "~", LOG_LINES, "*", *entry)


def read_logs(run: Run) -> list[LogLine]:
    """Returns a run's lines, or those of all a group's runs, oldest first."""
    lines = []
    for one in (run, *run.members()):
        prefix = "" if one is run else f"{one.name} "
        if (state := one.state()).error is not None:
            failed = state.event_ms / 1000
            lines += [LogLine(failed, f"{prefix}error", line) for line in state.error.splitlines()]
        for entry_id, fields in run.store.call("XRANGE", one.keys.logs, "-", "+"):
            moment, source = int(entry_id.split(b"-")[0]) / 1000, fields[b"source"].decode()
            lines.append(LogLine(moment, prefix + source, fields[b"line"].decode()))
    return sorted(lines, key=lambda line: line.time)


def _describe(worker: WorkerId, waiting_for: str | None = None) -> str:
    process = ProcessId.own().model_dump()
    return _Entry(role=worker.role, waiting_for=waiting_for, **process).model_dump_json()


@cache
def _machine() -> str:
    """Returns a name for this boot of this machine, and on Linux for its namespace of pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return f"{socket.gethostname()}/{psutil.boot_time():.0f}"
