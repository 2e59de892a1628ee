"""Exercises an environment, and says what is wrong with it before a run depends on it."""

import dataclasses
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import lz4.block
import numpy as np
from pydantic import BaseModel, Field

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.references import is_foreign
from replayflow.pipeline.envs.check.interface import ObservationCheck, check_partial_reset
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.goals.applicability import (
    GoalFacts,
    check_external_goals,
    check_goals,
)
from replayflow.pipeline.envs.goals.rules import has_goal_keys
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.external import ExternalError, external_spaces
from replayflow.pipeline.envs.make.function import FunctionEnv, FunctionVectorEnv
from replayflow.pipeline.envs.make.instances import (
    call_inside,
    ending_children_at_exit,
    make_vector,
)
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.masks.forced_bits import check_forced_bits
from replayflow.pipeline.envs.probe.other_episodes import check_wrappers
from replayflow.pipeline.envs.probe.second_instance import check_vector_members, shared_state
from replayflow.pipeline.envs.probe.trace import BRIEF, THOROUGH
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Episode, Step
from replayflow.pipeline.envs.worlds.checks import check_agents
from replayflow.pipeline.envs.worlds.facts import AgentFacts, agent_facts
from replayflow.pipeline.envs.worlds.seating import Worlds
from replayflow.pipeline.envs.worlds.stepping import stepper_class
from replayflow.pipeline.errors import InputError, SimulatorError
from replayflow.pipeline.spaces.image_detection import ImageDetector
from replayflow.pipeline.spaces.legends import Legend, legends_of
from replayflow.pipeline.spaces.spaces import Spaces, leaves
from replayflow.pipeline.usercode.loading import blame, users_traceback

_QUICK_STEPS = 3
_SEARCHING_STEPS = 200
"""Steps for what shows only now and then: a goal that is reached, or an action past a set."""
_FULL_STEPS = 1000
_FULL_SECONDS = 10
_PATIENCE_SECONDS = 10
_EVALUATION_INSTANCES = 32
_KNOWN_APART = (
    "gymnasium.envs.",
    "ale_py.",
    "replayflow.pipeline.envs.copies",
    "replayflow.pipeline.envs.make.scalar",
)
"""The modules whose instances are known to share nothing. Some of them take long to make."""
_PROCESS = "Set env.exclusive=process, which gives each instance a process of its own."
_MACHINE = "Set env.exclusive=machine: one instance then collects and plays the evaluations."


class EnvFacts(BaseModel):
    """What a try of an environment has shown. A run's settings are resolved from it."""

    spaces: Spaces
    fixed_num_envs: int | None = None
    """The number of instances, if the environment decides it."""
    steps: int = 0
    episodes: int = 0
    """The steps that the check took, and the episodes that ended in them."""
    reports_outcome: bool = False
    is_vector: bool = False
    is_external: bool = False
    doubts: list[str] = []
    """Notes on what was guessed about `spaces`, which the user should confirm."""
    goals: GoalFacts | None = None
    agents: AgentFacts | None = None
    """Only a PettingZoo environment has these."""
    legends: dict[str, Legend] = Field({}, exclude=True)
    """The bounds and names of the spaces' Boxes."""
    clips_rewards: bool = Field(False, exclude=True)
    """Whether the environment would have clipped its rewards itself, as Atari's does."""
    compressed_shares: dict[str, float] = Field({}, exclude=True)
    """For each part, the share of its size that the last observations had once compressed."""


class _Opened(NamedTuple):
    """An environment that has been made for the check."""

    stepper: Stepper
    asked: int
    """The number of instances that it was asked to have."""
    observations: ObservationCheck


def validate_env(env: Any, **kwargs: Any) -> None:
    """Checks an environment with random steps, and raises a `ValueError` for its first fault.

    What is irregular but does not harm training, such as a value beyond its bounds, is only a
    warning.

    Args:
        env: The environment, as for `Config.load`. An instance that is already made will do too,
            and stays open.
        kwargs: The arguments to make it with.
    """
    is_made = hasattr(env, "step") and not isinstance(env, type | FunctionEnv)
    if is_made:
        config = Config.load(env=lambda: env, collect={"num_envs": 1})
    else:
        config = (
            env if isinstance(env, Config) else Config.load(env=env, set={"env.kwargs": kwargs})
        )
    check_env(config, thorough=True, borrowed=is_made)


