"""Scores a run's weights on fresh episodes, stores the scores, and keeps the best weights."""

import math
import time

from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.envs.stepping import Mask, Step
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.scores import Summary, summarize
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.playing import GreedyPolicy, Player, score_random_baseline
from replayflow.pipeline.roles.evaluate.schedule import EvaluationSchedule
from replayflow.pipeline.roles.evaluate.value_estimates import ValueEstimates
from replayflow.pipeline.roles.pace import awaits_evaluations
from replayflow.pipeline.runs import checkpoints, evaluations
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.evaluations import Evaluation
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState

_RANDOM_EPISODE_STEPS = 1000
"""A random episode may take this many steps, or twice as many as a greedy one if that is more."""
_POLL_SECONDS = 0.5


class CalledOffError(Exception):
    """The run has ended or was stopped, and no longer wants the episodes that are being played."""


class Scorer:
    """Plays all of a run's evaluation episodes, each time on seeds that the run has not used.

    A `deadline` is a time by `time.monotonic`, and only the episodes that end before it count. Each
    method that plays may raise `CalledOffError`.
    """

    def __init__(
        self, run: Run, table: Table, model: Model, player: Player, schedule: EvaluationSchedule
    ) -> None:
        self._run, self._table, self._config = run, table, run.config
        self._model, self._player, self._schedule = model, player, schedule
        self._lacks_baseline = evaluations.baseline(run) is None
        self._polled_at = time.monotonic()
        self.is_closing = False
        """Whether it plays the closing evaluations, which the end of training does not call off."""

    def evaluate(self, weights: Weights, deadline: float = math.inf) -> bool:
        """Scores `weights`, stores the evaluation, and keeps them if they are the best so far.

        Returns whether they reach `target_return`.
        """
        self._model.load_weights(weights.data)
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
        estimates = ValueEstimates(self._model, self._config.agent)
        score, reached = self._against_target(self._score(deadline, estimates), deadline)
        if score.episodes:
            evaluation = Evaluation(**score.model_dump(), **moment, **estimates.means())
            evaluations.save_evaluation(self._run, evaluation)
        if reached or _mean(score) >= _mean(checkpoints.best_score(self._run)):
            self._keep_as_best(weights, score)
        if self._lacks_baseline and not reached and deadline == math.inf:
            self._score_random_baseline(score.length_mean or 0)
        return reached

    def score_best_again(self, deadline: float = math.inf) -> None:
        """Replaces the stored score of the best weights by that of fresh episodes."""
        best = checkpoints.best_weights(self._run)
        assert best is not None
        self._model.load_weights(best.data)
        if (score := self._score(deadline)).episodes:
            self._keep_as_best(best, score)
        else:
            self._run.update(RunState(note=self._player.note()))

    def compare(
        self, first: GreedyPolicy, second: GreedyPolicy, deadline: float
    ) -> tuple[float, float] | None:
        """Returns the mean returns of two policies on the same episodes, or None if none fitted.

        The first gets half of the time. The second plays the rounds that the first has finished,
        and only those that both have finished count.
        """
        seed, halfway = self._fresh_seed(), (time.monotonic() + deadline) / 2
        rounds = list(self._player.rounds(first, seed, self._leave_if_called_off, halfway))
        sizes = [len(episodes) for episodes in rounds]
        again = list(self._player.rounds(second, seed, self._leave_if_called_off, deadline, sizes))
        if not again:
            return None
        first_mean, second_mean = (
            _mean(summarize([one for episodes in side[: len(again)] for one in episodes]))
            for side in (rounds, again)
        )
        return first_mean, second_mean

    def _score(self, deadline: float, estimates: ValueEstimates | None = None) -> Summary:
        """Plays `eval.episodes` episodes with the weights that the model holds."""

        def observe(step: Step, playing: Mask) -> None:
            self._leave_if_called_off()
            if estimates:
                estimates.see(step, playing)

        seed, episodes = self._fresh_seed(), []
        with spending("agent"):
            for played in self._player.rounds(self._model, seed, observe, deadline):
                episodes += played
                if estimates:
                    estimates.end_round()
        self._schedule.charge(sum(episode.length for episode in episodes))
        return summarize(episodes)

    def _against_target(self, score: Summary, deadline: float) -> tuple[Summary, bool]:
        """Returns the score to report, and whether it reaches the target.

        Of many noisy evaluations one will be lucky. So a score that reaches the target is replaced
        by a second one, which has to reach it too.
        """
        target = math.inf if self._config.target_return is None else self._config.target_return
        if _mean(score) >= target and score.episodes == self._player.episodes:
            second = self._score(deadline)
            if second.episodes == score.episodes:
                return second, _mean(second) >= target
        return score, False

    def _keep_as_best(self, weights: Weights, score: Summary) -> None:
        checkpoints.save_best(self._run, weights, score)
        self._run.update(RunState(note=self._player.note()))

    def _score_random_baseline(self, greedy_length: float) -> None:
        """Stores the score of random actions, unless even the greedy episodes do not end."""
        if greedy_length < self._config.eval.max_episode_steps:
            seed = derive_seed(self._seed(), Stream.EVALUATOR)
            most_steps = max(2 * greedy_length, _RANDOM_EPISODE_STEPS)
            with spending("agent"):
                score = score_random_baseline(
                    self._player, seed, most_steps, self._leave_if_called_off
                )
            if score is not None:
                evaluations.save_baseline(self._run, score)
        self._lacks_baseline = False

    def _seed(self) -> int:
        return self._config.seed if self._config.eval.seed is None else self._config.eval.seed

    def _fresh_seed(self) -> int:
        return derive_seed(self._seed(), Stream.EVALUATOR, self._run.count("evaluations"))

    def _leave_if_called_off(self, *_: object) -> None:
        """Raises `CalledOffError` if the run no longer wants these episodes.

        A stop or a failure calls off every evaluation. The end of training spares the closing ones,
        and also a trial's, unless it is the time limit that has ended it.
        """
        if time.monotonic() - self._polled_at > _POLL_SECONDS:
            self._polled_at, signals = time.monotonic(), self._run.signals()
            is_awaited = awaits_evaluations(self._run.record) and signals.ending != "time"
            if signals.halted if self.is_closing or is_awaited else signals.over:
                raise CalledOffError


def _mean(score: Summary | None) -> float:
    """Returns the mean return. A score that is missing or has no episode is worse than any."""
    return -math.inf if score is None or score.return_mean is None else score.return_mean
