"""The collector, which steps the simulator and sends the replay one block of rows at a time."""

import math
import time
from collections.abc import Callable

import numpy as np

from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.exploration import exploration, is_warming_up
from replayflow.pipeline.roles.collect.rollout import Behaviour, Rollout
from replayflow.pipeline.roles.pace import Pace, awaits_evaluations
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.runs.checkpoints import newest_weights, published_weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId


class Collector:
    """The role that gathers experience in a simulator, with the learner's newest weights.

    It holds to the run's pace: it waits while the learner is too far behind.
    """

    def __init__(
        self,
        run: Run,
        number: int,
        table: Table,
        model: Model,
        stepper: Stepper,
        adder: Adder,
        rng: np.random.Generator,
        block_seconds: float = math.inf,
        before_block: Callable[[], None] = lambda: None,
    ) -> None:
        """A slow simulator's block is sent after `block_seconds`, however few rows it has."""
        self._before_block = before_block
        self._run, self._table, self._model = run, table, model
        self._stepper, self._rng = stepper, rng
        self._worker, self._block_seconds = WorkerId("collector", number), block_seconds
        self._config = config = run.config
        self._pace = Pace.of_run(run.record)
        spaces = run.record.spaces
        metrics = CustomMetrics(config.metrics.custom, spaces)
        holding = config.collect.search_steps, config.collect.held_share
        self._rollout = Rollout(model, spaces, stepper.num_envs, adder, metrics, rng, *holding)
        self._version: str | None = None
        self._refresh_at = 0.0
        if (weights := newest_weights(run)) is not None:
            model.load_weights(weights.data)

    def step(self) -> Activity:
        """Collects and sends one block, unless the run is over or the collector has to wait."""
        signals, counters = self._run.signals(), self._table.counters()
        if signals.over or counters.env_steps >= (self._config.steps or math.inf):
            self._rollout.cut_off()
            self._send_block()
            return Activity.DONE
        if awaits_evaluations(self._run.record) and counters.env_steps >= signals.due:
            return Activity.AWAITS_EVALUATOR
        collected = self._pace.collected(counters)
        if self._pace.collectors_wait(collected, signals.learner_steps):
            return Activity.AWAITS_LEARNER
        if signals.weights_version != self._version and time.monotonic() >= self._refresh_at:
            self._refresh_weights()
        self._before_block()
        self._collect_block(self._behaviour(counters.env_steps, collected))
        self._send_block()
        return Activity.WORKED

    def start_over(self) -> None:
        """Begins new episodes, after an evaluation has used the simulator."""
        self._rollout.cut_off()
        self._stepper.reset(int(self._rng.integers(2**30)))

    def _collect_block(self, behaviour: Behaviour) -> None:
        stepper, rollout = self._stepper, self._rollout
        deadline = time.monotonic() + self._block_seconds
        for _ in range(math.ceil(self._config.collect.block_rows / stepper.num_envs)):
            action = rollout.choose(stepper.obs, behaviour)
            rollout.observe(stepper.step(action))
            if time.monotonic() > deadline:
                break

    def _send_block(self) -> None:
        self._rollout.take().send(self._run, self._worker, self._table, self._model)

    def _behaviour(self, run_steps: int, collected: int) -> Behaviour:
        config, stepper = self._config, self._stepper
        discrete = stepper.spaces.actions.discrete
        levels = exploration(config, discrete, self._worker.number, stepper.num_envs, run_steps)
        return Behaviour(levels, is_warming_up(config, collected), run_steps)

    def _refresh_weights(self) -> None:
        if (weights := published_weights(self._run)) is not None:
            self._model.load_weights(weights.data)
            self._version = weights.version
            self._refresh_at = time.monotonic() + self._config.collect.refresh_seconds
