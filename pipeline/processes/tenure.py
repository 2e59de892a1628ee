"""One owner's time with a run, from its first heartbeat to the event that ends it."""

import traceback
from contextlib import suppress
from types import TracebackType
from typing import Self

from pipeline.errors import InputError, StoreError, SupersededError
from pipeline.progress.events import Event
from pipeline.replay.table import Table
from pipeline.runs import reporting
from pipeline.runs.ownership import Heartbeat
from pipeline.runs.run import Run
from pipeline.store.passwords import redact

# The learner publishes more often than this. The owner fills the gaps that it leaves.
_EVENT_GAP_SECONDS = 0.7


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other needs its traceback."""
    if isinstance(error, InputError | StoreError | SupersededError):
        return redact(str(error))
    return redact("".join(traceback.format_exception(error)).rstrip())


class Tenure:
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
            event = reporting.last_event(self.run, self._table)
            reporting.publish(self.run, event)
            self.last_event = event
        return self.last_event

    def _on_beat(self, seconds: float) -> None:
        limit = self.run.config.max_time
        if limit is not None and seconds >= limit:
            self.run.end("time")
        reporting.publish(
            self.run, reporting.current_event(self.run, self._table), _EVENT_GAP_SECONDS
        )
