"""Whether hindsight can apply to an environment, and whether its goal functions agree with it."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from pipeline.envs.external import ExternalEnv
from pipeline.envs.goals import ACHIEVED, DESIRED, GoalRules, has_goal_keys
from pipeline.envs.spaces import Spaces
from pipeline.envs.stepping import Step
from pipeline.errors import InputError


class GoalFindings(BaseModel):
    """Of an environment whose observation has a goal environment's keys."""

    obstacle: str | None = None
    """Why its steps cannot be relabelled."""
    doubts: list[str] = []


def check_goals(spaces: Spaces, rules: GoalRules, steps: Sequence[Step]) -> GoalFindings:
    """`steps` are random ones, with their `infos`."""
    if obstacle := _obstacle_in(spaces):
        return GoalFindings(obstacle=obstacle)
    try:
        return GoalFindings(doubts=_disagreements(rules, steps))
    except InputError as error:
        return GoalFindings(obstacle=str(error))


def check_external_goals(spaces: Spaces, env: ExternalEnv) -> GoalFindings | None:
    """Its functions cannot be tried, since they may need an `info` that only an actor has."""
    if not has_goal_keys(spaces):
        return None
    missing = None if env.compute_reward else "The ExternalEnv has no compute_reward."
    return GoalFindings(obstacle=_obstacle_in(spaces) or missing)


def _obstacle_in(spaces: Spaces) -> str | None:
    parts = {part.name: part for part in spaces.parts}
    if not parts.keys() >= {ACHIEVED, DESIRED}:
        return "achieved_goal and desired_goal must each be one array."
    achieved, desired = parts[ACHIEVED], parts[DESIRED]
    if desired.aux:
        return "desired_goal is in env.aux_keys, so no network sees it."
    forms = [(part.shape, part.starts, part.sizes) for part in (achieved, desired)]
    casting = "same_kind" if np.dtype(desired.dtype).kind == "f" else "safe"
    if forms[0] != forms[1] or not np.can_cast(achieved.dtype, desired.dtype, casting):  # type: ignore[arg-type]
        return "achieved_goal cannot stand in for desired_goal, whose space is another."
    return None


def _disagreements(rules: GoalRules, steps: Sequence[Step]) -> list[str]:
    columns = (
        (s.next_obs[ACHIEVED], s.obs[DESIRED], s.next_obs[DESIRED], s.reward, s.terminated)
        for s in steps
    )
    valid = np.concatenate([step.valid for step in steps])
    achieved, before, after, given, terminated = (
        np.concatenate(column)[valid] for column in zip(*columns, strict=True)
    )
    infos = [step.info_of(index) for step in steps for index in np.flatnonzero(step.valid).tolist()]
    goals, computed = rules.own_goals(achieved, before, after, infos, given)
    doubts = []
    if (wrong := ~np.isclose(computed, given, rtol=1e-3, atol=1e-4)).any():
        doubts.append(
            f"compute_reward disagrees with step in {wrong.sum():,} of {len(wrong):,} steps: it "
            f"gave {computed[wrong][0]:g} where step gave {given[wrong][0]:g}. Hindsight adds that "
            "difference to a relabelled reward, which is right only if it does not depend on the "
            "goal. Otherwise make the two agree, or set replay.hindsight=0."
        )
    endings = rules.endings(achieved, goals, infos)
    if endings is not None and (endings & ~terminated).any():
        doubts.append(
            "compute_terminated is true of a step that did not terminate, so hindsight would end "
            "episodes that the environment does not. Make the two agree."
        )
    return doubts
