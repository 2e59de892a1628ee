"""Keeps the latest event of every run current, on one thread that serves all open pages."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Self

from redis.exceptions import RedisClusterException, RedisError

from replayflow.pipeline.errors import InputError, StoreError, SupersededError
from replayflow.pipeline.progress.channel import Subscription
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.run import Run, names
from replayflow.pipeline.runs.status import Poller, latest_event
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import RunKeys

REDIS_ERRORS = (StoreError, RedisError, RedisClusterException)

_LOOK_SECONDS = 1.0
_OVERDUE_SECONDS = 3.0


@dataclass(frozen=True)
class Entry:
    """A run or group, with its latest event."""

    run: Run
    event: Event
    stamp: list[bytes | None]
    """The run's id, term, `seq` and request to stop when it was read, to notice a change by."""
    poller: Poller

    @property
    def is_stopping(self) -> bool:
        """Whether it has been asked to stop, and has yet to."""
        return self.stamp[-1] is not None and not self.event.ended

    def members(self, entries: Mapping[str, "Entry"]) -> list["Entry"]:
        """The entries of a group's or a sweep's runs. A deleted one's name may have been reused."""
        found = filter(None, map(entries.get, self.run.record.members))
        return [one for one in found if one.run.record.group == self.run.name]


class Feed:
    """Follows all the runs in a Redis, for as long as it is entered as a context manager.

    Events arrive on the live runs' channels. Once a second it also looks for what no channel
    announces: a run that is new, resumed or deleted, or whose owner has died.
    """

    def __init__(self, store: Store) -> None:
        self.entries: dict[str, Entry] = {}
        """The runs by name. It is replaced and never changed, so that other threads can read it."""
        self._looked_at = -math.inf
        self._store, self._leaving, self._lock = store, threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="feed", daemon=True)

    def __enter__(self) -> Self:
        self._look()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    @property
    def is_cut_off(self) -> bool:
        """Whether `entries` may be out of date, since Redis has failed to answer, or is slow to."""
        return time.time() - self._looked_at > _OVERDUE_SECONDS

    def catch_up(self) -> None:
        """Looks at once, so that a run which exists by now is among the `entries`."""
        if not self.is_cut_off:
            with suppress(*REDIS_ERRORS):
                self._look()

    def _work(self) -> None:
        while not self._leaving.is_set():
            try:
                self._follow()
            except REDIS_ERRORS:
                self._looked_at = -math.inf
                self._leaving.wait(_LOOK_SECONDS)

    def _follow(self) -> None:
        """Follows the channels of the live runs, and returns once the set of those has changed."""
        with ExitStack() as stack:
            channels = None
            if live := self._live():
                channels = stack.enter_context(closing(Subscription(self._store, *live)))
            while live == self._live() and not self._leaving.is_set():
                deadline = time.monotonic() + _LOOK_SECONDS
                while channels and (left := deadline - time.monotonic()) > 0:
                    if event := channels.receive(left):
                        self._take(event)
                self._leaving.wait(deadline - time.monotonic())
                self._look()

    def _live(self) -> list[str]:
        return [name for name, entry in self.entries.items() if not entry.event.ended]

    def _take(self, event: Event) -> None:
        with self._lock:
            entry = self.entries.get(event.run)
            if entry is not None and event.seq > entry.event.seq:
                self.entries = self.entries | {event.run: replace(entry, event=event)}

    def _look(self) -> None:
        with self._lock:
            self.entries, self._looked_at = self._present_entries(), time.time()

    def _present_entries(self) -> dict[str, Entry]:
        """Lists the runs, and reads each one again unless it has ended and is unchanged."""
        found, entries = names(self._store), {}
        asked = [("HMGET", RunKeys(name).run, "id", "term", "seq", "stop") for name in found]
        for name, stamp in zip(found, self._store.calls(asked) if asked else [], strict=True):
            known = self.entries.get(name)
            if known is not None and known.stamp == stamp and known.event.ended:
                entries[name] = known
                continue
            # A run of a newer format, or one that was just deleted, is left out.
            with suppress(InputError, SupersededError):
                entries[name] = self._read(name, stamp, known)
        return entries

    def _read(self, name: str, stamp: list[bytes | None], known: Entry | None) -> Entry:
        run = Run.open(self._store, name)
        if known is None or known.run.id != run.id:
            return Entry(run, latest_event(run), stamp, Poller(run))
        # After Redis has been away, every lease has run out. The poller gives an owner time to
        # renew its lease before it reports the run as failed.
        return Entry(run, known.poller.read() or known.event, stamp, known.poller)
