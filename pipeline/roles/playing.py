"""Plays greedy episodes."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.envs.making import make_vector
from pipeline.envs.seeding import Stream, derive_seed
from pipeline.envs.spaces import Observations
from pipeline.envs.stepping import Episode, Step, Stepper, Watchdog
from pipeline.envs.transitions import Rows, join
from pipeline.runs.record import Record

_INSTANCES = 32

Observer = Callable[[Step, NDArray[np.bool_]], None]
"""Sees each step, and which instances are still in the episode that counts."""


class Actor(Protocol):
    def act(self, obs: Observations) -> NDArray[Any]: ...


def open_env(record: Record, num_envs: int, seed: int, watchdog: Watchdog = nullcontext) -> Stepper:
    """The run's environment, once it is known to have the run's spaces."""
    settings = record.config.env
    env = make_vector(settings, num_envs, bool(record.config.metrics.custom))
    stepper = Stepper(env, settings.aux_keys, seed, watchdog)
    record.spaces.require(stepper.spaces, f"the run {record.name!r}")
    return stepper


class Player:
    """Each instance plays exactly one episode from a fresh reset.

    Counting whichever episodes end first would favour the short ones.
    """

    def __init__(self, record: Record, episodes: int, watchdog: Watchdog = nullcontext) -> None:
        self._episodes, self._most_steps = episodes, record.config.eval.max_episode_steps
        # One instance for each collector may mean that the simulator allows no more.
        num_envs = record.config.collect.num_envs
        num_envs = 1 if num_envs == 1 else min(episodes, max(num_envs, _INSTANCES))
        self._stepper = open_env(record, num_envs, 0, watchdog)

    def play(self, actor: Actor, seed: int, observe: Observer = lambda *_: None) -> list[Episode]:
        return [episode for batch in self.rounds(actor, seed, observe) for episode in batch]

    def rounds(self, actor: Actor, seed: int, observe: Observer) -> Iterator[list[Episode]]:
        stepper = self._stepper
        for first in range(0, self._episodes, stepper.num_envs):
            stepper.reset(derive_seed(seed, Stream.EVALUATE, first))
            playing = np.arange(stepper.num_envs) < self._episodes - first
            stepper.pause(~playing)
            ended: dict[int, Episode] = {}
            for _ in range(self._most_steps):
                step = stepper.step(actor.act(stepper.obs))
                observe(step, playing)
                ended |= {index: one for index, one in step.episodes.items() if playing[index]}
                playing = playing & ~(step.terminated | step.truncated)
                if not playing.any():
                    break
                if step.episodes:
                    stepper.pause(~playing)
            for index in np.flatnonzero(playing).tolist():
                ended[index] = stepper.cut_off(step, index)
            yield [ended[index] for index in sorted(ended)]

    def close(self) -> None:
        self._stepper.close()


class Recorder:
    """Keeps the steps of one round, to give them back episode by episode."""

    def __init__(self) -> None:
        self._steps: list[Rows] = []
        self._episodes_before = 0

    def __call__(self, step: Step, playing: NDArray[np.bool_]) -> None:
        rows = {
            **step.obs,
            **{f"next_{name}": values for name, values in step.next_obs.items()},
            **{
                name: getattr(step, name)
                for name in ("action", "reward", "terminated", "truncated")
            },
            "episode": self._episodes_before + np.arange(len(playing)),
        }
        self._steps.append({name: values[playing] for name, values in rows.items()})

    def take(self) -> Rows:
        rows, self._steps = join(self._steps), []
        order = rows["episode"].argsort(kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
        # An episode that was cut off ends in a truncation too.
        rows["truncated"] |= (np.diff(rows["episode"], append=-1) != 0) & ~rows["terminated"]
        self._episodes_before = int(rows["episode"][-1]) + 1
        return rows
