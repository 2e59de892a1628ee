"""A group's one aggregator: it starts the runs in turn, and publishes their joint progress."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Protocol

from pipeline.errors import SupersededError
from pipeline.progress.events import SCORES, Event, Result, State
from pipeline.replay.table import Table
from pipeline.runs.catalog import request_stop
from pipeline.runs.lease import Heartbeat, hold
from pipeline.runs.reports import concluded, last_event, publish
from pipeline.runs.run import Run
from pipeline.runs.status import OWNER_LOST, Poller, latest_event

_POLL_SECONDS = 0.25
_HOLD_SECONDS = 1
_SUMMED = ("env_steps", "learner_steps", "episodes", "replay_size", "dropped_rows")


class Owner(Protocol):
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


def conduct(
    group: Run, home: Path, enlist: Callable[[Run], Run | None], start: Callable[[Run], Owner]
) -> None:
    """Runs the members `parallel` at a time. One failure leaves the rest running.

    `enlist` takes a member over, or gives None if that one is not to be started.
    """
    group.store.wait_seconds = group.config.recovery.redis_wait_seconds
    members: list[_Member] = []
    waiting: list[_Member] = []
    ended: list[_Member] = []
    owners: dict[_Member, Owner] = {}
    with Heartbeat(group, home) as heartbeat:
        for run in group.members():
            taken = enlist(run)
            members.append(_Member(taken or run, latest_event(run)))
            waiting += members[-1:] if taken else []
        while True:
            heartbeat.check()
            owners = {member: owner for member, owner in owners.items() if owner.is_alive()}
            halted = group.signals().halted
            for member in [member for member in members if member not in ended]:
                if member in waiting:
                    member.keep_waiting(halted)
                else:
                    if halted:
                        request_stop(member.run)
                    member.refresh()
                    if member in owners and (member.event.error or "").startswith(OWNER_LOST):
                        owners[member].kill()  # It is frozen, and its roles would go on.
                ended += [member] if member.event.ended else []
            waiting = [member for member in waiting if member not in ended]
            if len(ended) == len(members):
                break
            while waiting and len(members) - len(ended) - len(waiting) < group.record.parallel:
                member = waiting.pop(0)
                owners[member] = start(member.run)
            publish(group, _joint(group, members, ended))
            time.sleep(_POLL_SECONDS)
        publish(group, _last(_joint(group, members, ended)))
    while any(owner.is_alive() for owner in owners.values()):
        time.sleep(0.05)


def _joint(group: Run, members: list[_Member], ended: list[_Member]) -> Event:
    events = [member.event for member in members]
    results: list[Result] = [member.event.result for member in ended if member.event.result]
    totals = [member.run.config.steps for member in members]
    means = {}
    for name in SCORES:
        values = [value for event in events if (value := getattr(event, name)) is not None]
        means[name] = fmean(values) if values else None
    return Event(
        run=group.name,
        state="running" if any(event.state != "starting" for event in events) else "starting",
        progress=fmean([event.progress for event in events] or [1]),
        seconds=round(float(group.get("seconds")[0] or 0), 3),
        steps_total=sum(filter(None, totals)) or None,
        target_return=group.config.target_return,
        runs_done=len(ended),
        runs_total=len(members),
        results=results,
        **{name: sum(getattr(event, name) for event in events) for name in _SUMMED},
        **means,
    )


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
