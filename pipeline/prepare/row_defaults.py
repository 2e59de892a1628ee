"""Settles which kind of row a new run has, and refuses a kind that cannot apply."""

import warnings
from typing import Any

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.errors import InputError

_COPIES = 4
_SEQUENCE_STEPS = 16
_WITH_MEMORY = "With agent.memory, a row's stored state would belong to its real goal."


def row_defaults(given: Config, config: Config, findings: EnvFacts) -> dict[str, Any]:
    """`given` holds the user's own settings, and `config` the other defaults too."""
    copies = _copies(config, findings)
    defaults: dict[str, Any] = {"replay.hindsight": copies}
    has_images = any(part.is_image for part in findings.spaces.parts)
    if copies and not has_images and not given.gives("replay.capacity"):
        defaults["replay.capacity"] = config.replay.capacity * (1 + copies)
    return defaults | (_sequence_defaults(given, config) if config.agent.memory else {})


def check_sequences(config: Config) -> None:
    sequence, burn_in = config.replay.sequence, config.replay.burn_in
    if not config.agent.memory:
        if (sequence, burn_in) != (None, None):
            raise InputError("replay.sequence and replay.burn_in apply only with agent.memory.")
    elif config.replay.hindsight:
        raise _refusal(config, _WITH_MEMORY)
    elif ":" in str(config.agent.kind):
        raise InputError(
            "agent.memory cannot take your own agent.kind. It works with dqn, td3 and sac."
        )
    elif 2 * (burn_in or 0) > (sequence or 0):
        raise InputError(
            f"replay.burn_in ({burn_in}) is more than half of replay.sequence ({sequence}). "
            "Sequences overlap by half, so some steps would never be learned from."
        )


def hindsight_obstacle(config: Config, findings: EnvFacts) -> str | None:
    if findings.goals is None:
        return (
            "The observation is no Dict with observation, achieved_goal and desired_goal, "
            "so there is no goal to relabel."
        )
    if config.agent.memory:
        return _WITH_MEMORY
    return findings.goals.obstacle


def check_hindsight(config: Config, findings: EnvFacts) -> None:
    if config.replay.hindsight and (obstacle := hindsight_obstacle(config, findings)):
        raise _refusal(config, obstacle)


def _refusal(config: Config, obstacle: str) -> InputError:
    return InputError(f"replay.hindsight={config.replay.hindsight} cannot apply. {obstacle}")


def _sequence_defaults(given: Config, config: Config) -> dict[str, Any]:
    """A batch and the replay hold about as many steps as they would without memory."""
    replay = config.replay
    sequence = replay.sequence or max(_SEQUENCE_STEPS, 2 * (replay.burn_in or 0))
    defaults = {
        "replay.sequence": sequence,
        "replay.burn_in": sequence // 4,
        "replay.capacity": max(2 * replay.capacity // sequence, config.learn.start_rows),
        "learn.batch_size": max(config.learn.batch_size // sequence, 8),
    }
    is_open = {"replay.burn_in": replay.burn_in is None, "replay.sequence": True}
    return {k: v for k, v in defaults.items() if is_open.get(k, not given.gives(k))}


def _copies(config: Config, findings: EnvFacts) -> int:
    check_hindsight(config, findings)
    if config.replay.hindsight == 0 or findings.goals is None:
        return 0
    if obstacle := hindsight_obstacle(config, findings):
        warnings.warn(f"replay.hindsight is off. {obstacle}", stacklevel=1)
        return 0
    for doubt in findings.goals.doubts:
        warnings.warn(doubt, stacklevel=1)
    return config.replay.hindsight or _COPIES
