"""Settles which kind of row a new run has, and refuses a kind that cannot apply."""

import warnings
from typing import Any

from pipeline.config import Config
from pipeline.envs.checks import Findings
from pipeline.errors import InputError

_COPIES = 4


def row_defaults(given: Config, config: Config, findings: Findings) -> dict[str, Any]:
    """`given` holds the user's own settings, and `config` the other defaults too."""
    copies = _copies(config, findings)
    defaults: dict[str, Any] = {"replay.hindsight": copies}
    has_images = any(part.is_image for part in findings.spaces.parts)
    if copies and not has_images and "capacity" not in given.replay.model_fields_set:
        defaults["replay.capacity"] = config.replay.capacity * (1 + copies)
    return defaults


def hindsight_obstacle(config: Config, findings: Findings) -> str | None:
    if findings.goals is None:
        return (
            "The observation is no Dict with observation, achieved_goal and desired_goal, "
            "so there is no goal to relabel."
        )
    if config.agent.memory:
        return "With agent.memory, a row's stored state would belong to its real goal."
    return findings.goals.obstacle


def check_hindsight(config: Config, findings: Findings) -> None:
    if config.replay.hindsight and (obstacle := hindsight_obstacle(config, findings)):
        raise InputError(f"replay.hindsight={config.replay.hindsight} cannot apply. {obstacle}")


def _copies(config: Config, findings: Findings) -> int:
    check_hindsight(config, findings)
    if config.replay.hindsight == 0 or findings.goals is None:
        return 0
    if obstacle := hindsight_obstacle(config, findings):
        warnings.warn(f"replay.hindsight is off. {obstacle}", stacklevel=1)
        return 0
    for doubt in findings.goals.doubts:
        warnings.warn(doubt, stacklevel=1)
    return config.replay.hindsight or _COPIES
