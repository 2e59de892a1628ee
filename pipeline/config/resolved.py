"""The settings of a run that exists, in which nothing is left open."""

from replayflow.pipeline.config.settings import (
    AgentSettings,
    CollectSettings,
    Config,
    EnvSettings,
    LearnSettings,
    ReplaySettings,
)


class ResolvedEnv(EnvSettings):
    """`EnvSettings`, with a value for each setting that null would leave open."""

    id: str
    normalize_obs: bool


class ResolvedAgent(AgentSettings):
    """`AgentSettings`, with a value for each setting that null would leave open."""

    kind: str
    clip_rewards: bool
    offline: bool


class ResolvedReplay(ReplaySettings):
    """`ReplaySettings`, with a value for `hindsight`.

    `sequence` and `burn_in` stay None unless the agent has memory.
    """

    hindsight: int


class ResolvedCollect(CollectSettings):
    """`CollectSettings`, with a value for each setting that null would leave open."""

    block_rows: int
    search_steps: int


class ResolvedLearn(LearnSettings):
    """`LearnSettings`, with a value for `threads`."""

    threads: int


class ResolvedConfig(Config):
    """A `Config` as `resolve` returns it, and as a run stores it.

    A None that is left is a value with a meaning of its own: a `max_time` of None means no limit.
    """

    env: ResolvedEnv
    agent: ResolvedAgent
    replay: ResolvedReplay
    collect: ResolvedCollect
    learn: ResolvedLearn
