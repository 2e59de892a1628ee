"""The learner: samples, learns, writes priorities back, and publishes weights and progress."""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.config import Schedule
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.gauges import UpdateGauges
from replayflow.pipeline.progress.stopwatch import count_background_work, spending
from replayflow.pipeline.replay.batch_sampler import BatchSampler
from replayflow.pipeline.replay.priorities import annealed_beta
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Counters, Table
from replayflow.pipeline.roles.calibration import Calibration
from replayflow.pipeline.roles.pace import Pace, awaits_evaluations
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.roles.tether import Tether
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.checkpoints import Checkpoint, Weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import Ending, RunState
from replayflow.pipeline.runs.workers import live_workers

_EVENT_SECONDS = 0.25


class _Updates(NamedTuple):
    """A stack of updates that has been started."""

    learning: Learning
    keys: NDArray[np.int64]
    rewards: NDArray[np.float32]
    started: float


class Learner:
    """Learns from the replay at the run's pace, one `step` at a time.

    It begins from the run's checkpoint, if there is one. It also writes the checkpoints, the
    snapshots and the progress events, and ends the run at a limit on steps or updates.

    A model that learns in the background is still at work when a step ends. The learner's own calls
    to Redis, and in a local run the other roles' steps, then overlap with its arithmetic. The order
    of events does not depend on how long either takes.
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
        """The updates that the run has made, with those that are under way."""
        if (checkpoint := checkpoints.load_checkpoint(run)) is not None:
            model.load_weights(checkpoint.weights.data)
            model.load_training(checkpoint.training)
            self.steps = checkpoint.weights.learner_steps
        self._under_way: _Updates | None = None
        self._newest = Weights(run.fence, self.steps, model.dump_weights())
        replay = run.config.replay
        # If no other rows exist or will come, demonstrations fill the whole batch.
        self._has_only_demos = not self._source.collects and not table.counters().size
        share = 1 if self._has_only_demos else replay.demo_share
        # Offline, the order of the rows says nothing about which of them matter.
        recency = replay.recency if replay.priority and self._source.collects else 0
        size = run.config.learn.batch_size
        self._batches = BatchSampler(
            table, share, size, replay.look_ahead, prefetch, run.fence, recency
        )
        self._calibration = Calibration(run.record, self._batches.tables, model)
        self._tether = Tether(run, model) if run.config.agent.offline else None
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
        if self._under_way is not None:
            self._batches.available()  # This draws while those updates go on.
        self._finish_updates()
        if self._clock(counters) < (self._source.limit(self._config) or math.inf):
            self._snapshot(self._clock(counters))
        limit = math.inf if self._config.learner_steps is None else self._config.learner_steps
        if self.steps >= limit:
            return self._finish("learner_steps")
        if signals.over:
            return self._finish(None)
        if time.monotonic() - self._checkpointed >= self._config.learn.checkpoint_seconds:
            self._checkpoint()
        every = self._config.learn.publish_every
        collected = self._pace.collected(counters)
        earned = math.inf if self._has_only_demos else self._pace.updates_earned(collected)
        goal = min(earned, limit, self.steps + every)
        if counters.env_steps >= (self._config.steps or math.inf) and self._has_learned_from_all():
            return self._finish("steps")
        is_held = not self._source.collects and awaits_evaluations(self._run.record)
        if is_held:
            goal = min(goal, signals.due)
        if has_work := self.steps < goal:
            self._learn_up_to(int(goal), counters)
        weights = self._weights()
        # They also differ once a restart of Redis has lost what was published.
        if (signals.weights_version, signals.learner_steps) != (
            weights.version,
            weights.learner_steps,
        ):
            self._publish_weights()
        if time.monotonic() - self._announced >= _EVENT_SECONDS:
            self._announce()
        if has_work:
            return Activity.WORKED
        return Activity.AWAITS_EVALUATOR if is_held else Activity.AWAITS_ROWS

    def close(self) -> None:
        """Writes the last priorities back."""
        self._finish_updates()
        self._batches.close()

    def _clock(self, counters: Counters) -> int:
        return self._source.clock(counters.env_steps, self.steps)

    def _snapshot(self, clock: int) -> None:
        """Saves a snapshot, if `clock` has passed another multiple of `learn.snapshot_every`."""
        every = self._config.learn.snapshot_every
        if every and clock // every > self._snapshot_clock // every:
            checkpoints.save_snapshot(self._run, clock, self._weights())
            self._snapshot_clock = clock

    def _imitation(self, stack: Rows, env_steps: int) -> NDArray[np.float32] | None:
        """The weight of the imitation loss for each row of a batch, or None if no row has one."""
        config, weight = self._config, self._config.agent.imitation
        if isinstance(weight, Schedule):
            weight = weight.at(env_steps if self._source.collects else 0, config.steps)
        if self._tether is not None and weight:
            weight = self._tether.weight(stack, self.steps, weight)
        size = config.learn.batch_size
        rows = size if config.agent.offline else self._batches.demo_rows
        return (np.arange(size) < rows) * np.float32(weight) if rows and weight else None

    def _learn_up_to(self, goal: int, counters: Counters) -> None:
        """Starts updates until there are `goal` of them, or the step's time is up.

        It stops short rather than split a second stack, since whole ones are much cheaper.
        """
        deadline = time.monotonic() + self._step_seconds
        self._calibration.catch_up(self.steps, deadline)
        while self.steps < goal and time.monotonic() < deadline:
            self._start_updates(goal - self.steps, counters)
            if not self._model.learns_in_background:
                self._finish_updates()
            if self.steps < goal < self.steps + self._batches.available():
                break

    def _start_updates(self, most: int, counters: Counters) -> None:
        """Begins on the next batches: at most `most`, and no more than fit into a step."""
        if self._step_seconds < math.inf:
            most = min(most, math.ceil(self._step_seconds / self._update_seconds))
        beta = self.beta() if self._config.replay.priority_is_weight else 0
        data, keys, weights = self._batches.take(most, beta)
        self._finish_updates()
        if self._model.learns_in_background:
            self._weights()  # This is the last chance to copy them.
        started = time.perf_counter()
        with spending("agent"):
            imitation = self._imitation(data, counters.env_steps)
            learning = self._model.start_learning(data, weights, self._clock(counters), imitation)
        count_background_work(self._model.busy_until)
        self._under_way = _Updates(learning, keys, data["reward"], started)
        self.steps += len(keys)

    def _finish_updates(self) -> None:
        """Waits for the updates that are under way, if any are, and queues their priorities."""
        if self._under_way is None:
            return
        (learning, keys, rewards, started), self._under_way = self._under_way, None
        with spending("agent"):
            priorities, metrics = learning()
        self._update_seconds = (time.perf_counter() - started) / len(keys)
        if self._config.replay.priority:
            self._batches.update_priorities(keys, priorities)
        self._gauges.see(metrics, priorities, keys, rewards)

    def _has_learned_from_all(self) -> bool:
        """Whether the collectors have sent their last rows, and those have had their updates."""
        if any(worker.role == "collector" for worker in live_workers(self._run)):
            return False
        earned = self._pace.updates_earned(self._pace.collected(self._table.counters()))
        return self.steps >= earned or earned == math.inf

    def _finish(self, ending: Ending | None) -> Activity:
        """Writes the last checkpoint and event, and records the limit that was met, if any."""
        self.close()
        self._publish_weights()
        self._snapshot(self._clock(self._table.counters()))
        self._checkpoint()
        self._announce()
        if ending is not None:
            self._run.end(ending)
        self._run.update(RunState(learner_done=True))
        return Activity.DONE

    def _weights(self) -> Weights:
        """The weights after the last update that has finished."""
        if self._under_way is None and self._newest.learner_steps != self.steps:
            self._newest = Weights(self._run.fence, self.steps, self._model.dump_weights())
        return self._newest

    def _publish_weights(self) -> None:
        checkpoints.publish_weights(self._run, weights := self._weights())
        self._run.update(RunState(learner_steps=weights.learner_steps))

    def _checkpoint(self) -> None:
        # A calibration may have changed the weights since they were copied for publishing.
        weights = Weights(self._run.fence, self.steps, self._model.dump_weights())
        checkpoints.save_checkpoint(self._run, Checkpoint(weights, self._model.dump_training()))
        self._checkpointed = time.monotonic()

    def _announce(self) -> None:
        """Publishes a progress event, with what was measured since the last."""
        stats = {"backend": self._model.backend, "beta": self.beta()}
        self._run.update(RunState(learning=stats | self._gauges.reading(self._run.store.now())))
        reports.publish(self._run, reports.current_event(self._run, self._table))
        self._announced = time.monotonic()
