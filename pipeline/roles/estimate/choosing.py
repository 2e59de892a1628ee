"""The evaluator of an offline run without a simulator, which goes by its held-out episodes."""

import math

from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.events import Estimate
from replayflow.pipeline.progress.numbers import with_interval
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.estimate.estimator import Estimator
from replayflow.pipeline.roles.evaluate.schedule import EvaluationSchedule
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.held_out import read_held_out
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import log


class HeldOutEvaluator:
    """Chooses `best` by some held-out episodes, and at the end estimates its return by the others.

    The best weights are those whose gain over the recorded behaviour has the highest lower bound.
    So weights that leave the data lose to the clone with which the run began.
    """

    def __init__(self, run: Run, table: Table, model: Model) -> None:
        self._run, self._model, self._schedule = run, model, EvaluationSchedule(run, table)
        held_out = read_held_out(run)
        assert held_out is not None
        self._unfitted, self._estimators = list(held_out), list[Estimator]()
        self._bounds: dict[str, float] = {}
        """The lower bound of each version's gain."""

    def step(self) -> Activity:
        """Fits an estimator, or considers the weights that are due, or closes the run."""
        if (signals := self._run.signals()).halted:
            return Activity.DONE
        if self._unfitted:  # Both are fitted first, so that closing hardly overruns a time limit.
            with spending("agent"):
                self._estimators.append(Estimator(self._model.spaces, self._unfitted.pop(0)))
            return Activity.WORKED
        if signals.learner_done:
            self._close()
            return Activity.DONE
        if not self._schedule.is_due(signals) or not (
            weights := checkpoints.newest_weights(self._run)
        ):
            return Activity.AWAITS_WEIGHTS
        self._schedule.begin(weights.version, 0, signals.learner_steps)
        self._consider(weights)
        return Activity.WORKED

    def _consider(self, weights: Weights) -> None:
        """Makes `weights` the best, unless the present best are a safer gain."""
        best, variation = checkpoints.best_weights(self._run), self._run.state().variation
        # Without variation all weights are clones, which the data cannot rank. The last is closest.
        is_clone = variation is not None and variation.is_too_small
        if is_clone or self._bound(weights) >= (self._bound(best) if best else -math.inf):
            checkpoints.save_unscored_best(self._run, weights)

    def _bound(self, weights: Weights) -> float:
        if weights.version not in self._bounds:
            found = self._estimate(self._estimators[0], weights)
            self._bounds[weights.version] = found.difference_ci[0]
            gain = with_interval(found.estimate - found.logged_return, found.difference_ci)
            line = f"a gain of {gain}, with a coverage of {found.coverage:.0%}"
            log(self._run, "evaluator", [f"Update {weights.learner_steps:,}: {line}."])
        return self._bounds[weights.version]

    def _close(self) -> None:
        if (last := checkpoints.newest_weights(self._run)) is not None:
            self._consider(last)
            best = checkpoints.best_weights(self._run) or last
            self._run.update(RunState(estimate=self._estimate(self._estimators[1], best)))

    def _estimate(self, estimator: Estimator, weights: Weights) -> Estimate:
        self._model.load_weights(weights.data)
        with spending("agent"):
            return estimator.estimate(self._model)
