"""Declares every setting: its type, its `Life`, its plain default and its description.

`docs/reference/settings.md` is generated from this file. The defaults that depend on the run, such
as a preset's, are in `prepare/defaults.py`.
"""

import os
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from replayflow.pipeline.config import limits
from replayflow.pipeline.config.layering import Layer, combine, settings_of, validated
from replayflow.pipeline.config.life import Life
from replayflow.pipeline.config.reading import read_assignment, read_file
from replayflow.pipeline.config.values import (
    ANY_CASE,
    AS_LIST,
    SETTINGS_MODEL,
    Column,
    Columns,
    Episodes,
    File,
    Integer,
    Kwargs,
    Limits,
    Number,
    PolicyName,
    Positive,
    Reference,
    RowCount,
    Scale,
    Schedule,
    Seconds,
    Seed,
    Share,
    Steps,
    Wrappers,
    number_or_schedule,
    one_of,
)

IMITATION = Schedule(start=1, end=0, steps=50_000)
"""The default of `agent.imitation`."""
HELD_OUT = 0.25
"""The default of `data.held_out`."""
SELF = "self"
"""The value of `env.others` that stands for earlier weights of the run itself."""


class Section(BaseModel):
    """A group of settings, each of which declares its `Life`."""

    model_config = SETTINGS_MODEL


class EnvSettings(Section):
    """The `env` section: which environment a run trains in, and how it is made."""

    id: Annotated[Reference | None, Life.TASK | Life.OPEN_IF_NULL] = None
    """The environment: a Gymnasium id, `package.module:name`, `path/file.py:name`, `exec:COMMAND`,
    `FILE.fmu`, or a `FILE.json` with the spaces of a program that runs its own loop."""
    kwargs: Annotated[Kwargs, Life.TASK] = {}
    """Keyword arguments for the environment. They are stored as JSON, so a tuple arrives as a list.
    In an `exec:` command, each takes the place of its `{name}`. For an FMU, they describe the
    task."""
    merge_registered: Annotated[bool, Life.TASK] = True
    """Whether a table in `env.kwargs` is merged into the one that a Gymnasium id was registered
    with. If false, it replaces that one, as in `gymnasium.make`."""
    native_vector: Annotated[bool, Life.TASK] = True
    """Whether to use a Gymnasium id's own vector environment, if it has one. If false, the run
    steps copies of the single environment. That is the default where only the single environment
    fits a preloaded Minari dataset."""
    wrappers: Annotated[Wrappers, Life.TASK] = ()
    """Wrappers to put around the environment, the innermost first. Each is `module:Name`,
    `file.py:name` or `{id, kwargs}`."""
    exclusive: Annotated[Annotated[Literal["process", "machine"], ANY_CASE] | None, Life.FREE] = (
        None
    )
    """For a simulator whose instances disturb one another. With `process`, each instance gets a
    process of its own. With `machine`, there is only one instance, which plays the evaluations
    too."""
    external: Annotated[bool, Life.START] = False
    """Whether the steps come from `Actor`s, so that replayflow never makes the environment. It is
    set for you when the environment is an `ExternalEnv`."""
    max_episode_steps: Annotated[Steps | None, Life.TASK] = None
    """Truncates episodes at this many steps. If unset, the environment's own limit holds."""
    normalize_obs: Annotated[bool | None, Life.WEIGHTS | Life.OPEN_IF_NULL] = None
    """Whether to standardize Box observations by running statistics, which are saved with the
    policy. If unset, it is on for a built-in agent with the built-in encoder."""
    aux_keys: Annotated[tuple[str, ...], AS_LIST, Life.WEIGHTS] = ("aux",)
    """The keys of a Dict observation that no network sees. Their arrays are stored in the replay,
    and their text is dropped."""
    max_set_size: Annotated[Integer | None, Field(ge=1, le=limits.SET_MEMBERS), Life.ROWS] = None
    """The most members that a set (a `Sequence` space) in the observation may have. A larger set
    fails the run. If unset, it is 64, or with `env.picks` the number of actions."""
    picks: Annotated[str | None, Life.WEIGHTS] = None
    """Makes a Discrete action the index of a member of this set: `obs`, or the set's dotted key."""
    agents: Annotated[tuple[str | int, ...], AS_LIST, Life.TASK] = ()
    """The agents of a PettingZoo environment that learn. They share one policy. If empty, all of
    them learn."""
    others: Annotated[PolicyName | None, Life.TASK] = None
    """The policy of the agents that do not learn, named as for `compare`, or `self` for earlier
    weights of this run. In a game the default is `self`."""
    game: Annotated[bool | None, Life.TASK] = None
    """Whether the agents are opponents, so that the policy takes one side in each episode. If
    unset, it is inferred from their rewards in random play."""
    images: Annotated[bool | None, Life.START] = None
    """Whether uint8 Boxes of 8 x 8 or more are images. If unset, they are, unless their first
    values are all small, as those of a game board are."""
    find_masks: Annotated[bool, Life.REPLAY] = True
    """Whether to look for an action mask where other libraries keep it, such as `action_masks()`.
    If false, only `action_mask` in `info` or in the observation is read."""
    check: Annotated[bool, Life.FREE] = True
    """Whether to probe the simulator before a run. The probe refuses a simulator that behaves
    differently in a fresh process, whose instances share state, or that has a wrapper which learns
    statistics. It also compares recorded data with the simulator. Turn it off if these checks
    misjudge your simulator."""

    @field_validator("picks")
    @classmethod
    def _picks_as_a_key(cls, picks: str | None) -> str | None:
        """`check-env` shows the key `jobs` as `obs.jobs`, so both are taken."""
        return picks and picks.removeprefix("obs.")


