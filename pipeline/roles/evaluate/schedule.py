"""Decides when a run's next evaluation is due."""

import math

from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import awaits_evaluations
from replayflow.pipeline.runs import evaluations
from replayflow.pipeline.runs.run import Run, Signals
from replayflow.pipeline.runs.state import RunState

_FREE_STEPS = 20_000
"""Evaluations may play this many steps before `eval.budget` holds them back."""


class EvaluationSchedule:
    """Calls for an evaluation at each multiple of `eval.every` on the run's clock.

    Most runs train on meanwhile, so the schedule skips the multiples that the evaluator has missed
    or that `eval.budget` cannot pay for. A sweep's trial waits at each multiple, and skips none.
    """

    def __init__(self, run: Run, table: Table) -> None:
        self._run, self._table = run, table
        self._config, self._source = run.config, run.record.source
        self._is_awaited = awaits_evaluations(run.record)
        self._put_off_until(evaluations.next_due(run))
        self._evaluated_version: str | None = None
        self._first_env_steps, self._played_steps = table.counters().env_steps, 0

    def is_due(self, signals: Signals) -> bool:
        """Whether the published weights should be evaluated now."""
        clock = self._source.clock(self._table.counters().env_steps, signals.learner_steps)
        # At the run's limit, it is the closing evaluation that is due.
        if clock < self._due or self._due >= (self._source.limit(self._config) or math.inf):
            return False
        if self._is_awaited:
            return signals.weights_version is not None
        is_new = signals.learner_steps > 0 and signals.weights_version != self._evaluated_version
        return is_new and not self._is_over_budget(clock)

    def begin(self, version: str, env_steps: int, learner_steps: int) -> int | None:
        """Notes that an evaluation of the weights `version` begins, and moves on to the next.

        Returns the multiple of `eval.every` that it stands for, or None if none was due.
        """
        self._evaluated_version = version
        clock, every = self._source.clock(env_steps, learner_steps), self._config.eval.every
        if clock < self._due:
            return None
        due = self._due if self._is_awaited else clock // every * every
        self._put_off_until(due + every)
        return due

    def charge(self, steps: int) -> None:
        """Counts steps that an evaluation has played towards `eval.budget`."""
        self._played_steps += steps

    def catch_up(self) -> None:
        """Passes over the evaluations that a collector has played, on a shared simulator."""
        self._due = evaluations.next_due(self._run)

    def _put_off_until(self, due: int) -> None:
        self._due = due
        if self._is_awaited:
            self._run.update(RunState(due=due))

    def _is_over_budget(self, env_steps: int) -> bool:
        budget = self._config.eval.budget if self._source.collects else None
        earned = math.inf if budget is None else budget * (env_steps - self._first_env_steps)
        return self._played_steps > _FREE_STEPS + earned
