"""Plays whole episodes to score a policy: a greedy one, or the random baseline."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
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
from replayflow.pipeline.progress.scores import Summary, summarize
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.spaces import Observations, Spaces

Observer = Callable[[Step, NDArray[np.bool_]], None]
"""It is called with each step, and with which instances are still in the episode that counts."""

# The random baseline plays this many episodes. Short ones are cheap, so it goes on until it has
# this many steps, or as many episodes as an evaluation.
_LEAST_EPISODES, _ENOUGH_STEPS = 3, 500


class GreedyPolicy(Protocol):
    """What a player plays. One that has memory also has the `recall` of a `Model`."""

    def act(self, obs: Observations) -> Any:
        """Returns an action for each instance, nested as the environment takes it."""


def open_env(
    record: Record,
    num_envs: int,
    seed: int,
    watchdog: Watchdog = nullcontext,
    recipe: Recipe | None = None,
) -> Stepper:
    """Makes the run's environment, or that of `recipe`, and refuses it if its spaces differ."""
    with ExitStack() as on_error:
        stepper = start(recipe or record.recipe, num_envs, seed, watchdog)
        on_error.callback(stepper.close)
        record.spaces.require(stepper.spaces, f"the run {record.name!r}")
        on_error.pop_all()
    return stepper


class Player:
    """Plays `episodes` episodes of a policy in the environment of a run's evaluations.

    It plays in rounds, in which each instance plays exactly one episode from a fresh reset.
    Counting whichever episodes end first would favour the short ones.
    """

    def __init__(
        self,
        record: Record,
        episodes: int,
        watchdog: Watchdog = nullcontext,
        stepper: Stepper | None = None,
    ) -> None:
        """It plays on `stepper` if one is given, and otherwise makes instances of its own."""
        self.episodes, self._most_steps = episodes, record.config.eval.max_episode_steps
        self._record, self._watchdog, self._stepper = record, watchdog, stepper
        self._cut_off = self._played = 0
        if episodes and not shares_simulator(record.config):
            self.instances()

    def play(
        self,
        policy: GreedyPolicy,
        seed: int,
        observe: Observer = lambda *_: None,
        deadline: float = math.inf,
    ) -> list[Episode]:
        """Returns all the episodes, or those that end before a `deadline` by `time.monotonic`."""
        return [one for batch in self.rounds(policy, seed, observe, deadline) for one in batch]

    def rounds(
        self,
        policy: GreedyPolicy,
        seed: int,
        observe: Observer,
        deadline: float = math.inf,
        sizes: Iterable[int] | None = None,
    ) -> Iterator[list[Episode]]:
        """Yields the episodes of each round that ends before `deadline`.

        `sizes` has the number of episodes in each round. The seed and the sizes of an earlier play
        give the same episodes again.
        """
        self._cut_off = self._played = 0
        for count in self._sizes(deadline) if sizes is None else sizes:
            with own_globals(round_seed := derive_seed(seed, Stream.EVALUATE, self._played)):
                episodes = self._round(policy, round_seed, count, observe, deadline)
            if episodes is None:
                return
            self._played += count
            yield episodes

    def note(self) -> str:
        """Returns what to know before trusting the last play's score. It is usually empty."""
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
        """Closes the instances, if any have been made."""
        if self._stepper is not None:
            self._stepper.close()

    def instances(self) -> Stepper:
        """Returns the instances that it plays on, which the first call makes."""
        if self._stepper is None:
            record, config = self._record, self._record.config
            num_envs = evaluation_instances(config, self.episodes)
            recipe = record.for_evaluation().recipe
            self._stepper = open_env(record, num_envs, 0, self._watchdog, recipe)
        return self._stepper

    def _sizes(self, deadline: float) -> Iterator[int]:
        """Yields the size of each round.

        A round counts whole or not at all. So under a deadline the first has one episode, and each
        later one is sized to take half of the time that is left.
        """
        stepper, began = self.instances(), time.monotonic()
        while self._played < self.episodes:
            count = min(self.episodes - self._played, stepper.num_envs)
            if deadline < math.inf and isinstance(stepper.env, Copies):
                now = time.monotonic()
                fitting = self._played and self._played * (deadline - now) / (now - began) / 2
                count = min(count, max(int(fitting), 1))
            yield count

    def _round(
        self, policy: GreedyPolicy, seed: int, count: int, observe: Observer, deadline: float
    ) -> list[Episode] | None:
        """Plays one episode in each of `count` instances. Returns None if time runs out first."""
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


class _TooLongError(Exception):
    """A round of random actions has used up its steps."""


class _RandomPolicy:
    """Takes uniformly random legal actions, for `steps_left` steps."""

    def __init__(self, spaces: Spaces, seed: int) -> None:
        self._spaces, self._rng, self.steps_left = spaces, np.random.default_rng(seed), 0.0

    def act(self, obs: Observations) -> Any:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _TooLongError
        count = len(next(iter(obs.values())))
        return self._spaces.actions.random(count, self._spaces.legal(obs, np), self._rng)


def score_random_baseline(
    player: Player, seed: int, most_steps: float, observe: Callable[..., None]
) -> Summary | None:
    """Returns the score of uniformly random actions, which a policy has to beat.

    They may never end an episode, so it gives up and returns None if one takes over `most_steps`.
    """
    stepper, episodes = player.instances(), list[Episode]()
    policy = _RandomPolicy(stepper.spaces, seed)

    def sizes() -> Iterator[int]:
        while (left := player.episodes - len(episodes)) and (
            len(episodes) < _LEAST_EPISODES or sum(one.length for one in episodes) < _ENOUGH_STEPS
        ):
            policy.steps_left = most_steps
            # Instances that step as one array cost the same, however few of them count.
            wanted = (
                max(len(episodes), _LEAST_EPISODES) if isinstance(stepper.env, Copies) else left
            )
            yield min(left, stepper.num_envs, wanted)

    with suppress(_TooLongError):
        for played in player.rounds(policy, seed, observe, sizes=sizes()):
            episodes += played
        return summarize(episodes)
    return None
