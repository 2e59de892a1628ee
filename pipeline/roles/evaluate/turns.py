"""Collecting and evaluating by turns, on a simulator that exists once on a machine."""

from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.collector import Collector
from replayflow.pipeline.roles.evaluate.evaluator import Evaluator
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.roles.role import Activity, Role
from replayflow.pipeline.runs.run import Run


class Turns:
    """An evaluation waits for a training episode to end, or long ones would never be seen whole.

    The closing evaluations stay with the run's evaluator, which makes the simulator anew.
    """

    def __init__(self, collector: Collector, evaluator: Evaluator, stepper: Stepper) -> None:
        self._collector, self._evaluator, self._stepper = collector, evaluator, stepper

    def step(self) -> Activity:
        before = self._stepper.episodes_ended
        activity = self._collector.step()
        if self._stepper.episodes_ended > before and self._evaluator.watch():
            self._collector.start_over()
        return activity


def with_evaluations(
    collector: Collector, run: Run, number: int, table: Table, stepper: Stepper
) -> Role:
    """The collector as it is, unless its simulator has to play the evaluations too."""
    config = run.config
    if number > 0 or not (shares_simulator(config) and config.eval.episodes):
        return collector
    player = Player(run.record, config.eval.episodes, stepper=stepper)
    return Turns(
        collector, Evaluator(run, table, torch_model(config, run.record.spaces), player), stepper
    )
