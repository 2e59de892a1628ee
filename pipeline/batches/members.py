"""The runs of a batch as its conductor sees them: waiting for their turn, training, or ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.prepare.resume import announce_start, has_work_left
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.catalog import request_stop
from replayflow.pipeline.runs.joint import joint_figures
from replayflow.pipeline.runs.lease import hold, take_over
from replayflow.pipeline.runs.reports import concluded, last_event, publish
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import OWNER_LOST, Poller, latest_event

_HOLD_SECONDS = 1


class OwnerHandle(Protocol):
    """The thread or process that owns one member."""

    def is_alive(self) -> bool:
        """Whether it still runs. Once it does not, its handle holds no pipe or child process."""

    def kill(self) -> None:
        """Ends an owner that is frozen, and with it its roles."""


@dataclass(eq=False)
class _Member:
    """One run of the batch, with its latest event."""

    run: Run
    event: Event

    def __post_init__(self) -> None:
        self._poller, self._held = Poller(self.run), 0.0

    def refresh(self) -> None:
        """Reads its latest event. A run that was deleted counts as stopped."""
        try:
            self.event = self._poller.read() or self.event
        except SupersededError:
            self.event = concluded(self.event, "stopped")

    def keep_waiting(self, halted: bool) -> None:
        """Acts as the run's owner until its turn comes: keeps its lease, or ends it if halted."""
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
    """Trains a batch's runs `parallel` at a time. One failure leaves the rest running."""

    def __init__(self, batch: Run, start: Callable[[Run], OwnerHandle]) -> None:
        batch.store.wait_seconds = batch.config.recovery.redis_wait_seconds
        self._batch, self._start = batch, start
        self._all: dict[str, _Member] = {}
        self._waiting: list[_Member] = []
        self._ended: list[_Member] = []
        self._owners: dict[_Member, OwnerHandle] = {}

    def watch(self, run: Run) -> None:
        """Adds a run that is not to be started, since it has ended or has another owner."""
        self._all[run.name] = _Member(run, latest_event(run))

    def enqueue(self, run: Run) -> None:
        """Adds a run that this process owns, to be started in its turn."""
        self.watch(run)
        self._waiting.append(self._all[run.name])

    def take_over(self, run: Run) -> None:
        """Enqueues a stored run, or only watches it if it is done or someone has resumed it."""
        taken = None
        with suppress(InputError):  # It is live, under an owner of its own.
            taken = announce_start(take_over(run)) if has_work_left(run) else None
        if taken is None:
            self.watch(run)
        else:
            self.enqueue(taken)

    def event_of(self, name: str) -> Event | None:
        """The latest event of the member `name`, or None if it has not been added."""
        return self._all[name].event if name in self._all else None

    @property
    def unended(self) -> int:
        """How many members are training or waiting."""
        return len(self._all) - len(self._ended)

    def refresh(self, halted: bool) -> None:
        """Reads the members' latest events, and asks each to stop if the batch is `halted`."""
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
        """Starts waiting members, in order, while fewer than `parallel` are training."""
        while self._waiting and self.unended - len(self._waiting) < self._batch.record.parallel:
            member = self._waiting.pop(0)
            self._owners[member] = self._start(member.run)

    def wait_for_owners(self) -> None:
        """Waits for the members' owners, which tidy up for a moment after their last events."""
        while any(owner.is_alive() for owner in self._owners.values()):
            time.sleep(0.05)

    def joint_event(self) -> Event:
        """An event of the batch, with the sums of its members' counts and their mean scores."""
        batch, members = self._batch, self._all.values()
        events = [member.event for member in members]
        return Event(
            run=batch.name,
            state="running" if any(event.state != "starting" for event in events) else "starting",
            progress=fmean([event.progress for event in events] or [1]),
            seconds=round(batch.state().seconds, 3),
            steps_total=sum(member.run.config.steps or 0 for member in members) or None,
            target_return=batch.config.target_return,
            runs_done=len(self._ended),
            runs_total=len(members),
            results=[member.event.result for member in self._ended if member.event.result],
            **joint_figures(batch.record, events),
        )
