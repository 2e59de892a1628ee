"""Plays whole episodes, so that any policies can be scored on the same ones."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Protocol

import numpy as np

from replayflow.pipeline.envs.check.checks import evaluation_instances
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.probe.repetition import instances_repeat
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.envs.steps import Episode, Mask, Step
from replayflow.pipeline.envs.worlds.others import OthersFactory, RandomOthers
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.runs.record import Record

Observer = Callable[[Step, Mask], None]
"""It is called with each step, and with which instances are still in the episode that counts."""


class Controller(Protocol):
    """A policy as a player drives it: through one episode in each instance, side by side."""

    def begin(self, stepper: Stepper, seed: int) -> None:
        """Gets ready for new episodes. The instances are reset with `seed` after this."""

    def act(self, last: Step | None, playing: Mask) -> Any:
        """Returns an action for each instance, nested as the environment takes it.

        `last` is the previous step, or None at the episodes' start. Only the actions of the
        instances that are `playing` matter.
        """


def ignore(*_: object) -> None:
    """An observer that does nothing."""


def open_env(
    record: Record,
    num_envs: int,
    seed: int,
    watchdog: Watchdog = nullcontext,
    recipe: Recipe | None = None,
    others: OthersFactory = RandomOthers,
) -> Stepper:
    """Makes the run's environment, or that of `recipe`, and refuses it if its spaces differ."""
    with ExitStack() as on_error:
        stepper = start(recipe or record.recipe, num_envs, seed, watchdog, others=others)
        on_error.callback(stepper.close)
        record.spaces.require(stepper.spaces, f"the run {record.name!r}")
        on_error.pop_all()
    return stepper


class Player:
    """Plays episodes in the environment of a run's evaluations.

    An episode is known by its seed, so a range of seeds names the same episodes for every policy.
    They are played in rounds, in which each instance plays exactly one episode from a fresh reset.
    Counting whichever episodes end first would favour the short ones. Of instances that repeat
    one another, only one plays.

    A `deadline` is a time by `time.monotonic`. Only the rounds that end before it count.
    """

    def __init__(
        self,
        record: Record,
        episodes: int,
        watchdog: Watchdog = nullcontext,
        stepper: Stepper | None = None,
        others: OthersFactory = RandomOthers,
    ) -> None:
        """It plays on `stepper` if one is given, and otherwise makes instances of its own: as many
        as suit `episodes` at a time. In those, `others` play the agents that do not learn.
        """
        self._record, self._episodes, self._watchdog = record, episodes, watchdog
        self._stepper, self._others, self._plays_singly = stepper, others, False
        self.controller: Controller | None = None
        """The controller of the latest round, which is to blame if that has failed."""
        if stepper is not None:
            stepper.sum_infos(record.config.eval.limits)
        elif episodes and not shares_simulator(record.config):
            self.instances()

    def play(
        self,
        controller: Controller,
        seeds: range,
        observe: Observer = ignore,
        deadline: float = math.inf,
    ) -> list[Episode]:
        """Returns the episode of each seed."""
        return self.play_each([controller], seeds, observe, deadline)[0]

    def play_each(
        self,
        controllers: Sequence[Controller],
        seeds: range,
        observe: Observer = ignore,
        deadline: float = math.inf,
    ) -> list[list[Episode]]:
        """Returns the episodes of each controller. Under a deadline too, all have the same ones."""
        played: list[list[Episode]] = [[] for _ in controllers]
        for own in self.rounds(seeds, deadline):
            latest = [self._round(one, own, observe, deadline) for one in controllers]
            if not all(latest):
                break
            played = [before + new for before, new in zip(played, latest, strict=True)]
        return played

    def rounds(self, seeds: range, deadline: float = math.inf) -> Iterator[range]:
        """Yields the seeds of each round, for a caller that plays one before it takes the next.

        A round counts whole or not at all. So under a deadline the first has one episode, and each
        later one is sized to take half of the time that is left.
        """
        stepper, began, played = self.instances(), time.monotonic(), 0
        while played < len(seeds):
            count = 1 if self._plays_singly else stepper.num_envs
            if deadline < math.inf and isinstance(stepper.env, Copies):
                now = time.monotonic()
                fitting = played and played * (deadline - now) / (now - began) / 2
                count = min(count, max(int(fitting), 1))
            yield seeds[played : played + count]
            played += count

    def close(self) -> None:
        """Closes the instances, if any have been made."""
        if self._stepper is not None:
            self._stepper.close()

    def instances(self) -> Stepper:
        """Returns the instances that it plays on, which the first call makes."""
        if self._stepper is None:
            record, config = self._record, self._record.config
            num_envs = evaluation_instances(config, self._episodes)
            recipe = record.for_evaluation().recipe
            self._stepper = open_env(record, num_envs, 0, self._watchdog, recipe, self._others)
            self._plays_singly = instances_repeat(self._stepper, config.eval.max_episode_steps)
            self._stepper.sum_infos(config.eval.limits)
        return self._stepper

    def _round(
        self, controller: Controller, seeds: range, observe: Observer, deadline: float
    ) -> list[Episode]:
        """Plays one episode for each seed, side by side. Returns none if time runs out first."""
        stepper, ended, step = self.instances(), dict[int, Episode](), None
        playing, self.controller = np.arange(stepper.num_envs) < len(seeds), controller
        with own_globals(seeds[0]):  # A rule's constructor may draw random numbers.
            controller.begin(stepper, seeds[0])
        with own_globals(seeds[0]):
            stepper.reset(seeds[0], playing)
            for _ in range(self._record.config.eval.max_episode_steps):
                if time.monotonic() > deadline:
                    return []
                step = stepper.step(controller.act(step, playing))
                observe(step, playing)
                if step.episodes:
                    ended |= {index: one for index, one in step.episodes.items() if playing[index]}
                    if len(ended) == len(seeds):
                        break
                    playing = playing & ~(step.terminated | step.truncated)
                    stepper.pause(~playing)
        assert step is not None
        return [ended.get(index) or stepper.cut_off(step, index) for index in range(len(seeds))]


def cut_off_note(episodes: Sequence[Episode]) -> str:
    """Says how many of `episodes` were cut off, or returns "" if all of them ended."""
    if not (cut := [episode for episode in episodes if episode.is_cut_off]):
        return ""
    which = (
        "No episode ended"
        if len(cut) == len(episodes)
        else f"{len(cut)} of {len(episodes)} episodes did not end"
    )
    return (
        f"{which} within eval.max_episode_steps ({cut[0].length:,}), so the return is that of so "
        "many steps. Give episodes a length with env.max_episode_steps."
    )
