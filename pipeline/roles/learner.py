"""The learner: samples, learns, writes priorities back, and publishes weights and progress."""

import math
import time

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Schedule
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.gauges import UpdateGauges
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.replay.batch_sampler import BatchSampler
from replayflow.pipeline.replay.priorities import annealed_beta
from replayflow.pipeline.replay.table import Counters, Table
from replayflow.pipeline.roles.calibration import Calibration
from replayflow.pipeline.roles.pace import (
    Pace,
    awaits_evaluations,
)
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.checkpoints import Checkpoint, Weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import Ending, RunState
from replayflow.pipeline.runs.workers import live_workers

_EVENT_SECONDS = 0.25


class Learner:
    """Learns from the replay at the run's pace, one `step` at a time.

    It begins from the run's checkpoint, if there is one. It also writes the checkpoints, the
    snapshots and the progress events, and ends the run at a limit on steps or updates.
    """

    def __init__(
        self,
        run: Run,
        table: Table,
        model: Model,
        prefetch: bool = False,
        step_seconds: float = math.inf,
    ) -> None:
        """`run` is the handle that `claim_learner` gave. `step_seconds` cuts a long step short."""
        self._step_seconds = step_seconds
        self._run, self._table, self._model, self._config = run, table, model, run.config
        self._source, self._pace = run.record.source, Pace.of_run(run.record)
        self.steps = 0
        """The updates that the run has made."""
        if (checkpoint := checkpoints.load_checkpoint(run)) is not None:
            model.load_weights(checkpoint.weights.data)
            model.load_training(checkpoint.training)
            self.steps = checkpoint.weights.learner_steps
        replay = run.config.replay
        # If no other rows exist or will come, demonstrations fill the whole batch.
        self._has_only_demos = not self._source.collects and not table.counters().size
        share = 1 if self._has_only_demos else replay.demo_share
        self._batches = BatchSampler(
            table, share, run.config.learn.batch_size, replay.look_ahead, prefetch, run.fence
        )
        self._calibration = Calibration(run.record, self._batches.tables, model)
        self._update_seconds = step_seconds
        self._gauges = UpdateGauges()
        self._snapshot_clock = max(checkpoints.snapshot_versions(run), default=0)
        self._checkpointed = self._announced = time.monotonic()
        self._publish_weights()
        self._announce()

    def beta(self) -> float:
        """The exponent of the importance weights for the next update."""
        replay = self._config.replay
        return annealed_beta(replay.beta, replay.anneal_step, self.steps)

    def step(self) -> Activity:
        """Does the updates that the pace allows, up to the next publication of the weights."""
        signals, counters = self._run.signals(), self._table.counters()
        if self._clock(counters) < (self._source.limit(self._config) or math.inf):
            self._snapshot(self._clock(counters))
        limit = math.inf if self._config.learner_steps is None else self._config.learner_steps
        if self.steps >= limit:
            return self._finish("learner_steps")
        if signals.over:
            return self._finish(None)
        if (
            signals.weights_version != self._weights_version()
            or signals.learner_steps != self.steps
        ):
            self._publish_weights()  # A restart of Redis has lost them.
        every = self._config.learn.publish_every
        collected = self._pace.collected(counters)
        earned = math.inf if self._has_only_demos else self._pace.updates_earned(collected)
        goal = min(earned, limit, self.steps + every)
        if counters.env_steps >= (self._config.steps or math.inf) and self._has_learned_from_all():
            return self._finish("steps")
        is_held = not self._source.collects and awaits_evaluations(self._run.record)
        if is_held:
            goal = min(goal, signals.due)
        if self.steps >= goal:
            self._write_what_is_due()
            return Activity.AWAITS_EVALUATOR if is_held else Activity.AWAITS_ROWS
        deadline = time.monotonic() + self._step_seconds
        self._calibration.catch_up(self.steps, deadline)
        while self.steps < goal and time.monotonic() < deadline:
            clock = self._clock(counters)
            self._update(int(goal) - self.steps, clock, self._imitation(counters.env_steps))
        self._publish_weights()
        self._write_what_is_due()
        return Activity.WORKED

    def close(self) -> None:
        """Writes the last priorities back."""
        self._batches.close()

    def _clock(self, counters: Counters) -> int:
        return self._source.clock(counters.env_steps, self.steps)

    def _snapshot(self, clock: int) -> None:
        """Saves a snapshot, if `clock` has passed another multiple of `learn.snapshot_every`."""
        every = self._config.learn.snapshot_every
        if every and clock // every > self._snapshot_clock // every:
            checkpoints.save_snapshot(self._run, clock, self._weights())
            self._snapshot_clock = clock

    def _imitation(self, env_steps: int) -> NDArray[np.float32] | None:
        """The weight of the imitation loss for each row of a batch, or None if no row has one."""
        config, weight = self._config, self._config.agent.imitation
        if isinstance(weight, Schedule):
            weight = weight.at(env_steps if self._source.collects else 0)
        size = config.learn.batch_size
        rows = size if config.agent.offline else self._batches.demo_rows
        return (np.arange(size) < rows) * np.float32(weight) if rows and weight else None

    def _update(self, most: int, clock: int, imitation: NDArray[np.float32] | None) -> None:
        """Learns from the next batches: at most `most`, and no more than fit into a step."""
        if self._step_seconds < math.inf:
            most = min(most, math.ceil(self._step_seconds / self._update_seconds))
        replay = self._config.replay
        data, keys, weights = self._batches.take(
            most, self.beta() if replay.priority_is_weight else 0
        )
        started = time.perf_counter()
        with spending("agent"):
            priorities, metrics = self._model.learn(data, weights, clock, imitation)
        self._update_seconds = (time.perf_counter() - started) / len(keys)
        if replay.priority:
            self._batches.update_priorities(keys, priorities)
        self._gauges.see(metrics, priorities, keys, data["reward"])
        self.steps += len(keys)

    def _has_learned_from_all(self) -> bool:
        """Whether the collectors have sent their last rows, and those have had their updates."""
        if any(worker.role == "collector" for worker in live_workers(self._run)):
            return False
        earned = self._pace.updates_earned(self._pace.collected(self._table.counters()))
        return self.steps >= earned or earned == math.inf

    def _finish(self, ending: Ending | None) -> Activity:
        """Writes the last checkpoint and event, and records the limit that was met, if any."""
        self.close()
        self._snapshot(self._clock(self._table.counters()))
        self._checkpoint()
        self._announce()
        if ending is not None:
            self._run.end(ending)
        self._run.update(RunState(learner_done=True))
        return Activity.DONE

    def _write_what_is_due(self) -> None:
        """Writes a checkpoint or an event, if one is due."""
        now = time.monotonic()
        if now - self._checkpointed >= self._config.learn.checkpoint_seconds:
            self._checkpoint()
        if now - self._announced >= _EVENT_SECONDS:
            self._announce()

    def _weights_version(self) -> str:
        return Weights(self._run.fence, self.steps, b"").version

    def _weights(self) -> Weights:
        return Weights(self._run.fence, self.steps, self._model.dump_weights())

    def _publish_weights(self) -> None:
        checkpoints.publish_weights(self._run, self._weights())
        self._run.update(RunState(learner_steps=self.steps))

    def _checkpoint(self) -> None:
        checkpoints.save_checkpoint(
            self._run, Checkpoint(self._weights(), self._model.dump_training())
        )
        self._checkpointed = time.monotonic()

    def _announce(self) -> None:
        """Publishes a progress event, with what was measured since the last."""
        stats = {"backend": self._model.backend, "beta": self.beta()}
        self._run.update(RunState(learning=stats | self._gauges.reading(self._run.store.now())))
        reports.publish(self._run, reports.current_event(self._run, self._table))
        self._announced = time.monotonic()