def check_env(
    config: Config,
    *,
    thorough: bool,
    recipe: Recipe | None = None,
    local: bool = False,
    borrowed: bool = False,
) -> EnvFacts:
    """Makes and steps an environment, refuses what training cannot use, and returns its facts.

    A `thorough` check runs for longer, and also notes where observations depart from their space's
    dtype and bounds. `local` says that all roles of the run share one process. A `borrowed`
    environment is the only instance that there is, and is not closed.
    """
    recipe = recipe or Recipe.of(config)
    with own_globals(0), ExitStack() as stack:
        began = time.monotonic()
        try:
            opened = _open(config, recipe, ExitStack() if borrowed else stack, thorough)
        except ExternalError as external:
            found, doubts = external_spaces(external.env, recipe.settings)
            goals = check_external_goals(found, external.env)
            legends = legends_of(external.env.observation_space, external.env.action_space)
            return EnvFacts(
                spaces=found, is_external=True, doubts=doubts, goals=goals, legends=legends
            )
        patience = _PATIENCE_SECONDS + 3 * (time.monotonic() - began)
        stepper = opened.stepper
        with _suggesting_picks(stepper.spaces):
            facts = _exercise(opened, config, recipe, thorough)
        if thorough and (goals := facts.goals):
            for doubt in (
                [f"Hindsight cannot apply. {goals.obstacle}"] if goals.obstacle else goals.doubts
            ):
                warnings.warn(doubt, stacklevel=3)
        if recipe.settings.check:
            with blaming("step"):
                check_forced_bits(stepper)
            with blaming("the environment"), time_limit(config.collect.step_timeout_seconds):
                effort = THOROUGH if thorough else BRIEF
                for check in () if facts.agents else (check_vector_members, check_wrappers):
                    call_inside(stepper, check, recipe.settings, effort)
            if not borrowed:
                _check_a_second(config, recipe, stepper, local, thorough, patience)
    return facts


def evaluation_instances(config: Config, episodes: int) -> int:
    """The number of instances that play an evaluation of `episodes` episodes side by side."""
    # One instance for each collector may mean that the simulator allows no more.
    is_costly = config.env.exclusive or is_foreign(str(config.env.id))
    is_scarce = config.collect.num_envs == 1 or is_costly
    return min(episodes, max(config.collect.num_envs, 1 if is_scarce else _EVALUATION_INSTANCES))


def check_for_evaluation(config: Config, recipe: Recipe, episodes: int) -> Spaces:
    """Runs the quick check on the instances that will play `episodes`, and returns their spaces."""
    num_envs = evaluation_instances(config, episodes)
    collect = config.collect.model_copy(update={"num_envs": num_envs, "collectors": 0})
    replay = config.replay.model_copy(update={"hindsight": 0})
    alone = config.model_copy(update={"collect": collect, "replay": replay})
    facts = check_env(alone, thorough=False, recipe=recipe)
    check_agents(alone, facts.agents)
    return facts.spaces


@ending_children_at_exit()
def _open(config: Config, recipe: Recipe, stack: ExitStack, thorough: bool) -> _Opened:
    """Makes one instance of a single environment, or a few of a vector one. `stack` closes it."""
    asked = min(config.collect.num_envs, 3)
    with blaming("making the environment"):
        env, folder = make_vector(recipe, asked, 1)
        if isinstance(env, FunctionVectorEnv) and env.num_envs == asked:
            # With a number of instances that is no other size, a misplaced batch axis shows.
            sizes = {n for _, leaf in leaves(env.single_observation_space) for n in leaf.shape}
            asked = next(count for count in range(7, 1000) if count not in sizes)
            env, folder = make_vector(recipe, asked)

    @stack.callback
    def close() -> None:
        with folder:
            env.close()

    observations = ObservationCheck(env, recipe.settings, gives_notes=thorough)
    watchdog = partial(time_limit, config.collect.step_timeout_seconds)
    with blaming("reset"):
        stepper = stepper_class(env)(env, recipe.settings, 0, watchdog, folder)
    return _Opened(stepper, asked, observations)


