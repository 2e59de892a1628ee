"""Gives a run that has a table and no `ENV` the spaces that the table shows."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.datasets.minari_folder import anchored_source
from replayflow.pipeline.envs.make.external import InferredEnv
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import MOST_CHOICES_OF_A_BOX

TABLE_ENV = f"{__name__}:table"


def table(obs: int, low: list[float], high: list[float], discrete: bool) -> InferredEnv:
    """An environment that observes `obs` numbers, and whose actions lie from `low` to `high`.

    Records name this function as their `env.id`, so moving it takes a migration.
    """
    observations = spaces.Box(-np.inf, np.inf, (obs,), np.float32)
    if discrete and len(low) == 1:
        choices = spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
        return InferredEnv(observations, choices)
    dtype: Any = np.int64 if discrete else np.float32
    actions = spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
    return InferredEnv(observations, actions)


def with_tables_env(config: Config) -> Config:
    """Names that environment in the settings, unless they name another."""
    from replayflow.pipeline.datasets.tables.steps import read_steps

    data = config.data
    if config.env.id is not None:
        if data.action_low or data.action_high:
            raise InputError("data.action_low and data.action_high cannot change ENV's actions.")
        return config
    if config.collect.collectors and config.gives("collect.collectors"):
        raise InputError(
            f"{config.preload} is a table, so collectors have nothing to step. Give ENV."
        )
    actions = read_steps(Path(anchored_source(str(config.preload))), data).action
    low = np.array(data.action_low or actions.min(axis=0))
    high = np.array(data.action_high or actions.max(axis=0))
    if (low > high).any():
        raise InputError(f"The actions cannot lie from {low} to {high}. Check data.action_low.")
    is_whole = not np.any(np.vstack([actions, low, high]) % 1)
    discrete = is_whole and 0 < (high - low).max() < MOST_CHOICES_OF_A_BOX
    kwargs = {"obs": len(data.obs), "low": low.tolist(), "high": high.tolist()}
    kwargs |= {"discrete": bool(discrete)}
    return changed(config, {"env.id": TABLE_ENV, "env.kwargs": kwargs})
