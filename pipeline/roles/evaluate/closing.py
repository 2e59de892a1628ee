"""Closes a run, once the learner has written its last checkpoint: chooses, scores and publishes."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress.numbers import counted, with_interval
from replayflow.pipeline.progress.scores import (
    Limits,
    broken_limits,
    difference_of,
    returns_of,
    score_of,
    sums_of,
)
from replayflow.pipeline.roles.evaluate.confirming import MOST_FRESH_EVALUATIONS
from replayflow.pipeline.roles.evaluate.playing import cut_off_note
from replayflow.pipeline.roles.evaluate.playoff import PlayOff
from replayflow.pipeline.roles.evaluate.publishing import publish
from replayflow.pipeline.roles.evaluate.scoring import Scorer
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import AVERAGED, BestScore, Weights
from replayflow.pipeline.runs.contenders import clear_contenders, contender_weights, read_contenders
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import log

# The closing evaluations may go past `max_time` by this share of it, plus these seconds.
_GRACE_SHARE, _GRACE_SECONDS = 0.05, 3
_PUBLISHING_PLAYS = 2
"""Publishing plays the best weights, and the policy that they would replace."""
_QUICK_STEP_SECONDS, _STEPS_PER_UPDATE = 4e-4, 20
"""An update costs about as much as so many steps of a simulator that is quicker than this."""
_FINAL_SHARE = 0.25
"""The share of the play-off's budget that is set aside for scoring its winner."""
_MOST_EVALUATIONS = 50
"""No weights play more episodes than so many evaluations have, in the race or for their score."""


class Closing:
    """Settles which weights are the best and what they score, and publishes them if asked.

    1. Best weights from before a resume are evaluated again, since the simulator may have changed.
    2. The last weights are evaluated. They may reach the target.
    3. They, the leading few and an average of recent weights play off on new episodes.
    4. The winner is scored on further episodes, since those that chose it are biased upwards.
    5. It is published, if it beats the baseline and the policy in the file.

    A run that has reached its target has its winner already, and only publishes. Under `max_time`,
    each step gets an equal share of the time that is left.
    """

    def __init__(self, run: Run, scorer: Scorer, env_steps: int) -> None:
        self._run, self._scorer, self._referee = run, scorer, scorer.referee
        self._settings, self._env_steps, self._end = run.config.eval, env_steps, _deadline(run)
        self._publishes = run.config.publish is not None and not run.state().published

    def close(self) -> None:
        """Takes the steps that are still to do. It may raise `CalledOffError`."""
        run, last = self._run, checkpoints.newest_weights(self._run)
        if last is not None and not self._has_winner():
            if checkpoints.best_is_from_earlier_term(run):
                self._scorer.evaluate_best_again(self._begin("scoring the earlier best weights", 3))
            has_rivals = checkpoints.best_version(run) is not None
            deadline = self._begin("evaluating the last weights", 1 + has_rivals)
            if not self._scorer.evaluate(last, deadline):
                self._choose(last)
        clear_contenders(run)
        if self._publishes:
            run.update(RunState(doing="publishing"))
            publish(run, self._scorer, self._end)

    def _has_winner(self) -> bool:
        score, is_earlier = (
            checkpoints.best_score(self._run),
            checkpoints.best_is_from_earlier_term(self._run),
        )
        is_scored = score is not None and score.is_final and not is_earlier
        return is_scored or self._run.signals().ending == "target"

    def _begin(self, doing: str, steps_after: int) -> float:
        """Announces a step. Returns a deadline that leaves as much time to each later one."""
        self._run.update(RunState(doing=doing))
        now, steps = time.monotonic(), 1 + steps_after + self._publishes * _PUBLISHING_PLAYS
        return now + (self._end - now) / steps

    def _choose(self, last: Weights) -> None:
        """Holds the play-off, and makes its winner the run's best."""
        if not read_contenders(self._run):  # Not one episode has fitted into the time limit.
            if checkpoints.best_score(self._run) is None:
                checkpoints.save_best(self._run, last, BestScore(**dict(score_of([]))))
            self._run.update(RunState(note=self._note([])))
            return
        budget = self._settings.playoff * _cost_in_steps(self._run, self._env_steps)
        deadline = self._begin("playing off the best weights", 1)
        ranked = self._play_off((1 - _FINAL_SHARE) * budget, deadline)
        deadline = self._begin("scoring the best weights", 0)
        weights, score, episodes = self._final(ranked, _FINAL_SHARE * budget, deadline)
        checkpoints.save_best(self._run, weights, score)
        self._run.update(RunState(note=self._note(episodes)))
        if self._reaches_target(score):
            self._run.update(RunState(ending="target"))

    def _reaches_target(self, score: BestScore) -> bool:
        """Whether the winner's score does: by its interval, or by its mean over many episodes."""
        target, settings = self._run.config.target_return, self._settings
        if target is None or not score.is_final or broken_limits(score.info, settings.limits):
            return False
        is_long = score.episodes >= MOST_FRESH_EVALUATIONS * settings.episodes
        least = score.return_mean if is_long else score.return_ci and score.return_ci[0]
        return least is not None and least >= target

    def _play_off(self, budget_steps: float, deadline: float) -> dict[str, list[Episode]]:
        """Returns all the episodes of each entrant by its version, the winner first."""
        run, referee = self._run, self._referee
        budget_steps -= self._seat_the_average(budget_steps, (time.monotonic() + deadline) / 2)
        race = PlayOff(read_contenders(run), self._settings.limits)
        policies = {one: self._scorer.greedy(contender_weights(run, one)) for one in race.episodes}

        def play(versions: Sequence[str], seeds: range) -> list[list[Episode]]:
            return referee.play([policies[version] for version in versions], seeds, deadline)

        seeds = referee.play_off_seeds(_MOST_EVALUATIONS * self._settings.episodes)
        ranked = {
            version: race.episodes[version] for version in race.run(play, seeds, budget_steps)
        }
        winners = next(iter(ranked.values()))
        log(run, "evaluator", [_standing(*entry, winners) for entry in ranked.items()])
        return ranked

    def _seat_the_average(self, budget_steps: float, deadline: float) -> int:
        """Evaluates the average of recent weights, if that is affordable. Returns the steps."""
        average, contenders = checkpoints.average_weights(self._run), read_contenders(self._run)
        others = next(iter(contenders.values()))
        if average is None or average.fence != AVERAGED or 2 * _steps(others) > budget_steps:
            return 0
        seeds = self._referee.common_seeds[: len(others)]
        (episodes,) = self._referee.play([self._scorer.greedy(average)], seeds, deadline)
        if len(episodes) == len(seeds):
            self._scorer.leaderboard.enter(average, episodes, is_seated=True)
        return _steps(episodes)

    def _final(
        self, ranked: dict[str, list[Episode]], budget_steps: float, deadline: float
    ) -> tuple[Weights, BestScore, list[Episode]]:
        """Scores the winner on new episodes. Returns its weights, that score and those episodes.

        If it turns out to break a limit, the other finalists are scored in turn.
        """
        limits, tried = self._settings.limits, []
        for attempt, version in enumerate(_finalists(ranked, limits)):
            earlier = ranked[version]
            weights = contender_weights(self._run, version)
            count = self._final_episodes(earlier, budget_steps)
            score, episodes = self._scorer.baseline.play_beside(
                self._scorer.greedy(weights), self._referee.final_seeds(count, attempt), deadline
            )
            if not episodes:
                tried.append((weights, BestScore(**dict(score_of(earlier))), episodes))
                break
            # The new episodes may have missed a rare breach that the earlier ones have shown.
            pooled = score_of(earlier + episodes).info
            is_missed = broken_limits(pooled, limits) and not broken_limits(score.info, limits)
            info = pooled if is_missed else score.info
            tried.append(
                (weights, score.model_copy(update={"is_final": True, "info": info}), episodes)
            )
            if not broken_limits(info, limits):
                return tried[-1]
        return tried[0]

    def _final_episodes(self, earlier: Sequence[Episode], budget_steps: float) -> int:
        """The episodes of one evaluation, or of as many as are affordable if the returns vary."""
        returns, count = returns_of(earlier), self._settings.episodes
        players = 1 + (self._scorer.baseline.controller is not None)
        affordable = int(budget_steps / (players * count * fmean(one.length for one in earlier)))
        is_noisy = len(returns) < 2 or returns.min() < returns.max()
        return count * (min(max(affordable, 1), _MOST_EVALUATIONS) if is_noisy else 1)

    def _note(self, episodes: Sequence[Episode]) -> str:
        """What to know before trusting the score of the closing `episodes`."""
        note, wanted = cut_off_note(episodes), self._settings.episodes
        if len(episodes) >= wanted:
            return note
        return (
            f"{note} {len(episodes)} of {wanted} closing episodes fitted into the time limit. "
            "`replayflow evaluate` plays them all."
        ).lstrip()


