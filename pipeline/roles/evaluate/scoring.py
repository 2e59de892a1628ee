"""Evaluates a run's weights on its common episodes, and tests whether they reach its target."""

import math
import time
from collections.abc import Sequence

import numpy as np

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.scores import (
    Floats,
    Score,
    returns_of,
    score_of,
    sums_of,
)
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.baselines import Baseline, score_random_actions
from replayflow.pipeline.roles.evaluate.confirming import reaches
from replayflow.pipeline.roles.evaluate.controllers import WithWeights
from replayflow.pipeline.roles.evaluate.leaderboard import Leaderboard
from replayflow.pipeline.roles.evaluate.playing import Controller, cut_off_note
from replayflow.pipeline.roles.evaluate.referee import Referee
from replayflow.pipeline.roles.evaluate.schedule import EvaluationSchedule
from replayflow.pipeline.roles.evaluate.value_estimates import ValueEstimates
from replayflow.pipeline.runs import checkpoints, evaluations
from replayflow.pipeline.runs.checkpoints import BestScore, Weights
from replayflow.pipeline.runs.evaluations import Evaluation
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState


class Scorer:
    """Stores each evaluation, and enters its weights on the leaderboard.

    A `deadline` is a time by `time.monotonic`, and only the episodes that end before it count.
    """

    def __init__(
        self,
        run: Run,
        table: Table,
        model: Model,
        referee: Referee,
        baseline: Baseline,
        schedule: EvaluationSchedule,
    ) -> None:
        self._run, self._table, self._config, self._model = run, table, run.config, model
        self.referee, self.baseline, self._schedule = referee, baseline, schedule
        self.leaderboard = Leaderboard(run, baseline)
        self._lacks_random_score = evaluations.random_score(run) is None

    def greedy(self, weights: Weights) -> Controller:
        """Returns the controller that plays `weights`."""
        return WithWeights(self._model, weights.data)

    def evaluate(self, weights: Weights, deadline: float = math.inf) -> bool:
        """Scores `weights`, and ends the run if they reach its target. Returns whether they do."""
        # Training goes on during the episodes, so the weights' place in it is noted first.
        env_steps, updates = self._table.counters().env_steps, self._run.signals().learner_steps
        moment = {
            "version": weights.version,
            "term": self._run.term,
            "time": self._run.store.now(),
            "seconds": self._run.state().seconds,
            "env_steps": env_steps,
            "learner_steps": weights.learner_steps,
            "due": self._schedule.begin(weights.version, env_steps, updates),
        }
        estimates, referee = ValueEstimates(self._model, self._config), self.referee
        policy, began = self.greedy(weights), time.monotonic()
        (episodes,) = referee.play([policy], referee.common_seeds, deadline, estimates.see)
        if not self._charged(episodes):
            return False
        moment |= {"playing_seconds": time.monotonic() - began, **estimates.means()}
        score = score_of(episodes)
        evaluations.save_evaluation(self._run, Evaluation(**dict(score), **moment))
        if deadline == math.inf:
            self.baseline.play_common_episodes()
        self.leaderboard.enter(weights, episodes, is_seated=referee.is_closing)
        if final := self._reach_target(weights, episodes, deadline):
            fields = final.model_dump(include=set(Score.model_fields))
            evaluations.save_evaluation(self._run, Evaluation(**fields, **moment))
            self._run.update(RunState(ending="target"))
            return True
        self.leaderboard.add_to_average(weights)
        if self._lacks_random_score and deadline == math.inf:
            score_random_actions(self._run, referee, score.length_mean or 0)
            self._lacks_random_score = False
        return False

    def evaluate_best_again(self, deadline: float = math.inf) -> None:
        """Has the best weights play again, if they were scored before the last resume."""
        if not checkpoints.best_is_from_earlier_term(self._run):
            return
        best, referee = checkpoints.best_weights(self._run), self.referee
        assert best is not None
        (episodes,) = referee.play([self.greedy(best)], referee.common_seeds, deadline)
        if deadline == math.inf:
            self.baseline.play_common_episodes()
        self.leaderboard.enter_again(best, self._charged(episodes))

    def _reach_target(
        self, weights: Weights, episodes: Sequence[Episode], deadline: float
    ) -> BestScore | None:
        """Makes `weights` the run's winner if they reach its target, and returns their score.

        Their return must reach the target, and they must keep the limits. Of many evaluations one
        will be lucky, so fresh episodes have to confirm that, and give the score.
        """
        target, limits, referee = self._config.target_return, self._config.eval.limits, self.referee
        if target is None or len(episodes) < len(referee.common_seeds):
            return None
        policy, fresh, stages = self.greedy(weights), list[Episode](), list[range]()

        def margins(played: Sequence[Episode]) -> Floats:
            unused = (limit - sums_of(played, name) for name, limit in limits.items())
            return np.array([returns_of(played) - target, *unused])

        def play(count: int) -> Floats:
            stages.append(referee.fresh_seeds(count))
            (played,) = referee.play([policy], stages[-1], deadline)
            fresh.extend(self._charged(played))
            return margins(played)

        if not reaches(margins(episodes), play):
            return None
        score = self.baseline.play_after(fresh, stages, deadline)
        checkpoints.save_best(self._run, weights, score.model_copy(update={"is_final": True}))
        self._run.update(RunState(note=cut_off_note(fresh)))
        return score

    def _charged(self, episodes: list[Episode]) -> list[Episode]:
        """Counts the steps of `episodes` towards `eval.budget`, and returns them."""
        self._schedule.charge(sum(episode.length for episode in episodes))
        return episodes
