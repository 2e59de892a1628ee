"""Which roles are alive, the learner's lease, restart counts and logs."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pipeline.errors import InputError
from pipeline.runs.holder import Holder
from pipeline.runs.run import Run
from pipeline.store.passwords import redact
from pipeline.store.scripts import Script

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
    run: str
    name: str
    role: RoleName
    pid: int
    host: str
    restarts: int
    waiting_for: str | None


class LogLine(NamedTuple):
    time: float
    source: str
    line: str


class _Entry(Holder):
    role: RoleName
    waiting_for: str | None = None


def beat(run: Run, post: WorkerId, waiting_for: str | None = None) -> None:
    run.call(_BEAT, [run.keys.workers], str(post), _describe(post, waiting_for), LEASE_MS)


def leave(run: Run, post: WorkerId, pid: int) -> None:
    """Frees the post, unless a process other than this machine's `pid` has it."""
    value = run.store.call("HGET", run.keys.workers, str(post))
    entry = value and _Entry.model_validate_json(value.partition(b" ")[2])
    if entry and (entry.pid, entry.machine) == (pid, Holder.this_process().machine):
        run.write("HDEL", run.keys.workers, str(post))


def claim_learner(run: Run, wait_seconds: float = 0) -> Run:
    """The same run, as its one learner. Earlier learners can write to it no more."""
    deadline, entry = time.monotonic() + wait_seconds, _describe(WorkerId("learner"))
    while not (fence := run.call(_CLAIM_LEARNER, [run.keys.workers], entry, LEASE_MS)):
        if time.monotonic() >= deadline:
            raise InputError(f"The run {run.name!r} already has a live learner.")
        time.sleep(0.25)
    return replace(run, fence=fence)


def new_collector(run: Run) -> WorkerId:
    """A post for a collector that joins, after those that the run's settings ask for."""
    return WorkerId("collector", run.config.collect.collectors + run.count("joined"))


def live_workers(run: Run) -> list[WorkerStatus]:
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


def count_restart(run: Run, post: WorkerId) -> None:
    # Not HINCRBY, which would count twice if its reply were lost. A post has one supervisor.
    so_far = int(run.store.call("HGET", run.keys.restarts, str(post)) or 0)
    run.write("HSET", run.keys.restarts, str(post), so_far + 1)


def log(run: Run, source: object, lines: Iterable[str]) -> None:
    """Keeps about the last `LOG_LINES` lines of a run."""
    for line in lines:
        text = redact(line)[:_LOG_CHARACTERS].encode(errors="replace")
        run.write(
            "XADD",
            run.keys.logs,
            "MAXLEN",
            "~",
            LOG_LINES,
            "*",
            "source",
            str(source),
            "line",
            text,
        )


def read_logs(run: Run) -> list[LogLine]:
    """A run's lines, or those of all a group's runs, oldest first."""
    lines = []
    for one in (run, *run.members()):
        prefix = "" if one is run else f"{one.name} "
        if (error := one.get("error")[0]) is not None:
            failed = float(one.get("event_ms")[0] or 0) / 1000
            lines += [LogLine(failed, f"{prefix}error", line) for line in error.splitlines()]
        for entry_id, fields in run.store.call("XRANGE", one.keys.logs, "-", "+"):
            moment, source = int(entry_id.split(b"-")[0]) / 1000, fields[b"source"].decode()
            lines.append(LogLine(moment, prefix + source, fields[b"line"].decode()))
    return sorted(lines, key=lambda line: line.time)


def _describe(post: WorkerId, waiting_for: str | None = None) -> str:
    holder = Holder.this_process().model_dump()
    return _Entry(role=post.role, waiting_for=waiting_for, **holder).model_dump_json()
