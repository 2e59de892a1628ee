"""When a run's policy is held near its data."""

from typing import Any

from replayflow.pipeline.agents.arguments import ARGUMENTS
from replayflow.pipeline.config import Config, Schedule
from replayflow.pipeline.config.settings import IMITATION
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.roles.pace import is_offline


def offline_defaults(given: Config, config: Config) -> dict[str, Any]:
    """`config` is `given` with its other defaults filled in."""
    if given.gives("agent.imitation") and given.agent.imitation != IMITATION:
        _require_built_in(config, "agent.imitation")
    defaults: dict[str, Any] = {}
    if given.agent.offline is None:
        defaults["agent.offline"] = is_offline(config) and config.agent.kind in ARGUMENTS
    rate, updates = config.learn.lr, config.learner_steps
    if (
        is_offline(config)
        and updates
        and isinstance(rate, Schedule)
        and not given.gives("learn.lr")
    ):
        # Without a simulator, nothing picks the best weights, so the last ones must have settled.
        defaults["learn.lr"] = rate.model_copy(update={"steps": updates})
    return defaults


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