def _deadline(run: Run) -> float:
    """Returns the time, by `time.monotonic`, at which all closing evaluations have to be over."""
    if (limit := run.config.max_time) is None:
        return math.inf
    left = limit * (1 + _GRACE_SHARE) - run.state().seconds
    return time.monotonic() + max(left, 0) + _GRACE_SECONDS


def _finalists(ranked: dict[str, list[Episode]], limits: Limits) -> list[str]:
    """The winner, the next that has seemed to keep the limits, and the one furthest within them."""

    def least_room(version: str) -> float:
        rooms = [
            (limit - sums_of(ranked[version], name).mean()) / (abs(limit) or 1)
            for name, limit in limits.items()
        ]
        return float(np.min(rooms))

    winner, *others = ranked
    keeping = [one for one in others if limits and least_room(one) >= 0]
    safest = sorted(keeping[1:], key=least_room, reverse=True)
    return [winner, *keeping[:1], *safest[:1]]


def _steps(episodes: Sequence[Episode]) -> int:
    return sum(episode.length for episode in episodes)


def _cost_in_steps(run: Run, env_steps: int) -> float:
    """Returns what the run has cost so far, in steps of its simulator.

    It is counted and not timed, so that a local run stays reproducible. Updates count only beside a
    quick simulator, where they are most of the cost.
    """
    evaluations, updates = read_evaluations(run), run.signals().learner_steps
    played = [one.episodes * (one.length_mean or 0) for one in evaluations]
    is_quick = any(
        one.playing_seconds is not None and one.playing_seconds < steps * _QUICK_STEP_SECONDS
        for one, steps in zip(evaluations, played, strict=True)
    )
    return env_steps + sum(played) + is_quick * _STEPS_PER_UPDATE * updates


def _standing(version: str, episodes: Sequence[Episode], winners: Sequence[Episode]) -> str:
    """An entrant's line in the run's log."""
    fence, updates = map(int, version.split(":"))
    which = "the average of the weights up to" if fence == AVERAGED else "the weights at"
    gain = difference_of(episodes, winners[: len(episodes)])
    gap = f"{with_interval(gain.difference, gain.difference_ci)} against the winner"
    outcome, played = "won" if episodes is winners else gap, counted(len(episodes), "episode")
    return f"Play-off: {which} update {updates:,}: {outcome}, over {played}."
