"""Keeps the weights that may yet become a run's best: the leading few, and an average."""

from collections.abc import Sequence

import numpy as np

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.model.averaging import blended, share_of_newest
from replayflow.pipeline.progress.scores import gains_over, merit, score_of
from replayflow.pipeline.roles.evaluate.baselines import Baseline
from replayflow.pipeline.roles.evaluate.playing import cut_off_note
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import AVERAGED, Weights
from replayflow.pipeline.runs.contenders import (
    contender_weights,
    drop_contenders,
    read_contenders,
    save_contender,
)
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState

_CONTENDERS = 6
_CONTENDERS_BYTES = 1 << 27
"""Large weights get fewer places, so that together they take no more of Redis's memory."""
_TELLING_EPISODES = 5
_LARGEST_SHARE = 0.9
"""An average that would consist so much of the newest weights is begun anew with them."""


class Leaderboard:
    """Ranks weights by the run's common episodes. Until the play-off, the leader is `best`."""

    def __init__(self, run: Run, baseline: Baseline) -> None:
        self._run, self._baseline, self._limits = run, baseline, run.config.eval.limits

    def enter(self, weights: Weights, episodes: Sequence[Episode], is_seated: bool = False) -> None:
        """Gives `weights` a place if their `episodes` earn one, or if they are `is_seated`.

        Where a deadline has left them other episodes than the rest, they and the leader are
        compared on those that both have played, and only the winner's side stays. If those are very
        few, the side that has played more does.
        """
        stored = read_contenders(self._run)
        entrants = {weights.version: list(episodes)} | {
            version: own for version, own in stored.items() if version != weights.version
        }
        ranked = self._ranked(entrants)
        counts = sorted(map(len, entrants.values()))
        if counts[0] < counts[-1]:
            is_telling = counts[0] >= min(_TELLING_EPISODES, counts[-1] / 2)
            wins = ranked[0] == weights.version if is_telling else len(episodes) == counts[-1]
            kept = [weights.version] if wins else self._ranked(stored)
        elif is_seated:
            kept = ranked
        else:
            places = min(_CONTENDERS, _CONTENDERS_BYTES // len(weights.data))
            kept = ranked[: max(places, 1) if self._run.config.eval.playoff else 1]
        drop_contenders(self._run, stored.keys() - kept)
        if weights.version in kept:
            save_contender(self._run, weights, episodes)
        self._crown(kept[0], (entrants if weights.version in kept else stored)[kept[0]])

    def enter_again(self, best: Weights, episodes: Sequence[Episode]) -> None:
        """Enters the best weights of an earlier term, which have played `episodes` anew.

        The other contenders stay only if those went as they did before, since the simulator may
        have changed, by its settings, its code or its files.
        """
        stored = read_contenders(self._run)
        before = stored.get(best.version, [])
        if len(before) != len(episodes) or np.any(gains_over(before, episodes)):
            drop_contenders(self._run, stored)
        if episodes:
            self.enter(best, episodes)

    def add_to_average(self, weights: Weights) -> None:
        """Moves the average towards `weights`. The user's own agent has none, since its tensors
        may mean anything.
        """
        config, old = self._run.config, checkpoints.average_weights(self._run)
        before = 0 if old is None else old.learner_steps
        if not (
            config.agent.is_built_in and config.eval.playoff and weights.learner_steps > before
        ):
            return
        share = share_of_newest(before, weights.learner_steps)
        if old is not None and share < _LARGEST_SHARE:
            weights = Weights(
                AVERAGED, weights.learner_steps, blended(old.data, weights.data, share)
            )
        checkpoints.save_average(self._run, weights)

    def _ranked(self, entrants: dict[str, list[Episode]]) -> list[str]:
        """The versions by the episodes that all have played, the best first."""
        shared = min(map(len, entrants.values()))
        merits = {one: merit(score_of(own[:shared]), self._limits) for one, own in entrants.items()}
        return sorted(merits, key=merits.__getitem__, reverse=True)

    def _crown(self, version: str, episodes: Sequence[Episode]) -> None:
        """Makes the contender `version` the run's best, unless it has been that in this term."""
        run = self._run
        if version != checkpoints.best_version(run) or checkpoints.best_is_from_earlier_term(run):
            score = self._baseline.beside_common(episodes)
            checkpoints.save_best(run, contender_weights(run, version), score)
            run.update(RunState(note=cut_off_note(episodes)))