def _is_built_in(kind: str | None) -> bool:
    return kind is not None and ":" not in kind


class AgentSettings(Section):
    """The `agent` section: which algorithm learns, with which networks."""

    kind: Annotated[Reference | None, Life.INHERITED | Life.OPEN_IF_NULL] = None
    """The algorithm: `dqn`, `td3`, `sac`, or your own as `file.py:Class`. If unset, it is `dqn` for
    discrete actions, `sac` for continuous ones, and `td3` for both together or for continuous
    actions offline."""
    kwargs: Annotated[Kwargs, Life.TUNED] = {}
    """Keyword arguments for the algorithm, such as `dueling = false`."""
    gamma: Annotated[Number, Field(gt=0, le=1), Life.ROWS] = 0.99
    """The discount factor."""
    n_step: Annotated[Integer, Field(ge=1, le=1000), Life.ROWS] = 3
    """The n of the n-step return: the number of rewards that each transition sums."""
    hidden: Annotated[
        tuple[Annotated[Integer, Field(ge=1, le=16_384)], ...],
        Field(max_length=64),
        AS_LIST,
        Life.WEIGHTS,
    ] = (128, 128)
    """The widths of the hidden layers."""
    filters: Annotated[Integer, Field(ge=0, le=4096), Life.WEIGHTS] = 0
    """The number of 3 x 3 convolution filters that read a grid of truth values. With 0, the grid is
    flattened."""
    convolutions: Annotated[Literal["nature", "light"], ANY_CASE, Life.WEIGHTS] = "nature"
    """The encoder of images: `nature` is that of Mnih et al. 2015, and `light` is a narrow one that
    suits a CPU."""
    network: Annotated[Reference | None, Life.FREE] = None
    """Your own observation encoder, as `file.py:Class`."""
    clip_rewards: Annotated[bool | None, Life.ROWS | Life.OPEN_IF_NULL] = None
    """Whether to learn from rewards clipped to [-1, 1]. Scores stay unclipped. If unset, it is on
    where the environment would have clipped them itself, as Atari's does."""
    memory: Annotated[Integer, Field(ge=0, le=4096), Life.WEIGHTS] = 0
    """The width of an LSTM's recurrent state, for tasks whose observations hide something. With 0,
    the agent has no memory."""
    offline: Annotated[bool | None, Life.FREE | Life.OPEN_IF_NULL] = None
    """Whether to add a term to the loss that keeps the policy near the recorded actions. If unset,
    it is on for a built-in agent in a run that collects nothing, or whose actors begin with an
    offline policy or a baseline."""
    imitation: Annotated[
        Scale | Schedule, one_of("a number from 0 up, or {start, end, steps}"), Life.INHERITED
    ] = IMITATION
    """The weight of the term that keeps the policy near recorded actions: a number or a schedule.
    It applies to every row with `agent.offline`, and otherwise to demonstrations. The default is a
    constant 1 where actors begin with an offline policy or a baseline."""

    @property
    def is_built_in(self) -> bool:
        """Whether `kind` names one of replayflow's agents, and not the user's own class."""
        return _is_built_in(self.kind)

    @field_validator("kind")
    @classmethod
    def _kind_in_lower_case(cls, kind: str | None) -> str | None:
        return kind.lower() if kind and _is_built_in(kind) else kind

    @field_validator("kwargs")
    @classmethod
    def _kwargs_in_lower_case(cls, kwargs: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """A built-in agent's arguments are settings like any other. A user's keep their case."""
        is_built_in = _is_built_in(info.data.get("kind"))
        return {key.lower(): value for key, value in kwargs.items()} if is_built_in else kwargs


class ReplaySettings(Section):
    """The `replay` section: how the replay buffer keeps and samples its rows."""

    capacity: Annotated[RowCount, Life.REPLAY | Life.INHERITED] = 100_000
    """The number of rows that the replay keeps, after which the oldest are evicted. The default
    grows by the preloaded rows, and shrinks to what Redis has room for."""
    priority: Annotated[bool, Life.REPLAY | Life.INHERITED] = True
    """Whether to sample rows by priority. If false, they are sampled uniformly."""
    priority_is_weight: Annotated[bool, Life.TUNED] = True
    """Whether to multiply each sample's loss by its importance-sampling (IS) weight. If false, all
    weights are 1."""
    alpha: Annotated[Share, Life.REPLAY | Life.TUNED] = 0.6
    """The priority exponent: rows are drawn in proportion to priority^alpha."""
    beta: Annotated[Share, Life.TUNED] = 1.0
    """The exponent of the importance-sampling weights. Below 1, rare random events count for too
    much in the values. With `replay.anneal_step`, its default is 0.4."""
    anneal_step: Annotated[Integer, Field(ge=0, le=limits.STEPS), Life.TUNED] = 0
    """The number of updates over which `replay.beta` rises to 1. With 0, it stays fixed."""
    recency: Annotated[Number, Field(ge=0, le=16), Life.TUNED] = 0.0
    """How strongly sampling prefers recent rows. A row's probability is multiplied by about
    `place^recency`, where its place is 0 for the oldest row and 1 for the newest. Importance
    weights do not undo this. It has no effect offline, on demonstrations, or with `replay.priority`
    off."""
    look_ahead: Annotated[Integer, Field(ge=1, le=16), Life.FREE] = 16
    """The most batches that the learner draws in one call to Redis."""
    shards: Annotated[Integer | None, Field(ge=1, le=limits.SHARDS), Life.REPLAY] = None
    """The number of parts that the replay is split into. If unset, it is 1, or one for each primary
    of a Redis Cluster."""
    hindsight: Annotated[
        Integer | None, Field(ge=0, le=64), Life.REPLAY | Life.INHERITED | Life.OPEN_IF_NULL
    ] = None
    """The number of copies of each transition that are stored with another goal (hindsight
    experience replay). If unset, it is 4 for a goal environment, and otherwise 0."""
    sequence: Annotated[Integer | None, Field(ge=2, le=4096), Life.ROWS | Life.OPEN_IF_NULL] = None
    """With `agent.memory`, the number of steps in each stored sequence, the burn-in included."""
    burn_in: Annotated[Integer | None, Field(ge=0, le=4096), Life.ROWS | Life.OPEN_IF_NULL] = None
    """With `agent.memory`, the number of steps at a sequence's start that only warm the recurrent
    state up, and have no loss."""
    retire_outdated: Annotated[bool, Life.FREE] = True
    """Whether to stop sampling the rows collected so far when `resume` or `--from` changes the
    environment."""
    demo_share: Annotated[Number, Field(ge=0, lt=1), Life.INHERITED] = 0.0
    """The share of each batch that is drawn from demonstrations. Above 0, the preloaded rows become
    demonstrations, which are never evicted. The default is 0.5 in a run that starts collecting
    `--from` an offline one."""


class CollectSettings(Section):
    """The `collect` section: how steps are gathered."""

    collectors: Annotated[Integer, Field(ge=0, le=limits.COLLECTORS), Life.FREE] = 1
    """The number of collector processes. More of them help while the learner waits for rows and
    cores are idle. A run of an `ExternalEnv` has none."""
    num_envs: Annotated[Integer, Field(ge=1, le=limits.INSTANCES), Life.FREE] = 16
    """The number of environment instances in each collector. With `env.exclusive`, the default is
    1."""
    block_rows: Annotated[
        Integer | None, Field(ge=1, le=limits.BATCH_ROWS), Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """The number of rows that a collector gathers before it sends them to Redis. If unset, it is
    256 for discrete actions (128 under `thrifty`), 64 for others, and with images 64 for each
    instance."""
    initial_priority: Annotated[
        Annotated[Literal["td", "max"], ANY_CASE] | Positive,
        one_of("td, max or a number above 0"),
        Life.INHERITED,
    ] = "td"
    """The priority of a new row: `td` for its absolute TD error under the collector's network,
    `max` for a current maximum of the replay, or a number."""
    exploration: Annotated[
        Scale | tuple[Scale, ...] | Schedule | None,
        one_of("a number from 0 up, a list with one per collector, or {start, end, steps}"),
        Life.INHERITED,
    ] = None
    """Epsilon, or the scale of the action noise: one number, a list with one for each collector, or
    a schedule. If unset, each instance gets its own value, from large to small (the exploration
    ladder). For SAC it is then 0 if the whole action is continuous."""
    search_steps: Annotated[
        Integer | None, Field(ge=0, le=limits.STEPS), Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """The most environment steps for which collectors search for sparse rewards, by repeating a
    random action for several steps in some instances. The search ends once rewards are found, and
    an `Actor` takes no part. If unset, it is 100,000, or 0 with `collect.exploration`, an
    `ExternalEnv`, `preload`, `from_run` or several agents."""
    held_share: Annotated[Number, Field(ge=0, le=0.3), Life.INHERITED] = 0.0
    """The share of the collectors' steps in which one continuous element of the action is held at a
    random value (an excursion). An `Actor` makes no excursions."""
    gate: Annotated[bool, Life.FREE] = True
    """Whether actors take only weights that have done as well as the policy that they have. It
    applies to a run that begins with a trained policy, or with an `ExternalEnv` and a baseline. If
    false, they take the newest weights."""
    trial_share: Annotated[Number, Field(gt=0, le=0.5), Life.FREE] = 0.2
    """With an `ExternalEnv`, the share of an actor's episodes in which the gate tries out new
    weights."""
    refresh_seconds: Annotated[Number, Field(ge=0), Life.FREE] = 0.0
    """The least time between a collector's reads of new weights. Raise it to spare Redis when large
    weights go to many collectors."""
    step_timeout_seconds: Annotated[Seconds, Life.FREE] = 60.0
    """The time after which a step or a reset of the environment counts as hung."""
    pool: Annotated[str | None, Life.FREE] = None
    """The Prefect work pool that runs the collectors. If unset, they run on this machine."""


class DataSettings(Section):
    """The `data` section: how a table is read, and how much recorded data is held out."""

    obs: Annotated[Columns, Life.START] = ()
    """The columns of a table that make up the observation, in order."""
    action: Annotated[Columns, Life.START] = ()
    """The columns that make up the action, in order."""
    reward: Annotated[Column | None, Life.START] = None
    """The column of the reward for each row's action, or `file.py:function`, which gets the table
    as a pandas DataFrame and returns a reward for each row."""
    episode: Annotated[Columns, Life.START] = ()
    """The columns that tell episodes or machines apart. If empty, the table is one long episode."""
    time: Annotated[Columns | None, Life.START] = None
    """The column that orders the rows, or two columns with a date and a time. A gap in it cuts an
    episode. If unset, a column that is named like a time or a step is used. With `[]`, the rows are
    taken in the order of the file."""
    terminated: Annotated[Column | None, Life.START] = None
    """The column that is true where a row's action ends its episode, so that nothing follows."""
    action_low: Annotated[tuple[Number, ...], AS_LIST, Life.START] = ()
    """Without an environment, the lower bound of each action column. If empty, it is the least
    value recorded."""
    action_high: Annotated[tuple[Number, ...], AS_LIST, Life.START] = ()
    """Without an environment, the upper bound of each action column. If empty, it is the greatest
    value recorded."""
    decimal: Annotated[Annotated[Literal["point", "comma"], ANY_CASE] | None, Life.START] = None
    """The table's decimal mark, `point` or `comma`. If unset, it is inferred from the numbers."""
    day_first: Annotated[bool | None, Life.START] = None
    """Whether 01/02/2024 is the first of February. If unset, it is inferred from the dates."""
    skip_bad_rows: Annotated[bool, Life.START] = False
    """Whether to leave out a row that lacks a number or repeats a time, and to cut the episode
    there. If false, a table with such a row is refused."""
    held_out: Annotated[Number, Field(ge=0, le=0.5), Life.START] = HELD_OUT
    """The share of the recorded episodes that an offline run without a simulator keeps from the
    learner, to choose its best weights and estimate their return."""

    @property
    def function(self) -> str | None:
        """`reward`, if it names a function and not a column."""
        return self.reward if self.reward and ".py:" in self.reward else None

    @property
    def decimal_mark(self) -> Literal[".", ","] | None:
        return None if self.decimal is None else "." if self.decimal == "point" else ","

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        for key, bounds in (("action_low", self.action_low), ("action_high", self.action_high)):
            if bounds and len(bounds) != len(self.action):
                raise ValueError(f"data.{key} needs a number for each column of data.action.")
        if shared := set(self.obs) & set(self.action):
            raise ValueError(
                f"{min(shared)!r} is in both data.obs and data.action, so the policy would only "
                "learn to copy it."
            )
        return self


class LearnSettings(Section):
    """The `learn` section: how the learner updates, publishes and saves."""

    batch_size: Annotated[Integer, Field(ge=1, le=limits.BATCH_ROWS), Life.TUNED] = 256
    """The number of rows in each update."""
    lr: Annotated[float | Schedule, number_or_schedule(Field(gt=0, le=10)), Life.TUNED] = 2e-3
    """Adam's learning rate: a number or a schedule. Offline, the schedule's `steps` counts updates.
    With `steps = "run"`, it lasts as long as the run."""
    samples_per_insert: Annotated[
        Annotated[Literal["off"], ANY_CASE] | Positive,
        one_of("a number above 0, or off"),
        Life.TUNED,
    ] = 16.0
    """The update-to-data ratio, as the number of rows trained on for each row collected. With
    `off`, neither the learner nor the collectors wait for the other."""
    pace_window_rows: Annotated[RowCount | None, Life.FREE] = None
    """The number of rows by which the collectors may run ahead of the learner before they wait. If
    unset, it is the least that keeps both busy."""
    start_rows: Annotated[RowCount, Life.FREE] = 1000
    """The number of rows that are collected with random actions before learning starts (the
    warm-up)."""
    device: Annotated[str, Field(pattern=r"^(cpu|auto|mps|cuda(:\d+)?)$"), ANY_CASE, Life.FREE] = (
        "cpu"
    )
    """The learner's device: `cpu`, `cuda`, `cuda:N`, `mps` or `auto`. Collectors stay on the
    CPU."""
    backend: Annotated[Literal["auto", "fused", "torch"], ANY_CASE, Life.FREE] = "auto"
    """How updates are computed. `fused` is the fast, compiled path for the built-in agents on the
    CPU, without images. `auto` takes it where it applies, and otherwise `torch`."""
    threads: Annotated[
        Annotated[Integer, Field(ge=1, le=1024)] | None, Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """The number of threads that share each batch. If unset, it is the number of cores that the
    run's other processes leave, up to one for every 64 rows of a batch, but 1 with the `torch`
    backend or `learn.pool`."""
    publish_every: Annotated[Steps, Life.FREE] = 16
    """The most updates that the learner makes before it sends new weights to the collectors and the
    evaluator."""
    checkpoint_seconds: Annotated[Seconds, Life.FREE] = 30.0
    """The time between checkpoints."""
    snapshot_every: Annotated[Steps | None, Life.FREE] = None
    """Keeps a snapshot of the weights every so many environment steps, for `--checkpoint N`.
    Offline, it counts updates."""
    pool: Annotated[str | None, Life.FREE] = None
    """The Prefect work pool that runs the learner. If unset, it runs on this machine."""

    @property
    def largest_lr(self) -> float:
        """The learning rate, or the highest of its schedule."""
        return max(self.lr.start, self.lr.end) if isinstance(self.lr, Schedule) else self.lr


class EvalSettings(Section):
    """The `eval` section: when and where the policy is evaluated."""

    every: Annotated[Steps, Life.FREE] = 2000
    """The number of environment steps between evaluations. Offline, it counts updates."""
    budget: Annotated[Positive | None, Life.FREE] = None
    """The most steps that evaluations may take for each step of training, beyond their first
    20,000. While they are over this budget, the next evaluation is put off. `null` sets no limit.
    The default is 2, unless you give `eval.every`."""
    episodes: Annotated[Episodes, Life.FREE] = 20
    """The number of greedy episodes in each evaluation. 0 turns evaluation off, as it always is
    with an `ExternalEnv`. Without a gate or held-out data, `best` is then the last weights."""
    playoff: Annotated[Scale, Life.FREE] = 0.25
    """The budget of the play-off, in which the leading weights are compared at the end of a run, as
    a share of what training and evaluations have cost. With 0, the weights of the best evaluation
    win."""
    baseline: Annotated[PolicyName | None, Life.FREE] = None
    """The policy to beat, such as your rule as `file.py:name`. It plays the evaluations' episodes
    too, and a policy that loses to it is not published. With an `ExternalEnv`, the actors begin
    with it."""
    opponent: Annotated[PolicyName | None, Life.TASK] = None
    """The policy of the other agents in evaluations, in place of `env.others`. In a game, and with
    `env.others=self`, the default is `random`."""
    limits: Annotated[Limits, Life.FREE] = {}
    """Upper limits on numbers in `info`. With `{cost = 5}`, an episode's sum of `info["cost"]` may
    be 5 on average. Weights that break a limit reach no target, are not published, and are `best`
    only if all weights break one."""
    env_id: Annotated[Reference | None, Life.TASK] = None
    """Another environment to evaluate in, with the same spaces. `env.kwargs`, `env.wrappers` and
    `env.max_episode_steps` do not apply to it."""
    env_kwargs: Annotated[Kwargs, Life.TASK] = {}
    """Arguments that are merged into `env.kwargs` in evaluations. With `eval.env_id`, they are that
    environment's only arguments."""
    env_wrappers: Annotated[Wrappers | None, Life.TASK] = None
    """The wrappers in evaluations, in place of `env.wrappers`."""
    env_max_episode_steps: Annotated[Steps | None, Life.TASK] = None
    """The time limit in evaluations, in place of `env.max_episode_steps`."""
    seed: Annotated[Seed | None, Life.FREE] = None
    """The seed of the evaluations, whose random streams are apart from those of training. If unset,
    it is the run's seed."""
    max_episode_steps: Annotated[Steps, Life.TASK] = 30_000
    """Cuts off an evaluation episode that the environment does not end. The default rises to a
    longer episode limit that you give."""


class MetricsSettings(Section):
    """The `metrics` section: what is measured of the training episodes."""

    window: Annotated[Integer, Field(ge=1, le=10_000), Life.FREE] = 100
    """The number of recent training episodes that `return_mean` and `success_rate` are averaged
    over."""
    custom: Annotated[tuple[Reference, ...], AS_LIST, Life.FREE] = ()
    """Your own metrics, each as `file.py:name`. Every collector calls them on its steps."""


class RecoverySettings(Section):
    """The `recovery` section: how long a run tolerates faults."""

    max_restarts: Annotated[Integer, Field(ge=0, le=1_000_000), Life.FREE] = 5
    """How often one role (a collector, the learner or the evaluator) is restarted before the run
    fails. A minute of work resets the count."""
    redis_wait_seconds: Annotated[Seconds, Life.FREE] = 120.0
    """How long the run waits for a Redis that has gone away."""
    hang_seconds: Annotated[Seconds, Life.FREE] = 120.0
    """A role that shows no sign of life for this long is restarted."""


class Config(Section):
    """All the settings of a run. Build one with `Config.load`.

    It is immutable. Each setting is an attribute, as in `config.steps` and `config.learn.lr`.
    """

    preset: Annotated[Literal["fast", "thrifty"], ANY_CASE, Life.START | Life.INHERITED] = "fast"
    """The set of defaults for the settings that you leave open. `fast` aims at the least time on a
    quick simulator, and `thrifty` at the fewest environment steps."""
    seed: Annotated[Seed, Life.START] = 0
    """The seed from which every random stream of the run derives."""
    steps: Annotated[Steps | None, Life.FREE] = None
    """Ends the run after this many environment steps. If the run has no other limit, it is 100,000,
    or 1,000,000 with a `target_return`."""
    learner_steps: Annotated[Integer | None, Field(ge=0, le=limits.STEPS), Life.FREE] = None
    """Ends the run after this many updates. A run on a table, with no environment and no other
    limit, makes 10,000."""
    max_time: Annotated[Seconds | None, Life.FREE] = None
    """Ends the run after this much time: seconds, or a span such as `8h`. Start-up counts,
    and each run of a group has its own."""
    target_return: Annotated[Number | None, Life.FREE] = None
    """Ends the run once some weights reach this mean return, and fresh episodes confirm it."""
    from_run: Annotated[str | None, Life.START] = None
    """The name of a run whose checkpoint and replay this one starts from (`--from`)."""
    fresh_replay: Annotated[bool, Life.START] = False
    """Whether to take only the weights of `from_run`, and leave its rows behind."""
    preload: Annotated[File | None, Life.START] = None
    """Recorded data to start with: a CSV, TSV or Parquet table, an `.npz` file,
    `minari:DATASET_ID`, or a Minari folder."""
    publish: Annotated[File | None, Life.FREE] = None
    """A `.pt2` or `.onnx` file to which the best policy is exported at the end, if it clearly beats
    the policy that is there."""
    min_gain: Annotated[Number, Life.FREE] = 0.0
    """The margin by which the mean return must beat that of the policy in `publish`."""
    env: EnvSettings = EnvSettings()
    agent: AgentSettings = AgentSettings()
    replay: ReplaySettings = ReplaySettings()
    collect: CollectSettings = CollectSettings()
    data: DataSettings = DataSettings()
    learn: LearnSettings = LearnSettings()
    eval: EvalSettings = EvalSettings()
    metrics: MetricsSettings = MetricsSettings()
    recovery: RecoverySettings = RecoverySettings()

    @classmethod
    def load(
        cls,
        file: str | os.PathLike[str] | None = None,
        *,
        set: Mapping[str, Any] | Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """Builds the settings from the defaults, `file`, `set` and the keywords. Later ones win.

            Config.load("base.toml", env="CartPole-v1", steps=50_000, set={"learn.lr": 3e-4})

        Args:
            file: A settings file in TOML, YAML or JSON.
            set: Settings by dotted key, as a mapping or as `KEY=VALUE` strings.
            settings: Top-level settings, or whole sections as dictionaries. `env` may also be the
                environment itself: its name, its class, a function that makes it, a `FunctionEnv`
                or an `ExternalEnv`.
        """
        layers: list[Layer] = [] if file is None else [(str(file), read_file(Path(file)))]
        return combine(cls, [*layers, *_layers(set), ("", settings)])

    @property
    def copies_rows(self) -> bool:
        """Whether the run begins with the rows of `from_run`."""
        return self.from_run is not None and not self.fresh_replay

    @property
    def has_first_rows(self) -> bool:
        """Whether the run begins with rows, from recorded data or from another run."""
        return self.preload is not None or self.copies_rows

    @property
    def needs_evaluations_for(self) -> str | None:
        """The key of a setting in use that goes by evaluations, if there is one."""
        keys = ["target_return", "publish", "eval.limits"]
        keys += [] if self.env.external else ["eval.baseline"]  # There, actors play it.
        return next((key for key in keys if self.get(key) not in (None, {})), None)

    def get(self, key: str) -> Any:
        """Returns the value of the setting with this dotted key, such as `learn.lr`."""
        return attrgetter(key)(self)

    def gives(self, key: str) -> bool:
        """Returns whether the setting of this dotted key was given, and not left to its default."""
        section, _, name = key.rpartition(".")
        return name in (getattr(self, section) if section else self).model_fields_set

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        collects = self.collect.collectors > 0 or self.steps is not None
        if collects and not self.agent.memory and self.learn.start_rows > self.replay.capacity:
            raise ValueError(
                f"learn.start_rows ({self.learn.start_rows:,}) is above replay.capacity "
                f"({self.replay.capacity:,}), so learning could never start."
            )
        exploration, collectors = self.collect.exploration, self.collect.collectors
        if isinstance(exploration, tuple) and len(exploration) != max(collectors, 1):
            raise ValueError(
                f"collect.exploration lists {len(exploration)} values, "
                f"but collect.collectors is {collectors}. Give one for each collector."
            )
        if self.eval.episodes == 0 and (key := self.needs_evaluations_for):
            raise ValueError(
                f"{key} goes by evaluations, and eval.episodes=0 turns them off. "
                "Leave one of the two out."
            )
        return self


AnyConfig = TypeVar("AnyConfig", bound=Config)

LIVES = {key: Life.of(field) for key, field in settings_of(Config)}
"""The declared life of every setting, by its dotted key."""


def settings_with(lives: Life) -> list[str]:
    """The dotted keys of the settings that declare any of `lives`."""
    return [key for key, life in LIVES.items() if life & lives]


def changed(config: AnyConfig, changes: Mapping[str, Any] | Iterable[str]) -> AnyConfig:
    """A copy of `config` with dotted keys, or `KEY=VALUE` words, laid over it."""
    result = combine(Config, [("", config.model_dump(exclude_unset=True)), *_layers(changes)])
    return validated(type(config), result)


def _layers(changes: Mapping[str, Any] | Iterable[str]) -> list[Layer]:
    if isinstance(changes, Mapping):
        return [("", changes)]
    words = [changes] if isinstance(changes, str) else changes
    return [("", read_assignment(word)) for word in words]
