"""Describes an environment that owns its loop, and that replayflow never steps."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import gymnasium

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.masks.forced_bits import check_declared_mask
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.image_detection import ImageDetector
from replayflow.pipeline.spaces.spaces import Spaces


@dataclass(frozen=True)
class ExternalEnv:
    """Describes a simulator or a machine that runs its own loop, such as a robot or a game server.

    A run of it has no collectors and no evaluator. Its steps come from `Actor`s, which also call
    the two goal functions.

    Args:
        observation_space: The Gymnasium space of an observation.
        action_space: The Gymnasium space of an action.
        compute_reward: For hindsight replay, a function of `achieved_goal, desired_goal, info` that
            returns the reward.
        compute_terminated: An optional function of the same arguments, which returns whether the
            episode ends.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    _: KW_ONLY
    compute_reward: Callable[..., Any] | None = None
    compute_terminated: Callable[..., Any] | None = None


class InferredEnv(ExternalEnv):
    """An `ExternalEnv` whose spaces nobody has declared. They were read off recorded values."""


class ExternalError(InputError):
    """Raised when an instance of an `ExternalEnv` is asked for. It carries that `env`."""

    def __init__(self, env: ExternalEnv) -> None:
        super().__init__("The environment is an ExternalEnv, which only an Actor can step.")
        self.env = env


def external_spaces(env: ExternalEnv, settings: EnvSettings) -> tuple[Spaces, list[str]]:
    """The spaces of an `ExternalEnv`, and notes on what was guessed about them.

    Nobody knows yet whether actors will give masks, so the rows get room for them.
    """
    for key in ("wrappers", "max_episode_steps"):
        if getattr(settings, key):
            raise InputError(f"env.{key} cannot apply to an ExternalEnv, which you step yourself.")
    spaces = Spaces.of(env.observation_space, env.action_space, settings)
    spaces = spaces.as_inferred() if isinstance(env, InferredEnv) else spaces
    if settings.check and spaces.mask is not None:
        check_declared_mask(spaces, env.observation_space)
    if spaces.actions.choices and spaces.mask is None:
        spaces = spaces.with_info_mask()
    images = ImageDetector(spaces, settings.images)
    cameras = {part.name for part in spaces.parts if part.is_large_image}
    return images.judged(), [text for name, text in images.doubts().items() if name not in cameras]
