"""The settings of a run that exists, in which nothing is left open."""

from replayflow.pipeline.config.settings import (
    AgentSettings,
    CollectSettings,
    Config,
    EnvSettings,
    ReplaySettings,
)


class ResolvedEnv(EnvSettings):
    """`EnvSettings`, with a value for each setting that null would leave open."""

    id: str
    normalize_obs: bool


class ResolvedAgent(AgentSettings):
    """`AgentSettings`, likewise."""

    kind: str
    clip_rewards: bool
    offline: bool


class ResolvedReplay(ReplaySettings):
    """`ReplaySettings`, likewise. Only a run with memory has `sequence` and `burn_in`."""

    hindsight: int


class ResolvedCollect(CollectSettings):
    """`CollectSettings`, likewise."""

    block_rows: int
    search_steps: int


class ResolvedConfig(Config):
    """A `Config` as `resolve` returns it, and as a run stores it.

    Where a value is still None, None is its meaning, as in `max_time` for no limit.
    """

    env: ResolvedEnv
    agent: ResolvedAgent
    replay: ResolvedReplay
    collect: ResolvedCollect
