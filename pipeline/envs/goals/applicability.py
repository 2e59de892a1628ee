"""Decides whether hindsight can apply to an environment, by trying its goal functions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import BaseModel

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.goals.counterfactuals import check_rewards_at_goals, ends_at_goal
from replayflow.pipeline.envs.goals.real_steps import RealSteps, RewardAudit
from replayflow.pipeline.envs.goals.rules import ACHIEVED, DESIRED, GoalRules, has_goal_keys
from replayflow.pipeline.envs.infos import SUCCESS_KEYS
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.envs.make.instances import call_inside
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces

_IGNORES_THE_GOAL = (
    "compute_reward gives the same whether or not desired_goal is the achieved goal, so a "
    "relabelled goal is never met. It must compare its two arguments. If only the end of the "
    "episode depends on the goal, add a compute_terminated."
)


class GoalFacts(BaseModel):
    """What the check has found out about an environment that has a goal environment's keys."""

    obstacle: str | None = None
    """Why its steps cannot be relabelled, or None if they can."""
    doubts: list[str] = []
    """Notes on its goal functions that do not rule hindsight out."""


def check_goals(stepper: Stepper, steps: Sequence[Step], settings: EnvSettings) -> GoalFacts:
    """Compares the goal functions with real steps, and with steps under other goals.

    `steps` are random ones of `stepper`, with their `infos`. The stepper is reset and stepped
    further.
    """
    if obstacle := _obstacle_in(stepper.spaces):
        return GoalFacts(obstacle=obstacle)
    rules, audit = GoalRules(stepper.env, stepper.folder, is_playing=False), RewardAudit(True)
    try:
        episodes = list(_episodes(rules, steps))
        for real, _ in episodes:
            audit.see(real)
        doubts = _doubts(rules, episodes)
        if _ignores_the_goal(rules, reals := [real for real, _ in episodes]):
            # A trial gives an answer only if the simulator reacts to its goal.
            reacts = call_inside(stepper, ends_at_goal, settings) is not None
            if reacts or _reads_success(rules, reals[0]):
                return GoalFacts(obstacle=_IGNORES_THE_GOAL)
            doubts.append(_IGNORES_THE_GOAL)
        call_inside(stepper, check_rewards_at_goals, settings)
    except InputError as error:
        return GoalFacts(obstacle=str(error))
    return GoalFacts(doubts=doubts)


def check_external_goals(spaces: Spaces, env: ExternalEnv) -> GoalFacts | None:
    """The facts of an `ExternalEnv`'s goals, or None if it has no goals.

    Its functions cannot be tried, since they may need an `info` that only an actor has.
    """
    if not has_goal_keys(spaces):
        return None
    missing = None if env.compute_reward else "The ExternalEnv has no compute_reward."
    return GoalFacts(obstacle=_obstacle_in(spaces) or missing)


def _obstacle_in(spaces: Spaces) -> str | None:
    """Why the spaces alone rule hindsight out, or None if they do not."""
    parts = {part.name: part for part in spaces.parts}
    if not parts.keys() >= {ACHIEVED, DESIRED}:
        return "achieved_goal and desired_goal must each be one array."
    achieved, desired = parts[ACHIEVED], parts[DESIRED]
    if desired.aux:
        return "desired_goal is in env.aux_keys, so no network sees it."
    forms = [(part.shape, part.allowed_values) for part in (achieved, desired)]
    casting = "same_kind" if np.dtype(desired.dtype).kind == "f" else "safe"
    if forms[0] != forms[1] or not np.can_cast(achieved.dtype, desired.dtype, casting):  # type: ignore[arg-type]
        return "achieved_goal cannot stand in for desired_goal, whose space is another."
    return None


def _episodes(rules: GoalRules, steps: Sequence[Step]) -> Iterator[tuple[RealSteps, bool]]:
    """Each instance's episodes in `steps`, finished or not, and whether each has terminated."""
    for index in range(len(steps[0].valid)):
        episode: list[Step] = []
        for step in steps:
            episode += [step] if step.valid[index] else []
            if episode and (index in step.episodes or step is steps[-1]):
                achieved = np.array([one.next_obs[ACHIEVED][index] for one in episode])
                seen = [episode[0].obs, *(one.next_obs for one in episode)]
                desired = np.array([obs[DESIRED][index] for obs in seen])
                infos = [one.info_of(index) for one in episode]
                given = np.array([one.reward[index] for one in episode])
                yield RealSteps.of(rules, achieved, desired, infos, given), step.terminated[index]
                episode = []


def _ignores_the_goal(rules: GoalRules, episodes: Sequence[RealSteps]) -> bool:
    """Whether the functions answer alike for every goal, as when they read the simulator's own."""
    if all(np.array_equal(real.achieved, real.goals) for real in episodes):
        return False
    for real in episodes:
        exact, others = real.achieved.astype(real.goals.dtype), [real.goals]
        if exact.dtype.kind == "f":  # The steps may all have stayed within the goal's tolerance.
            others.append(exact + 1000 * (real.goals - exact))
        for function in (rules.rewards, rules.endings):
            at_goal: Any = function(real.achieved, exact, real.infos)
            for goals in others:
                with suppress(InputError):  # A goal beyond its space may be refused.
                    if np.any(function(real.achieved, goals, real.infos) != at_goal):
                        return False
    return True


def _reads_success(rules: GoalRules, real: RealSteps) -> bool:
    """Whether `compute_reward` goes by an `info` that says if the real goal was met."""
    flipped = [
        {**info, **{key: not np.all(info[key]) for key in SUCCESS_KEYS if key in info}}
        for info in real.infos
    ]
    return bool((rules.rewards(real.achieved, real.goals, flipped) != real.explained).any())


def _doubts(rules: GoalRules, episodes: Sequence[tuple[RealSteps, bool]]) -> list[str]:
    """Notes on where the goal functions disagree with real steps in ways that may be sound."""
    given, computed = np.hstack([(real.given, real.explained) for real, _ in episodes])
    doubts = []
    if (wrong := ~np.isclose(computed, given, rtol=1e-3, atol=1e-4)).any():
        doubts.append(
            f"compute_reward disagrees with step in {wrong.sum():,} of {len(wrong):,} steps: it "
            f"gave {computed[wrong][0]:g} where step gave {given[wrong][0]:g}. That difference was "
            "not seen to depend on the goal, so a relabelled reward keeps it, as it would the cost "
            "of a collision."
        )
    for real, terminated in episodes:
        endings = rules.endings(real.achieved, real.goals, real.infos)
        if endings is not None and endings[: -1 if terminated else None].any():
            doubts.append(
                "compute_terminated is true of a step that did not terminate. If that is the rule, "
                "hindsight disregards it, and ends copies only where real episodes end."
            )
            break
    return doubts
