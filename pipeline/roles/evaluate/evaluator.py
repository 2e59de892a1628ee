"""The evaluator, which scores a run's weights while it trains, and closes it afterwards."""

from contextlib import nullcontext, suppress
from pathlib import Path

from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.model.exporting import ExportedPolicy
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.collector import Collector
from replayflow.pipeline.roles.evaluate.baselines import Baseline
from replayflow.pipeline.roles.evaluate.closing import Closing
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.evaluate.referee import CalledOffError, Referee
from replayflow.pipeline.roles.evaluate.schedule import EvaluationSchedule
from replayflow.pipeline.roles.evaluate.scoring import Scorer
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run, Signals
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import WorkerId, live_workers


class Evaluator:
    """The role that evaluates the published weights, and ends the run if they reach its target."""

    def __init__(
        self, run: Run, table: Table, model: Model, player: Player, watchdog: Watchdog = nullcontext
    ) -> None:
        self._run, self._table, self._is_on = run, table, run.config.eval.episodes > 0
        self._schedule, self._referee = EvaluationSchedule(run, table), Referee(run, player)
        baseline = Baseline(run, self._referee, watchdog)
        self._scorer = Scorer(run, table, model, self._referee, baseline, self._schedule)
        # The note is about the best score, so it goes if that is outdated.
        has_best = checkpoints.best_score(run) is not None
        run.update(RunState(doing="") if has_best else RunState(doing="", note=""))
        if run.config.publish is not None and Path(run.config.publish).exists():
            # A file that cannot be compared with ends the run now, not after all its training.
            ExportedPolicy(Path(run.config.publish), model.spaces)

    def step(self) -> Activity:
        """Plays one evaluation if it is due, or the closing ones once the learner is done."""
        signals, shares = self._run.signals(), shares_simulator(self._run.config)
        if signals.halted or (signals.learner_done and not self._is_on):
            return Activity.DONE
        if not signals.learner_done:
            has_played = not shares and self.evaluate_if_due(signals)
            return Activity.WORKED if has_played else Activity.AWAITS_WEIGHTS
        if shares and str(WorkerId("collector")) in (one.name for one in live_workers(self._run)):
            return Activity.AWAITS_WEIGHTS  # The collector still has the only simulator.
        self._schedule.catch_up()
        self._referee.is_closing = True
        with suppress(CalledOffError):
            Closing(self._run, self._scorer, self._table.counters().env_steps).close()
        self._run.update(RunState(doing=""))
        return Activity.DONE

    def evaluate_if_due(self, signals: Signals | None = None) -> bool:
        """Evaluates the published weights if that is due. Returns whether it played."""
        signals = signals or self._run.signals()
        if signals.over or not self._is_on or not self._schedule.is_due(signals):
            return False
        with suppress(CalledOffError):
            self._scorer.evaluate_best_again()
            if weights := checkpoints.published_weights(self._run):
                self._scorer.evaluate(weights)
        return True


class TakingTurns:
    """A collector that also plays the evaluations, on a simulator that exists once on a machine.

    An evaluation waits for a training episode to end, or long ones would never be seen whole. The
    closing evaluations stay with the run's evaluator, which makes the simulator anew.
    """

    def __init__(self, collector: Collector, evaluator: Evaluator, stepper: Stepper) -> None:
        self._collector, self._evaluator, self._stepper = collector, evaluator, stepper

    def step(self) -> Activity:
        """Collects one block, and then evaluates if an episode has ended and that is due."""
        before = self._stepper.episodes_ended
        activity = self._collector.step()
        if self._stepper.episodes_ended > before and self._evaluator.evaluate_if_due():
            self._collector.start_over()
        return activity
