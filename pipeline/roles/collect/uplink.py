"""An actor's thread, which alone talks to Redis: blocks go up, and weights come down."""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.model.recurrent_state import State, recall
from replayflow.pipeline.replay.schema import row_bytes
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.blocks import Block
from replayflow.pipeline.roles.collect.exploration import is_warming_up
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs import checkpoints, workers
from replayflow.pipeline.runs.gate import Offers, read_offers
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.spaces.spaces import Observations

_log = logging.getLogger("replayflow")

BUFFER_BYTES = 256 << 20
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 10


class Uplink:
    """Buffers an actor's blocks, and exchanges them for weights on a thread.

    It is also the actor's policy: `recall` and `act` use the weights that the thread has loaded
    last. Neither they nor `offer` ever wait for Redis, so a full buffer loses its oldest block.
    A write that Redis refuses fails the run, as a collector's does, and the blocks then wait for
    the run's resume.
    """

    def __init__(
        self, run: Run, new_model: Callable[[], Model], has_masks: Callable[[], bool]
    ) -> None:
        """`has_masks` says whether the user has given an action mask, which the run is told."""
        self._acting, self._spare, self._has_masks = new_model(), new_model(), has_masks
        self._swapping, self._buffering = threading.Lock(), threading.Lock()
        self._blocks: deque[Block] = deque()
        self._in_flight: Block | None = None
        self._buffered_rows = self._dropped_rows = 0
        self._version: str | None = None
        self._offers = Offers()
        self._refresh_at = 0.0
        self._closing = threading.Event()
        self._error: Exception | None = None
        self._refusal: str | None = None
        """Why Redis has refused a write, until the run has been failed for it."""
        self._has_told_of_drops = self._has_met_limit = self._is_out_of_time = False
        self.failure: str | None = None
        """Why the run has failed, or that it was deleted."""
        self.over = self.warming_up = False
        self.run_steps = 0
        """The steps of the whole run, as of the last exchange."""
        self._join(run)
        layout = self._table.layout
        self._most_rows = min(BUFFER_BYTES // row_bytes(layout.fields), layout.capacity)
        self.chunk_rows = layout.chunk_rows
        self._fetch_weights(checkpoints.newest_weights)
        self._exchange()
        # The retries within one call store nothing twice, but a second call could. So none ends.
        run.store.wait_seconds = math.inf
        self._revive_redis, run.store.on_wait = run.store.on_wait, self._while_redis_is_away
        self._thread = threading.Thread(target=self._work, name="replayflow-uplink", daemon=True)
        self._thread.start()

    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State | None]:
        """Returns the input of `act`, and the recurrent state once it has seen `obs`."""
        with self._swapping:
            return recall(self._acting, obs, state)

    def act(self, obs: Observations, exploration: NDArray[np.float32]) -> Any:
        """Returns the actions of those weights."""
        with self._swapping:
            return self._acting.act(obs, exploration)

    @property
    def offers(self) -> Offers | None:
        """The weights to choose from for a new episode, or None if the run holds no trials."""
        return self._offers if self.run.record.judge == "live" else None

    def act_with(self, weights: checkpoints.Weights) -> None:
        """Has `act` use some of the `offers`, until this is called again."""
        with self._swapping:
            self._acting.load_weights(weights.data)

    def offer(self, block: Block) -> None:
        """Queues `block` for the thread, and drops the oldest blocks if the buffer overflows."""
        with self._buffering:
            self._blocks.append(block)
            self._buffered_rows += len(block)
            while self._buffered_rows > self._most_rows:
                lost = len(self._blocks.popleft())
                self._buffered_rows -= lost
                self._dropped_rows += lost

    def check(self) -> None:
        """Raises the error that has ended the thread, if there is one."""
        if self._error is not None:
            raise self._error

    def close(self) -> str | None:
        """Sends what waits, for a few seconds at most. Returns a warning if rows are lost.

        Rows that came after the run had met its limit were never wanted, and do not count.
        """
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)
        self._is_out_of_time = True
        self.run.store.stop_waiting()
        self._thread.join()
        lost = self._buffered_rows + self._dropped_rows
        if self._in_flight is not None:
            lost += len(self._in_flight) + self._in_flight.dropped_rows
        if not lost or (self._has_met_limit and self.failure is None):
            return None
        cause = "The run was stopped." if self.over else "Redis did not take them in time."
        return f"{lost:,} rows are lost. {self.failure or cause}"

    def _work(self) -> None:
        try:
            is_last = False
            while not is_last:
                is_last = self._closing.wait(_POLL_SECONDS)
                try:
                    self._exchange_in_any_term()
                except StoreError as refusal:
                    if not self._is_out_of_time:
                        self._refusal = str(refusal)
                        self._note_failure(self._refusal)
                self._tell_of_drops()
            with suppress(StoreError, SupersededError):
                self._report_refusal()
                workers.leave(self.run, self.worker, os.getpid())
        except Exception as error:
            self._error = error

    def _report_refusal(self) -> None:
        """Fails the run if Redis has refused a write.

        Redis accepts the failure even at its memory limit, but not while its disk is full.
        """
        if self._refusal is not None:
            self.run.fail(self._refusal)
            self._refusal = None

    def _note_failure(self, failure: str) -> None:
        if self.failure is None:
            _log.warning("The run %r takes no more rows. %s", self.run.name, failure)
        self.failure, self.over = failure, True

    def _while_redis_is_away(self) -> None:
        self._tell_of_drops()
        self._revive_redis()

    def _tell_of_drops(self) -> None:
        if self._dropped_rows and not self._has_told_of_drops:
            _log.warning(
                "The actor of %r cannot send its rows, and its buffer is full, so it drops its "
                "oldest rows.",
                self.run.name,
            )
        self._has_told_of_drops = self._dropped_rows > 0

    def _exchange_in_any_term(self) -> None:
        """Exchanges with the run, and joins it anew if a resume has begun another term."""
        try:
            self._exchange()
        except SupersededError:
            current = find(self.run.store, self.run.name)
            if current is None or current.id != self.run.id:
                self._note_failure("The run was deleted.")
                return
            with suppress(SupersededError):  # The takeover may not be complete yet.
                self._join(current)
                self._exchange()

    def _join(self, run: Run) -> None:
        worker, table = workers.new_collector(run), Table.open(run.store, run.name, term=run.term)
        self.run, self.worker, self._table = run, worker, table
        self._pace, self._masks_noted = Pace.of_run(run.record), False
        self._refusal = self.failure = None

    def _exchange(self) -> None:
        """Sends every block that waits. Before each, it reads the run's state and new weights."""
        run, config = self.run, self.run.config
        self._report_refusal()
        while True:
            signals, counters = run.signals(), self._table.counters()
            self.run_steps = counters.env_steps
            # An actor may drive a machine, so it acts at random only if nobody else can warm up.
            is_needed = not (
                config.collect.collectors or signals.learner_steps or run.record.is_gated
            )
            self.warming_up = is_needed and is_warming_up(config, self._pace.collected(counters))
            has_all_steps = counters.env_steps >= (config.steps or math.inf)
            self._has_met_limit = has_all_steps or signals.ending is not None
            if signals.halted and (error := run.state().error):
                self._note_failure(error)
            self.over = signals.halted or self._has_met_limit
            if self.over:
                workers.leave(run, self.worker, os.getpid())  # The learner waits for it to leave.
                return
            workers.beat(run, self.worker)
            if self._has_masks() and not self._masks_noted:
                run.update(RunState(masked=True))
                self._masks_noted = True
            is_stale = run.record.is_gated or signals.weights_version != self._version
            if is_stale and time.monotonic() >= self._refresh_at:
                self._fetch_weights(checkpoints.published_weights)
                self._refresh_at = time.monotonic() + max(
                    config.collect.refresh_seconds, _POLL_SECONDS
                )
            if (block := self._next_block()) is None:
                return
            self._send(block)
            self._in_flight = None

    def _send(self, block: Block) -> None:
        """Sends a chunk at a time, which Redis takes whole or not at all.

        `block` keeps what is yet to be stored, so it can be sent again after a refusal.
        """
        count = self.chunk_rows
        while block.rows is not None and len(block) > count:
            first = {name: values[:count] for name, values in block.rows.items()}
            Block(first, 0, [], {}).send(self.run, self.worker, self._table, self._spare)
            block.rows = {name: values[count:] for name, values in block.rows.items()}
        block.send(self.run, self.worker, self._table, self._spare)

    def _next_block(self) -> Block | None:
        with self._buffering:
            if self._in_flight is None and self._blocks:
                self._in_flight = block = self._blocks.popleft()
                self._buffered_rows -= len(block)
                block.dropped_rows, self._dropped_rows = self._dropped_rows, 0
            return self._in_flight

    def _fetch_weights(self, read_newest: Callable[[Run], checkpoints.Weights | None]) -> None:
        """Takes the newest weights, or behind a gate those that have passed or are on trial."""
        if not self.run.record.is_gated:
            self._load(read_newest(self.run))
            return
        self._offers = read_offers(self.run, self._offers)
        if self.offers is None:
            if (passed := self._offers.passed) and passed.version != self._version:
                self._load(passed)
        elif newest := read_newest(self.run):
            self._spare.load_weights(newest.data)  # These only give priorities.

    def _load(self, weights: checkpoints.Weights | None) -> None:
        """Loads `weights` into both models, without making the actor wait.

        The actor acts with one model. The thread loads the other, and computes priorities with it.
        """
        if weights is not None:
            self._spare.load_weights(weights.data)
            with self._swapping:
                self._acting, self._spare = self._spare, self._acting
            self._spare.load_weights(weights.data)
            self._version = weights.version
