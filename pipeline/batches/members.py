"""A group's one aggregator: it starts the runs in turn, and publishes their joint progress."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Protocol

from replayflow.pipeline.errors import SupersededError
from replayflow.pipeline.progress.events import SCORES, Event, State
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.catalog import request_stop
from replayflow.pipeline.runs.lease import Heartbeat, hold
from replayflow.pipeline.runs.reports import concluded, last_event, publish
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import OWNER_LOST, Poller, latest_event

POLL_SECONDS = 0.25
_HOLD_SECONDS = 1
_SUMMED = ("env_steps", "learner_steps", "episodes", "replay_size", "dropped_rows")


class OwnerHandle(Protocol):
    def is_alive(self) -> bool:
        """Once it is not, it holds nothing of this process's."""
        ...

    def kill(self) -> None: ...


@dataclass(eq=False)
class _Member:
    run: Run
    event: Event

    def __post_init__(self) -> None:
        self._poller, self._held = Poller(self.run), 0.0

    def refresh(self) -> None:
        try:
            self.event = self._poller.read() or self.event
        except SupersededError:
            self.event = concluded(self.event, "stopped")

    def keep_waiting(self, halted: bool) -> None:
        """Until its turn comes, the aggregator is the run's owner, and speaks for it."""
        if halted or time.monotonic() - self._held >= _HOLD_SECONDS:
            self._held = time.monotonic()
            with suppress(SupersededError):
                if halted or self.run.signals().halted:
                    publish(
                        self.run, last_event(self.run, Table.open(self.run.store, self.run.name))
                    )
                else:
                    hold(self.run)
                    publish(self.run, self.event)
            self.refresh()


class Members:
    """Runs a group's members `parallel` at a time. One failure leaves the rest running."""

    def __init__(self, group: Run, start: Callable[[Run], OwnerHandle]) -> None:
        group.store.wait_seconds = group.config.recovery.redis_wait_seconds
        self._group, self._start = group, start
        self._all: dict[str, _Member] = {}
        self._waiting: list[_Member] = []
        self._ended: list[_Member] = []
        self._owners: dict[_Member, OwnerHandle] = {}

    def add(self, run: Run, is_ours: bool) -> None:
        """One that this process has taken over is started in its turn. Any other is watched."""
        self._all[run.name] = member = _Member(run, latest_event(run))
        self._waiting += [member] if is_ours else []

    def event_of(self, name: str) -> Event | None:
        return self._all[name].event if name in self._all else None

    @property
    def unended(self) -> int:
        return len(self._all) - len(self._ended)

    def refresh(self, halted: bool) -> None:
        self._owners = {member: one for member, one in self._owners.items() if one.is_alive()}
        for member in [member for member in self._all.values() if member not in self._ended]:
            if member in self._waiting:
                member.keep_waiting(halted)
            else:
                if halted:
                    request_stop(member.run)
                member.refresh()
                if member in self._owners and (member.event.error or "").startswith(OWNER_LOST):
                    self._owners[member].kill()  # It is frozen, and its roles would go on.
            self._ended += [member] if member.event.ended else []
        self._waiting = [member for member in self._waiting if member not in self._ended]

    def start_those_due(self) -> None:
        while self._waiting and self.unended - len(self._waiting) < self._group.record.parallel:
            member = self._waiting.pop(0)
            self._owners[member] = self._start(member.run)

    def wait_for_owners(self) -> None:
        while any(owner.is_alive() for owner in self._owners.values()):
            time.sleep(0.05)

    def joint_event(self) -> Event:
        group, members = self._group, self._all.values()
        events = [member.event for member in members]
        means = {}
        for name in SCORES:
            values = [value for event in events if (value := getattr(event, name)) is not None]
            means[name] = fmean(values) if values else None
        return Event(
            run=group.name,
            state="running" if any(event.state != "starting" for event in events) else "starting",
            progress=fmean([event.progress for event in events] or [1]),
            seconds=round(group.state().seconds, 3),
            steps_total=sum(member.run.config.steps or 0 for member in members) or None,
            target_return=group.config.target_return,
            runs_done=len(self._ended),
            runs_total=len(members),
            results=[member.event.result for member in self._ended if member.event.result],
            **{name: sum(getattr(event, name) for event in events) for name in _SUMMED},
            **means,
        )


def conduct(
    group: Run, home: Path, enlist: Callable[[Run], Run | None], start: Callable[[Run], OwnerHandle]
) -> None:
    """`enlist` takes a member over, or gives None if that one is not to be started."""
    members = Members(group, start)
    with Heartbeat(group, home) as heartbeat:
        for run in group.members():
            taken = enlist(run)
            members.add(taken or run, is_ours=taken is not None)
        while True:
            heartbeat.check()
            members.refresh(group.signals().halted)
            if not members.unended:
                break
            members.start_those_due()
            publish(group, members.joint_event())
            time.sleep(POLL_SECONDS)
        publish(group, _last(members.joint_event()))
    members.wait_for_owners()


def _last(event: Event) -> Event:
    results = event.results or []
    failures = [f"{result.run}: {result.error}" for result in results if result.state == "failed"]
    finished = sum(result.state == "finished" for result in results)
    state: State = "finished" if finished == event.runs_total else "stopped"
    if not failures:
        return concluded(event, state)
    return concluded(
        event,
        "failed",
        f"{len(failures)} of {event.runs_total} runs failed.\n" + "\n".join(failures),
    )
