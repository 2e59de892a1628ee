"""The evaluator of a run without a simulator, which tries new weights in its actors' episodes."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from replayflow.pipeline.progress.numbers import counted, number
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints, gate
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import log

LEAST_EPISODES, MOST_EPISODES = 5, 20
"""Weights pass after so many episodes on trial at the soonest, and are decided at the latest."""
_KEPT_EPISODES = 100
"""The weights that have passed are known by their latest episodes, since a plant drifts."""
_FAILING_ERRORS, _PASSING_ERRORS, _LAST_PASSING_ERRORS = -1, 2.5, 2


def passes(trial: Sequence[float], incumbent: Sequence[float]) -> bool | None:
    """Whether weights with the returns `trial` replace those with `incumbent`. None: not yet known.

    The test is lopsided. A wrong failure costs little, since newer weights are always waiting. A
    wrong pass costs every episode until the next pass, and of many trials some will be lucky.
    """
    if not trial or len(incumbent) < LEAST_EPISODES:
        return None
    spread = float(np.std(incumbent, ddof=1))
    # Either side may be the one that varies more, and few episodes on trial may hide that.
    own = max(spread, float(np.std(trial, ddof=1)) if len(trial) > 1 else 0)
    error = math.hypot(own / math.sqrt(len(trial)), spread / math.sqrt(len(incumbent)))
    means = fmean(trial), fmean(incumbent)
    gain = 0 if math.isclose(*means) else means[0] - means[1]
    if gain < (_FAILING_ERRORS * error if len(trial) < LEAST_EPISODES else 0):
        return False
    if len(trial) >= MOST_EPISODES:
        return gain >= _LAST_PASSING_ERRORS * error
    return True if len(trial) >= LEAST_EPISODES and gain >= _PASSING_ERRORS * error else None


class LiveGate:
    """Puts the newest weights on trial, one version at a time, and makes those that pass `best`."""

    def __init__(self, run: Run) -> None:
        self._run, self._offers = run, gate.Offers()
        self._tried_version: str | None = None

    def step(self) -> Activity:
        """Begins a trial, or ends one if its episodes allow."""
        signals = self._run.signals()
        self._offers = passed, trial = gate.read_offers(self._run, self._offers)
        ours, theirs = self._returns()
        if trial and (verdict := passes(ours, theirs)) is not None:
            self._end_trial(trial, verdict, ours, theirs)
            return Activity.WORKED
        if signals.halted or signals.learner_done:
            self._run.update(RunState(note=_note(passed)))
            return Activity.DONE
        if not trial and signals.learner_steps:
            self._begin_trial(passed)
        return Activity.AWAITS_WEIGHTS

    def _begin_trial(self, passed: Weights | None) -> None:
        """Puts the published weights on trial, if they are new and have done with cloning."""
        if self._run.config.agent.offline and self._run.state().variation is None:
            return
        weights = checkpoints.published_weights(self._run)
        if weights and weights.version not in (self._tried_version, passed and passed.version):
            gate.put_on_trial(self._run, weights)

    def _returns(self) -> tuple[list[float], list[float]]:
        """The returns of the weights on trial, and of the incumbent. All others are deleted."""
        (passed, trial), stored = self._offers, gate.read_live_episodes(self._run)
        versions = trial and trial.version, passed.version if passed else gate.BASELINE
        ours, theirs = (
            [id for id, one in stored.items() if one.version == version][-_KEPT_EPISODES:]
            for version in versions
        )
        gate.drop_live_episodes(self._run, stored.keys() - {*ours, *theirs})
        return [stored[id].total_reward for id in ours], [stored[id].total_reward for id in theirs]

    def _end_trial(
        self, trial: Weights, has_passed: bool, ours: list[float], theirs: list[float]
    ) -> None:
        if has_passed:
            checkpoints.save_unscored_best(self._run, trial)
        gate.end_trial(self._run)
        self._tried_version = trial.version
        line = (
            f"Update {trial.learner_steps:,} has {'passed' if has_passed else 'failed'}: "
            f"it returned {number(fmean(ours))} in {counted(len(ours), 'episode')}, against "
            f"{number(fmean(theirs))}."
        )
        log(self._run, "evaluator", [line])


def _note(passed: Weights | None) -> str:
    if passed is None:
        return ""  # A finding says so.
    if not passed.learner_steps:
        return "No new weights have passed in the actors' episodes, so the best are its first ones."
    return f"The best weights are those of update {passed.learner_steps:,}, the last to pass."
