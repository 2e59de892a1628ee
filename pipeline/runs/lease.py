"""Owning a run: holding its lease, keeping its events coming, and declaring its end.

Invariant: a run has one owner for each term, and a new term starts only once the last owner has
declared the end or is lost.
"""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Self

from pipeline.errors import InputError, StoreError, SupersededError
from pipeline.progress.events import Event
from pipeline.replay.table import Table
from pipeline.runs import reports
from pipeline.runs.holder import Holder
from pipeline.runs.run import Run
from pipeline.runs.status import settled_standing
from pipeline.runs.workers import LEASE_MS
from pipeline.store.passwords import redact
from pipeline.store.scripts import Script

_TAKE_OVER = Script(__file__, "take_over")
_RENEW = Script(__file__, "renew")

# The first lease has to last until a new process has started and renews it.
_FIRST_LEASE_MS = 3 * LEASE_MS
_BEAT_SECONDS = 0.5


def take_over(run: Run) -> Run:
    """The same run in a new term, which this process owns."""
    event, term, _ = settled_standing(run)
    if term and not event.ended:
        raise still_live(run)
    holder = Holder.this_process().model_dump_json()
    try:
        term = replace(run, term=term).call(_TAKE_OVER, [run.keys.workers], holder, _FIRST_LEASE_MS)
    except SupersededError:
        raise still_live(run) from None
    return replace(run, term=term)


def hold(run: Run) -> None:
    """Keeps the lease of a run that waits for its owner to be started."""
    holder, seconds = Holder.this_process().model_dump_json(), run.get("seconds")[0] or 0
    run.call(_RENEW, [], holder, _FIRST_LEASE_MS, seconds)


def still_live(run: Run) -> InputError:
    return InputError(
        f"The run {run.name!r} is still running. Follow it with `replayflow watch {run.name}`, "
        f"or end it with `replayflow stop {run.name}`."
    )


class Heartbeat:
    """Renews the lease from a thread, and tells `on_beat` how long the run has lived."""

    def __init__(self, run: Run, on_beat: Callable[[float], None] = lambda seconds: None) -> None:
        self._run, self._on_beat = run, on_beat
        self._born = time.monotonic() - float(run.get("seconds")[0] or 0)
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self.lost: Exception | None = None
        """Why this process can no longer act for the run."""

    def __enter__(self) -> Self:
        self.beat()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def beat(self) -> None:
        seconds = time.monotonic() - self._born
        self._run.call(_RENEW, [], Holder.this_process().model_dump_json(), LEASE_MS, seconds)
        self._on_beat(seconds)

    def _keep_beating(self) -> None:
        while not self._leaving.wait(_BEAT_SECONDS):
            try:
                self.beat()
            except Exception as error:
                self.lost = error
                self._run.store.stop_waiting()  # Nothing else need wait that long again.
                return


# The learner publishes more often than this. The owner fills the gaps that it leaves.
_EVENT_GAP_SECONDS = 0.7


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other needs its traceback."""
    if isinstance(error, InputError | StoreError | SupersededError):
        return redact(str(error))
    return redact("".join(traceback.format_exception(error)).rstrip())


class Lease:
    """However the block is left, the run gets its last event, if Redis can take one."""

    def __init__(self, run: Run) -> None:
        run.store.wait_seconds = run.config.recovery.redis_wait_seconds
        self.run, self._table = run, Table.open(run.store, run.name)
        self._heartbeat = Heartbeat(run, self._on_beat)
        self.last_event: Event | None = None

    def __enter__(self) -> Self:
        self._heartbeat.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None:
            self.declare_end()
            return
        with suppress(StoreError, SupersededError):
            if isinstance(error, Exception) and self.last_event is None:
                self.run.fail(explain(error))
        with suppress(StoreError, SupersededError):
            self.declare_end()

    def check(self) -> None:
        """Raises if Redis is gone for good, or the run has another owner."""
        if self._heartbeat.lost is not None:
            raise self._heartbeat.lost

    def declare_end(self) -> Event:
        if self.last_event is None:
            self._heartbeat.__exit__()
            self.check()
            self._heartbeat.beat()
            event = reports.last_event(self.run, self._table)
            reports.publish(self.run, event)
            self.last_event = event
        return self.last_event

    def _on_beat(self, seconds: float) -> None:
        limit = self.run.config.max_time
        if limit is not None and seconds >= limit:
            self.run.end("time")
        reports.publish(self.run, reports.current_event(self.run, self._table), _EVENT_GAP_SECONDS)
