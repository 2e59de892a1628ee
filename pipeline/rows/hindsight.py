"""Hindsight replay (Andrychowicz et al. 2017), with goals from later in the same episode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import generators_of, undone
from replayflow.pipeline.envs.goals.counterfactuals import ends_at_goal
from replayflow.pipeline.envs.goals.real_steps import (
    GoalEndings,
    RealSteps,
    RewardAudit,
    shortfalls,
)
from replayflow.pipeline.envs.goals.rules import ACHIEVED, DESIRED, GoalRules, Goals, Numbers
from replayflow.pipeline.envs.make.external import ExternalError
from replayflow.pipeline.envs.make.instances import call_inside, start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.adder import EpisodeBuffer, EpisodeBuffers
from replayflow.pipeline.rows.n_step import NStep

# An episode that never ends would otherwise be kept whole, and never be relabelled.
_LONGEST_BUFFER = 1000


class Hindsight:
    """The adder that gives real transitions, and `copies` relabelled ones of each.

    The real ones come as they close, and the copies when their episode has ended. A copy's goal is
    one that the episode achieved at that step or a later one. The copy holds that goal over its
    whole n-step window, and ends at the first step that terminates under it. An episode that shows
    `compute_reward` to be wrong gets no copies, and raises an `InputError`.
    """

    def __init__(
        self,
        real: NStep,
        copies: int,
        rules: GoalRules,
        rng: np.random.Generator,
        ends_at_goal: bool | None = None,
    ) -> None:
        """`ends_at_goal` is whether reaching a goal ends an episode, if a trial has shown that."""
        self._endings = GoalEndings(rules, ends_at_goal)
        self._audit = RewardAudit(rules.is_external)
        self._real, self._copies, self._rules, self._rng = real, copies, rules, rng
        self._buffers, self._ready = EpisodeBuffers(), list[Rows]()

    def __len__(self) -> int:
        return len(self._real) + sum(len(rows["reward"]) for rows in self._ready)

    def push(self, step: Step) -> None:
        """Takes a step, and relabels the episodes that it ends."""
        self._real.push(step)
        self._relabel(self._buffers.extend(step, _LONGEST_BUFFER))

    def cut_off(self) -> None:
        """Truncates and relabels the episodes that are under way."""
        self._real.cut_off()
        self._relabel(self._buffers.cut_off())

    def take(self) -> Rows | None:
        """Gives up the real rows that are ready, followed by the copies."""
        parts, self._ready = [rows for rows in (self._real.take(), *self._ready) if rows], []
        return join(parts) if parts else None

    def _relabel(self, buffers: Sequence[EpisodeBuffer]) -> None:
        for buffer in buffers:
            try:
                self._ready.append(self._copies_of(buffer))
            finally:  # An actor outlives an error in the environment's functions.
                buffer.discard(len(buffer))

    def _copies_of(self, buffer: EpisodeBuffer) -> Rows:
        """Returns the relabelled copies of all the steps in `buffer`."""
        obs, count, gamma = buffer.observations(), len(buffer), self._real.gamma
        # Each copy begins at the step `first`, and has the goal that the step `source` achieved.
        first = np.arange(count).repeat(self._copies)
        source = self._rng.integers(first, count)
        goals = obs[ACHIEVED][1:].astype(obs[DESIRED].dtype)
        # A row for each copy, and a column for each step of its window.
        offsets = np.arange(min(self._real.n_step, count))
        steps = np.minimum(first[:, None] + offsets, count - 1)
        # The user's functions are asked only once about each pair of a step and a goal.
        pairs, places = np.unique(steps * count + source[:, None], return_inverse=True)
        with self._rules.leaving_no_trace():
            judged = self._judged(buffer, obs, pairs // count, goals[pairs % count])
        rewards, endings = (values[places.reshape(steps.shape)] for values in judged)
        counted = (first[:, None] + offsets < count) & (endings.cumsum(axis=1) == endings)
        rewards = rewards.clip(-1, 1) if self._real.clip_rewards else rewards
        lengths = counted.sum(axis=1)
        return {
            **{name: values[first] for name, values in (obs | buffer.actions()).items()},
            **{f"next_{name}": values[first + lengths] for name, values in obs.items()},
            DESIRED: goals[source],
            f"next_{DESIRED}": goals[source],
            "reward": ((rewards * counted) @ gamma**offsets).astype(np.float32),
            "discount": (~endings.any(axis=1) * gamma**lengths).astype(np.float32),
        }

    def _judged(
        self, buffer: EpisodeBuffer, obs: Rows, steps: NDArray[np.intp], goals: Goals
    ) -> tuple[Numbers, NDArray[np.bool_]]:
        """Returns the reward of each of `steps` under its goal, and whether it then terminates."""
        achieved, infos = (
            obs[ACHIEVED][1:],
            [step.info_of(buffer.instance) for step in buffer.steps],
        )
        real = RealSteps.of(self._rules, achieved, obs[DESIRED], infos, buffer.rewards())
        self._audit.see(real)
        outcome = buffer.steps[-1].episodes[buffer.instance].outcome if buffer.terminated else None
        met_own_goal = self._endings.see(real, buffer.terminated, outcome)
        asked = (achieved[steps], goals, [infos[step] for step in steps.tolist()])
        rewards = self._rules.rewards(*asked)
        endings = self._endings.under(*asked, shortfalls(rewards, real.best[steps]))
        if buffer.terminated and not met_own_goal:  # It would have ended under every goal.
            endings |= steps == len(buffer) - 1
        # What `compute_reward` leaves out of a real reward, such as a collision's cost, stays in.
        return rewards + (real.given - real.explained)[steps], endings


@contextmanager
def open_rules(recipe: Recipe, playing: Stepper | None) -> Iterator[tuple[GoalRules, bool | None]]:
    """Yields the environment's goal functions, and whether reaching a goal ends an episode.

    The second is found by a trial, and is None if that shows nothing. `playing` is the stepper
    whose steps will be relabelled, if there is one. The functions are those of a spare instance,
    if the simulator is known to allow one. Otherwise the trial is made on `playing` before it
    begins to collect, and the functions are called on a stand-in for it.
    """
    if playing is not None:
        playing.keep_infos()
    if playing is not None and not _allows_a_spare(recipe, playing):
        with own_globals(0):
            ends = call_inside(playing, ends_at_goal, recipe.settings)
        playing.reset(playing.seed)
        yield GoalRules(playing.env, playing.folder), ends
        return
    with ExitStack() as stack:
        try:
            with own_globals(0), undone(generators_of(playing.env) if playing else []):
                spare = stack.enter_context(closing(start(recipe, 1, 0)))
                ends = call_inside(spare, ends_at_goal, recipe.settings)
            rules = GoalRules(spare.env, spare.folder, is_playing=False)
        except ExternalError as external:  # Its functions may be methods of the live system.
            rules, ends = GoalRules(external.env), None
        yield rules, ends


def _allows_a_spare(recipe: Recipe, playing: Stepper) -> bool:
    has_several = isinstance(playing.env, Copies) and playing.num_envs > 1
    return has_several or recipe.settings.exclusive == "process"
