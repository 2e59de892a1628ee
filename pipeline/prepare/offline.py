"""When a run's policy is held near its data."""

from typing import Any

from pipeline.agents.arguments import ARGUMENTS
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.roles.pace import is_offline


def offline_defaults(given: Config, config: Config) -> dict[str, Any]:
    """`config` is `given` with its other defaults filled in."""
    if given.gives("agent.imitation") and given.agent.imitation != Config().agent.imitation:
        _require_built_in(config, "agent.imitation")
    if given.agent.offline is not None:
        return {}
    return {"agent.offline": is_offline(config) and config.agent.kind in ARGUMENTS}


def check_offline(config: Config) -> None:
    if config.agent.offline:
        _require_built_in(config, "agent.offline")
    if config.replay.demo_share and config.learn.batch_size < 2:
        raise InputError("replay.demo_share cannot divide a learn.batch_size of 1.")


def _require_built_in(config: Config, key: str) -> None:
    if config.agent.kind not in ARGUMENTS:
        raise InputError(
            f"{key} changes the loss of dqn, td3 or sac, and cannot apply to your own agent.kind."
        )
