"""The collector: acts, builds transitions, gives them priorities and sends them."""

import math
import time

import numpy as np
from numpy.typing import ArrayLike

from pipeline.agents.exploration import exploration
from pipeline.agents.model import Model
from pipeline.envs.stepping import Episode, Stepper
from pipeline.envs.transitions import NStep, Rows
from pipeline.progress.metrics import CustomMetrics
from pipeline.replay.table import Table
from pipeline.roles.pace import Pace
from pipeline.roles.role import Activity
from pipeline.runs.checkpoints import newest_weights, published_weights
from pipeline.runs.reports import report_episodes
from pipeline.runs.run import Run
from pipeline.runs.workers import WorkerId

# Keeps a transition whose TD error happens to be 0 from never being drawn again.
PRIORITY_FLOOR = 1e-6


class Collector:
    def __init__(
        self,
        run: Run,
        number: int,
        table: Table,
        model: Model,
        stepper: Stepper,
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
        self._n_step = NStep(
            config.agent.gamma, config.agent.n_step, bool(config.agent.clip_rewards)
        )
        self._metrics = CustomMetrics(config.metrics.custom, run.record.spaces)
        self._version: str | None = None
        self._refresh_at = 0.0
        if (weights := newest_weights(run)) is not None:
            model.load_weights(weights.data)

    def step(self) -> Activity:
        """Collects and sends one block."""
        signals, counters = self._run.signals(), self._table.counters()
        if signals.over or counters.env_steps >= (self._config.steps or math.inf):
            self._n_step.cut_off()
            self._send(0, [])
            return Activity.DONE
        if self._pace.collectors_wait(counters.inserted, signals.learner_steps):
            return Activity.AWAITS_LEARNER
        if signals.weights_version != self._version and time.monotonic() >= self._refresh_at:
            self._refresh()
        warming_up = counters.inserted < self._config.learn.start_rows and not self._config.from_run
        self._send(*self._collect(counters.env_steps, warming_up))
        return Activity.WORKED

    def start_over(self) -> None:
        """Begins new episodes, after someone else has used the simulator."""
        self._n_step.cut_off()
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
        for _ in range(math.ceil((settings.block_rows or 1) / stepper.num_envs)):
            if warming_up:
                action = stepper.random_actions(self._rng)
            else:
                action = self._model.act(stepper.obs, explore)
            step = stepper.step(action)
            self._n_step.push(step)
            self._metrics.see(step)
            env_steps += int(step.valid.sum())
            episodes += step.episodes.values()
            if time.monotonic() > deadline:
                break
        return env_steps, episodes

    def _send(self, env_steps: int, episodes: list[Episode]) -> None:
        rows = self._n_step.take()
        if rows is not None:
            self._table.add(rows, self._priorities(rows), env_steps)
        elif env_steps:
            fields = self._table.layout.fields.items()
            no_rows = {name: np.empty((0, *field.shape), field.dtype) for name, field in fields}
            self._table.add(no_rows, None, env_steps)
        if episodes or self._config.metrics.custom:
            report_episodes(self._run, self._worker, episodes, self._metrics.totals())

    def _priorities(self, rows: Rows) -> ArrayLike | None:
        choice = self._config.collect.initial_priority
        if choice == "max" or not self._config.replay.priority:
            return None
        return self._model.priorities(rows) + PRIORITY_FLOOR if choice == "td" else choice
