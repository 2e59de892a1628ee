"""Plays greedy episodes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.check.checks import evaluation_instances
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.seeding import Stream, derive_seed, own_globals
from replayflow.pipeline.envs.stepping import Episode, Step, Stepper, Watchdog
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.spaces import Observations

Observer = Callable[[Step, NDArray[np.bool_]], None]
"""Sees each step, and which instances are still in the episode that counts."""


class Greedy(Protocol):
    def act(self, obs: Observations) -> Any: ...


def open_env(
    record: Record,
    num_envs: int,
    seed: int,
    watchdog: Watchdog = nullcontext,
    recipe: Recipe | None = None,
) -> Stepper:
    """The run's environment, once it is known to have the run's spaces."""
    with ExitStack() as on_error:
        stepper = start(recipe or record.recipe, num_envs, seed, watchdog)
        on_error.callback(stepper.close)
        record.spaces.require(stepper.spaces, f"the run {record.name!r}")
        on_error.pop_all()
    return stepper


class Player:
    """Each instance plays exactly one episode from a fresh reset.

    Counting whichever episodes end first would favour the short ones.
    """

    def __init__(
        self,
        record: Record,
        episodes: int,
        watchdog: Watchdog = nullcontext,
        stepper: Stepper | None = None,
    ) -> None:
        """Without `stepper` it makes its own instances."""
        self.episodes, self._most_steps = episodes, record.config.eval.max_episode_steps
        self._record, self._watchdog, self._stepper = record, watchdog, stepper
        self._cut_off = self._played = 0
        if episodes and not shares_simulator(record.config):
            self.instances()

    def play(
        self,
        policy: Greedy,
        seed: int,
        observe: Observer = lambda *_: None,
        deadline: float = math.inf,
    ) -> list[Episode]:
        """With a `deadline` by `time.monotonic`, as many episodes as end before it."""
        return [one for batch in self.rounds(policy, seed, observe, deadline) for one in batch]

    def rounds(
        self,
        policy: Greedy,
        seed: int,
        observe: Observer,
        deadline: float = math.inf,
        sizes: Iterable[int] | None = None,
    ) -> Iterator[list[Episode]]:
        """The `sizes` of an earlier play's rounds give the same episodes."""
        self._cut_off = self._played = 0
        for count in self._sizes(deadline) if sizes is None else sizes:
            with own_globals(round_seed := derive_seed(seed, Stream.EVALUATE, self._played)):
                episodes = self._round(policy, round_seed, count, observe, deadline)
            if episodes is None:
                return
            self._played += count
            yield episodes

    def note(self) -> str:
        """What to know about the last play before trusting its score."""
        notes = []
        if self._cut_off:
            which = (
                "No episode ended"
                if self._cut_off == self._played
                else f"{self._cut_off} of {self._played} episodes did not end"
            )
            notes.append(
                f"{which} within eval.max_episode_steps ({self._most_steps:,}), so the return is "
                "that of so many steps. Give episodes a length with env.max_episode_steps."
            )
        if self._played < self.episodes:
            notes.append(
                f"{self._played} of {self.episodes} closing episodes fitted into the time limit. "
                "`replayflow evaluate` plays them all."
            )
        return " ".join(notes)

    def close(self) -> None:
        if self._stepper is not None:
            self._stepper.close()

    def instances(self) -> Stepper:
        if self._stepper is None:
            record, config = self._record, self._record.config
            num_envs = evaluation_instances(config, self.episodes)
            recipe = record.for_evaluation().recipe
            self._stepper = open_env(record, num_envs, 0, self._watchdog, recipe)
        return self._stepper

    def _sizes(self, deadline: float) -> Iterator[int]:
        """A round counts whole or not at all, so one is sized to take half the time left."""
        stepper, began = self.instances(), time.monotonic()
        while self._played < self.episodes:
            count = min(self.episodes - self._played, stepper.num_envs)
            if deadline < math.inf and isinstance(stepper.env, Copies):
                now = time.monotonic()
                fitting = self._played and self._played * (deadline - now) / (now - began) / 2
                count = min(count, max(int(fitting), 1))
            yield count

    def _round(
        self, policy: Greedy, seed: int, count: int, observe: Observer, deadline: float
    ) -> list[Episode] | None:
        stepper = self.instances()
        playing = np.arange(stepper.num_envs) < count
        stepper.reset(seed, playing)
        ended, states = dict[int, Episode](), RecurrentStates(stepper.spaces.actions)
        for _ in range(self._most_steps):
            if time.monotonic() > deadline:
                return None
            step = stepper.step(policy.act(states.see(policy, stepper.obs)))
            states.follow(step)
            observe(step, playing)
            if step.episodes:
                ended |= {index: one for index, one in step.episodes.items() if playing[index]}
                if len(ended) == count:
                    break
                playing = playing & ~(step.terminated | step.truncated)
                stepper.pause(~playing)
        self._cut_off += count - len(ended)
        return [ended.get(index) or stepper.cut_off(step, index) for index in range(count)]


class Recorder:
    """Keeps the steps of one round, to give them back episode by episode."""

    def __init__(self) -> None:
        self._steps: list[Rows] = []
        self._episodes_before = 0

    def __call__(self, step: Step, playing: NDArray[np.bool_]) -> None:
        rows = {
            **step.obs,
            **{f"next_{name}": values for name, values in step.next_obs.items()},
            **step.action,
            **{name: getattr(step, name) for name in ("reward", "terminated", "truncated")},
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
