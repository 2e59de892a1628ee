"""Plays all of a run's evaluation episodes: hands out their seeds, and calls them off in time."""

import math
import time
from collections.abc import Sequence
from enum import IntEnum

from replayflow.pipeline.envs.seeding import Stream, episode_seeds
from replayflow.pipeline.envs.steps import Episode, Mask, Step
from replayflow.pipeline.progress.scores import Floats, gains_over
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.roles.evaluate.confirming import is_beyond_doubt
from replayflow.pipeline.roles.evaluate.playing import Controller, Observer, Player, ignore
from replayflow.pipeline.roles.pace import awaits_evaluations
from replayflow.pipeline.runs.run import Run

_POLL_SECONDS = 0.5


class CalledOffError(Exception):
    """The run has ended or was stopped, and no longer wants the episodes that are being played."""


class _Purpose(IntEnum):
    """What episodes are played for. Each purpose has seeds of its own."""

    COMMON = 0
    PLAY_OFF = 1
    FINAL = 2
    FRESH = 3


class Referee:
    """A run's player. Each method that plays may raise `CalledOffError`.

    Runs with the same seed, such as a sweep's trials, get the same episodes for each purpose.
    """

    def __init__(self, run: Run, player: Player) -> None:
        self.player, self._run, self._polled_at = player, run, time.monotonic()
        self.common_seeds = self._seeds(run.config.eval.episodes, _Purpose.COMMON)
        """The seeds of the common episodes, which every evaluation of the run plays."""
        self.is_closing = False
        """Whether it plays the closing evaluations, which the end of training does not call off."""

    def play_off_seeds(self, count: int) -> range:
        return self._seeds(count, _Purpose.PLAY_OFF, self._run.term)

    def final_seeds(self, count: int, attempt: int) -> range:
        """The seeds on which a play-off's winner is scored."""
        return self._seeds(count, _Purpose.FINAL, self._run.term, attempt)

    def fresh_seeds(self, count: int) -> range:
        """Seeds that the run has not used, and will not use again."""
        return self._seeds(count, _Purpose.FRESH, self._run.count("evaluations"))

    def play(
        self,
        controllers: Sequence[Controller],
        seeds: range,
        deadline: float = math.inf,
        observe: Observer = ignore,
    ) -> list[list[Episode]]:
        """Returns the episodes of each controller, as `Player.play_each` does."""

        def watch(step: Step, playing: Mask) -> None:
            self._leave_if_called_off()
            observe(step, playing)

        with spending("agent"):
            return self.player.play_each(controllers, seeds, watch, deadline)

    def duel(
        self, ours: Controller, theirs: Controller, margin: float, deadline: float
    ) -> tuple[bool, list[Episode], list[Episode]]:
        """Plays two policies on the same fresh episodes, on as many as the noise calls for.

        Returns whether `ours` returns more by `margin` beyond doubt, and the episodes of each.
        """
        own, other = list[Episode](), list[Episode]()

        def play(count: int) -> Floats:
            latest = self.play([ours, theirs], self.fresh_seeds(count), deadline)
            own.extend(latest[0])
            other.extend(latest[1])
            return gains_over(*latest) - margin

        return is_beyond_doubt(play, len(self.common_seeds)), own, other

    def _seeds(self, count: int, *numbers: int) -> range:
        config = self._run.config
        seed = config.seed if config.eval.seed is None else config.eval.seed
        return episode_seeds(count, seed, Stream.EPISODES, *numbers)

    def _leave_if_called_off(self) -> None:
        """Raises `CalledOffError` if the run no longer wants these episodes.

        A stop or a failure calls off every evaluation. The end of training spares the closing ones,
        and also a trial's, unless it is the time limit that has ended it.
        """
        if time.monotonic() - self._polled_at > _POLL_SECONDS:
            self._polled_at, signals = time.monotonic(), self._run.signals()
            is_awaited = awaits_evaluations(self._run.record) and signals.ending != "time"
            if signals.halted if self.is_closing or is_awaited else signals.over:
                raise CalledOffError