def _exercise(opened: _Opened, config: Config, recipe: Recipe, thorough: bool) -> EnvFacts:
    """Takes random steps, and checks the observations, a partial reset and the goal functions."""
    stepper, asked, observations = opened
    env, images = stepper.env, ImageDetector(stepper.spaces, recipe.settings.images)
    rng, episodes, steps = np.random.default_rng(0), list[Episode](), 0
    deadline = time.monotonic() + (_FULL_SECONDS if thorough else 1)
    has_goals = has_goal_keys(stepper.spaces) and not isinstance(env, Worlds)
    may_relabel = config.replay.hindsight != 0 and has_goals
    seen: list[Step] | None = [] if may_relabel else None
    if seen is not None:
        stepper.keep_infos()
    images.see(stepper.obs)
    wanted = (
        _FULL_STEPS if thorough else _SEARCHING_STEPS if may_relabel or stepper.spaces.sets else 0
    )
    while steps < _QUICK_STEPS or (
        (steps < wanted or images.wants_more(steps)) and time.monotonic() < deadline
    ):
        with blaming("step"):
            step = stepper.step(stepper.random_actions(rng))
        observations.see("step", step.next_obs)
        images.see(step.next_obs)
        episodes += step.episodes.values()
        steps += 1
        if seen is not None:
            seen.append(step)
    is_vector = not isinstance(env, Copies)
    if is_vector:
        with blaming("reset of some instances"):
            check_partial_reset(stepper, _FULL_STEPS if thorough else 1)
    with blaming("a trial of the goals"), time_limit(config.collect.step_timeout_seconds):
        goals = check_goals(stepper, seen, recipe.settings) if seen else None
    agents = None
    if isinstance(env, Worlds):
        with blaming("step"), time_limit(config.collect.step_timeout_seconds), stepper.folder:
            agents = agent_facts(env)
    return EnvFacts(
        spaces=images.judged(),
        fixed_num_envs=env.num_envs if is_vector and env.num_envs != asked else None,
        steps=steps * env.num_envs,
        episodes=len(episodes),
        reports_outcome=any(episode.outcome is not None for episode in episodes),
        is_vector=is_vector,
        doubts=[*images.doubts().values(), *(agents.doubts if agents else ())],
        agents=agents,
        goals=goals,
        legends=legends_of(env.single_observation_space, env.single_action_space),
        clips_rewards=recipe.clips_rewards(),
        compressed_shares={
            name: len(lz4.block.compress(values[0].tobytes())) / max(values[0].nbytes, 1)
            for name, values in step.next_obs.items()
        },
    )


def _check_a_second(
    config: Config, recipe: Recipe, first: Stepper, local: bool, thorough: bool, patience: float
) -> None:
    """Refuses an environment of which the run needs two instances, if two cannot run together.

    The second is made where the run will make it: in this process, or in one of its own. If it
    fails here, it is tried apart too, so that the error can name the `env.exclusive` that helps.
    `patience` is the time in seconds that making it may take.
    """
    exclusive = recipe.settings.exclusive
    several_in_a_role = isinstance(first.env, Copies) and config.collect.num_envs > 1
    several_roles = config.collect.collectors + bool(config.eval.episodes) > 1
    if exclusive == "machine" or not (several_in_a_role or several_roles):
        return
    if all(type(layer).__module__.startswith(_KNOWN_APART) for layer in layers(first.env)):
        return

    def fault_of(recipe: Recipe) -> str | None:
        with ExitStack() as stack:
            try:
                with time_limit(patience, f"no answer within {patience:.0f} s"):
                    second = _open(config, recipe, stack, thorough=False).stepper
            except InputError as error:
                return f"A second instance of the environment cannot run beside the first: {error}"
            first.spaces.require(second.spaces, "another instance")
            if list(layers(first.env))[-1] is list(layers(second.env))[-1]:
                return (
                    f"{recipe.settings.id} returns the same object each time, but every instance "
                    "needs its own. Make a new one in each call."
                )
            with blaming("step"):
                finding = shared_state(first, second, THOROUGH if thorough else BRIEF)
        return finding and (
            f"The environment's instances share state: {finding}. "
            "If that is meant, set env.check=false."
        )

    def apart() -> Recipe:
        settings = recipe.settings.model_copy(update={"exclusive": "process"})
        return dataclasses.replace(recipe, settings=settings)

    if (fault := fault_of(recipe)) is None:
        return
    if exclusive is not None or fault_of(apart()) is not None:
        raise InputError(f"{fault}\n{_MACHINE}")
    if several_in_a_role or local:
        raise InputError(f"{fault}\n{_PROCESS}")


@contextmanager
def _suggesting_picks(spaces: Spaces) -> Iterator[None]:
    """Names `env.picks` in a simulator's failure, if a random action may have missed its set."""
    try:
        yield
    except InputError as error:
        actions = spaces.actions
        if not (spaces.sets and error.__cause__) or actions.picks or actions.vector_shape:
            raise
        key = spaces.sets[0].name.removeprefix("obs.")
        raise InputError(
            f"{error}\nIf the action is the index of a member of the set, set env.picks={key}."
        ) from error.__cause__


@contextmanager
def blaming(doing: str) -> Iterator[None]:
    """Turns a simulator's error into an `InputError` that says what it was `doing`.

    The message holds the simulator's own traceback.
    """
    try:
        yield
    except InputError:
        raise
    except SimulatorError as error:
        raise InputError(f"{doing} failed: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{doing} failed: {blame(error)}{users_traceback(error)}") from error


@contextmanager
def time_limit(seconds: float, complaint: str = "") -> Iterator[None]:
    """Raises a `TimeoutError` inside the block after `seconds`, to interrupt a simulator that
    hangs.

    Outside the main thread it does nothing, since only that thread can be interrupted.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError(
            complaint or f"no answer within collect.step_timeout_seconds ({seconds:g})"
        )

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
