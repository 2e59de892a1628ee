"""The collector: acts, has its adder build rows, gives them priorities and sends them."""

import math
import time

import numpy as np

from replayflow.pipeline.envs.stepping import Episode, Stepper
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.progress.gauges import StepGauges
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.blocks import Block, is_warming_up
from replayflow.pipeline.roles.collect.exploration import exploration
from replayflow.pipeline.roles.collect.search import Search
from replayflow.pipeline.roles.pace import Pace, awaits_evaluations
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.runs.checkpoints import newest_weights, published_weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId


class Collector:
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
    ) -> None:
        """A slow simulator's block is sent after `block_seconds`, however few rows it has."""
        self._run, self._table, self._model, self._stepper, self._rng = (
            run,
            table,
            model,
            stepper,
            rng,
        )
        self._worker, self._block_seconds = WorkerId("collector", number), block_seconds
        self._config = config = run.config
        self._pace = Pace.of_run(run.record)
        self._adder, self._states = adder, RecurrentStates(stepper.spaces.actions)
        self._metrics = CustomMetrics(config.metrics.custom, run.record.spaces)
        self._gauges = StepGauges(run.record.spaces, stepper.num_envs)
        self._search = Search(stepper.spaces, stepper.num_envs, config.collect.search_steps, rng)
        self._version: str | None = None
        self._refresh_at = 0.0
        if (weights := newest_weights(run)) is not None:
            model.load_weights(weights.data)

    def step(self) -> Activity:
        """Collects and sends one block."""
        signals, counters = self._run.signals(), self._table.counters()
        if signals.over or counters.env_steps >= (self._config.steps or math.inf):
            self._adder.cut_off()
            self._send(0, [])
            return Activity.DONE
        if awaits_evaluations(self._run.record) and counters.env_steps >= signals.due:
            return Activity.AWAITS_EVALUATOR
        collected = self._pace.collected(counters)
        if self._pace.collectors_wait(collected, signals.learner_steps):
            return Activity.AWAITS_LEARNER
        if signals.weights_version != self._version and time.monotonic() >= self._refresh_at:
            self._refresh()
        warming_up = is_warming_up(self._config, collected)
        self._send(*self._collect(counters.env_steps, warming_up))
        return Activity.WORKED

    def start_over(self) -> None:
        """Begins new episodes, after someone else has used the simulator."""
        self._adder.cut_off()
        self._states.forget()
        self._stepper.reset(int(self._rng.integers(2**30)))

    def _refresh(self) -> None:
        if (weights := published_weights(self._run)) is not None:
            self._model.load_weights(weights.data)
            self._version = weights.version
            self._refresh_at = time.monotonic() + self._config.collect.refresh_seconds

    def _collect(self, run_steps: int, warming_up: bool) -> tuple[int, list[Episode]]:
        stepper, settings = self._stepper, self._config.collect
        discrete = stepper.spaces.actions.discrete
        explore = exploration(settings, discrete, self._worker.number, stepper.num_envs, run_steps)
        env_steps, episodes, deadline = 0, list[Episode](), time.monotonic() + self._block_seconds
        for _ in range(math.ceil(settings.block_rows / stepper.num_envs)):
            with spending("agent"):
                obs = self._states.see(self._model, stepper.obs)
                if warming_up:
                    action = stepper.random_actions(self._rng)
                else:
                    action = self._model.act(obs, explore)
            step = stepper.step(self._search.steer(action, stepper.obs, run_steps))
            self._search.see(step)
            self._states.follow(step)
            self._adder.push(step)
            self._metrics.see(step)
            self._gauges.see(step, None if warming_up else explore)
            env_steps += int(step.valid.sum())
            episodes += step.episodes.values()
            if time.monotonic() > deadline:
                break
        return env_steps, episodes

    def _send(self, env_steps: int, episodes: list[Episode]) -> None:
        block = Block(self._adder.take(), env_steps, episodes, self._metrics.totals())
        block.reading = self._gauges.reading()
        block.send(self._run, self._worker, self._table, self._model)
