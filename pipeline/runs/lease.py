"""The owner's lease on a run: taking it, renewing it, and giving it up with the last event.

Invariant: a run has one owner for each term, and a new term starts only once the last owner has
declared the end or is lost.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from replayflow.pipeline.errors import InputError, StoreError, SupersededError
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.inserting import begin_term
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.runs.status import ErrorFile, settled_standing
from replayflow.pipeline.runs.workers import LEASE_MS, ProcessId, has_lost_its_collectors
from replayflow.pipeline.store.scripts import Script

_TAKE_OVER = Script(__file__, "take_over")
_RENEW = Script(__file__, "renew")

# The first lease has to last until a new process has started and renews it.
_FIRST_LEASE_MS = 3 * LEASE_MS
# A cluster takes 15 s or more to replace a primary. The owner's beat reads every shard and so waits
# for that, while readers of the run's own keys may not, and would take the owner for lost.
_CLUSTER_LEASE_MS = 6 * LEASE_MS
_BEAT_SECONDS = 0.5
# The learner publishes more often than this. The owner fills the gaps that it leaves.
_EVENT_GAP_SECONDS = 0.7
# These beats last longer than the longest pause before a joined collector's restart.
_BEATS_WITHOUT_COLLECTORS = 30


def take_over(run: Run) -> Run:
    """Begins a new term that this process owns, and returns the run in it. Refuses a live run."""
    event, term, _ = settled_standing(run)
    if term and not event.ended:
        raise still_live(run)
    begin_term(run.store, run.name, term + 1)
    process = ProcessId.own().model_dump_json()
    try:
        term = replace(run, term=term).call(
            _TAKE_OVER, [run.keys.workers], process, _FIRST_LEASE_MS
        )
    except SupersededError:
        raise still_live(run) from None
    return replace(run, term=term)


def hold(run: Run) -> None:
    """Keeps the lease of a run that waits for its owner to be started."""
    seconds = run.state().seconds
    run.call(_RENEW, [], ProcessId.own().model_dump_json(), _FIRST_LEASE_MS, seconds)


def still_live(run: Run) -> InputError:
    """The refusal of something that can only be done to a run that has ended."""
    return InputError(
        f"The run {run.name!r} is still running. Follow it with `replayflow watch {run.name}`, "
        f"or end it with `replayflow stop {run.name}`."
    )


class Heartbeat:
    """Renews a lease from a thread for the length of a block.

    At each beat, `on_beat` gets the seconds that the run has lived. If an error of Redis ends the
    block, it is written to a file in `home`, since Redis itself cannot store it.
    """

    def __init__(
        self,
        run: Run,
        home: Path | None = None,
        on_beat: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.run, self._on_beat = run, on_beat
        self._error_file = ErrorFile.reserve(run, home) if home else None
        self._born = time.monotonic() - run.state().seconds
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self._lost: Exception | None = None

    def __enter__(self) -> Self:
        self.beat()
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stop_beating()
        if isinstance(error, StoreError) and self._error_file is not None:
            self._error_file.write(explain(error))

    def beat(self) -> None:
        """Renews the lease once, in this process's name."""
        seconds = time.monotonic() - self._born
        lease_ms = _CLUSTER_LEASE_MS if self.run.store.is_cluster else LEASE_MS
        self.run.call(_RENEW, [], ProcessId.own().model_dump_json(), lease_ms, seconds)
        self._on_beat(seconds)

    def check(self) -> None:
        """Raises if Redis is gone for good, or the run has another owner."""
        if self._lost is not None:
            raise self._lost

    def _keep_beating(self) -> None:
        while not self._leaving.wait(_BEAT_SECONDS):
            try:
                self.beat()
            except Exception as error:
                self._lost = error
                self.run.store.stop_waiting()  # Spares other threads the same wait for Redis.
                return

    def _stop_beating(self) -> None:
        self._leaving.set()
        self._thread.join()


class Lease(Heartbeat):
    """The heartbeat of a single run, which also keeps its clock and publishes its last event.

    However the block is left, the run gets that event, as long as Redis accepts it.
    """

    def __init__(self, run: Run, home: Path | None = None) -> None:
        run.store.wait_seconds = run.config.recovery.redis_wait_seconds
        super().__init__(run, home, self._keep_time)
        self._table, self._ending = Table.open(run.store, run.name), threading.Lock()
        self._idle_beats = 0
        self.last_event: Event | None = None
        self.after_end = ExitStack()
        """Holds what is to be closed once the last event is published."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self.after_end:
            with suppress(StoreError, SupersededError):
                if isinstance(error, Exception) and self.last_event is None:
                    self.run.fail(explain(error))
            try:
                self.declare_end()
            except (StoreError, SupersededError) as refusal:
                super().__exit__(kind, refusal, trace)
                if error is None:
                    raise

    def declare_end(self) -> Event:
        """Publishes the run's last event, which gives up the lease. Later calls only return it."""
        with self._ending:
            if self.last_event is None:
                self._stop_beating()
                self.check()
                self.beat()
                event = reports.last_event(self.run, self._table)
                reports.publish(self.run, event)
                self.last_event = event
            return self.last_event

    def _keep_time(self, seconds: float) -> None:
        """Enforces `max_time`, keeps events coming, and stops a run that has no collector left."""
        limit = self.run.config.max_time
        if limit is not None and seconds >= limit:
            self.run.end("time")
        event = reports.current_event(self.run, self._table)
        reports.publish(self.run, event, _EVENT_GAP_SECONDS)
        # Collectors also leave a run that has met a limit, and that one finishes by itself.
        is_idle = event.progress < 1 and has_lost_its_collectors(self.run)
        self._idle_beats = self._idle_beats + 1 if is_idle else 0
        if self._idle_beats > _BEATS_WITHOUT_COLLECTORS and not self.run.signals().over:
            self.run.stop()
