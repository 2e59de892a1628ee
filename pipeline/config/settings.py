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
    """A Gymnasium id, `package.module:name`, `path/file.py:name`, `exec:COMMAND`, `FILE.fmu`, or
    `FILE.json` with the spaces of a program that owns its loop."""
    kwargs: Annotated[Kwargs, Life.TASK] = {}
    """Keyword arguments for the environment. They are stored as JSON: a tuple arrives as a list.
    In a command, each takes the place of its `{name}`. For an FMU, they describe the task."""
    merge_registered: Annotated[bool, Life.TASK] = True
    """Merges a table in `env.kwargs` into the one that a Gymnasium id was registered with. Off: it
    replaces that one, as in `gymnasium.make`."""
    native_vector: Annotated[bool, Life.TASK] = True
    """Uses a Gymnasium id's own vector environment, if it has one. Off: copies of its single
    environment, which is the default where only that fits a preloaded Minari dataset."""
    wrappers: Annotated[Wrappers, Life.TASK] = ()
    """Innermost first, each `module:Name`, `file.py:name` or `{id, kwargs}`."""
    exclusive: Annotated[Annotated[Literal["process", "machine"], ANY_CASE] | None, Life.FREE] = (
        None
    )
    """`process`: instances cannot share a process, so each gets its own. `machine`: only one can
    exist, so it plays the evaluations too."""
    external: Annotated[bool, Life.START] = False
    """Steps come from `Actor`s, so no role makes the environment. An `ExternalEnv` turns it on."""
    max_episode_steps: Annotated[Steps | None, Life.TASK] = None
    """Truncates episodes at this length. Unset: the environment's own limit."""
    normalize_obs: Annotated[bool | None, Life.WEIGHTS | Life.OPEN_IF_NULL] = None
    """Standardizes Box observations by running statistics, which are saved with the policy.
    Unset: on for a built-in agent with the built-in encoder."""
    aux_keys: Annotated[tuple[str, ...], AS_LIST, Life.WEIGHTS] = ("aux",)
    """Dict observation keys that no network sees. Arrays are stored; text is dropped."""
    max_set_size: Annotated[Integer | None, Field(ge=1, le=limits.SET_MEMBERS), Life.ROWS] = None
    """The most members of a set in the observation. A larger set fails the run. Unset: 64, or with
    `env.picks` the action's size."""
    picks: Annotated[str | None, Life.WEIGHTS] = None
    """The set whose members a Discrete action picks among: `obs`, or its dotted key."""
    agents: Annotated[tuple[str | int, ...], AS_LIST, Life.TASK] = ()
    """The agents of a PettingZoo environment that learn. They share one policy. Unset: all."""
    others: Annotated[PolicyName | None, Life.TASK] = None
    """The policy of the other agents, as `compare` takes it, or `self`: earlier weights of this
    run. Its default in a game is `self`."""
    game: Annotated[bool | None, Life.TASK] = None
    """Whether the agents are opponents, so that the policy takes one side in each episode. Unset:
    as their rewards show in random play."""
    images: Annotated[bool | None, Life.START] = None
    """Whether uint8 Boxes of 8 x 8 or more are pictures. Unset: unless their first values are
    all small, as a board's are."""
    find_masks: Annotated[bool, Life.REPLAY] = True
    """Also looks for an action mask where other libraries keep it, such as `action_masks()`. Off:
    only `action_mask` in `info` or in the observation is read."""
    check: Annotated[bool, Life.FREE] = True
    """Probes the simulator before a run, and refuses it if the roles would get another one than
    the calling script has, if its instances share state, or if a wrapper learns. It also holds
    recorded data to the simulator. Turn it off if these checks misjudge your simulator."""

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
    """`dqn`, `td3`, `sac` or `file.py:Class`. Unset: `dqn` for discrete actions, `sac` for
    continuous ones, and `td3` for both together or offline."""
    kwargs: Annotated[Kwargs, Life.TUNED] = {}
    """Keyword arguments for the agent, such as `dueling = false`."""
    gamma: Annotated[Number, Field(gt=0, le=1), Life.ROWS] = 0.99
    """The discount factor."""
    n_step: Annotated[Integer, Field(ge=1, le=1000), Life.ROWS] = 3
    """The number of rewards that each transition sums."""
    hidden: Annotated[
        tuple[Annotated[Integer, Field(ge=1, le=16_384)], ...],
        Field(max_length=64),
        AS_LIST,
        Life.WEIGHTS,
    ] = (128, 128)
    """Widths of the hidden layers."""
    filters: Annotated[Integer, Field(ge=0, le=4096), Life.WEIGHTS] = 0
    """Filters of 3 x 3 cells through which a grid of truth values is read. 0: it is flattened."""
    convolutions: Annotated[Literal["nature", "light"], ANY_CASE, Life.WEIGHTS] = "nature"
    """The encoder of an image: that of Mnih et al. 2015, or a narrow one that suits a CPU."""
    network: Annotated[Reference | None, Life.FREE] = None
    """`file.py:Class` of your own observation encoder."""
    clip_rewards: Annotated[bool | None, Life.ROWS | Life.OPEN_IF_NULL] = None
    """Learns from rewards clipped to [-1, 1]; scores stay unclipped. Unset: on where the
    environment would have clipped them itself, as Atari's does."""
    memory: Annotated[Integer, Field(ge=0, le=4096), Life.WEIGHTS] = 0
    """The width of a recurrent state, for tasks whose observations hide something. 0: none."""
    offline: Annotated[bool | None, Life.FREE | Life.OPEN_IF_NULL] = None
    """Keeps the policy near the data. Unset: on for a built-in agent in a run that expects no new
    rows, or whose actors go on from an offline policy or a baseline."""
    imitation: Annotated[
        Scale | Schedule, one_of("a number from 0 up, or {start, end, steps}"), Life.INHERITED
    ] = IMITATION
    """The weight of the term that holds the policy near recorded actions: on every row with
    `agent.offline`, and otherwise on demonstrations."""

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
    """The `replay` section: how rows are kept and drawn."""

    capacity: Annotated[RowCount, Life.REPLAY | Life.INHERITED] = 100_000
    """Rows kept. The oldest are evicted. The default grows by the preloaded rows, and shrinks to
    what Redis has room for."""
    priority: Annotated[bool, Life.REPLAY | Life.INHERITED] = True
    """Samples by priority. Off: uniformly."""
    priority_is_weight: Annotated[bool, Life.TUNED] = True
    """Multiplies each sample's loss by its importance-sampling weight. Off: weights of 1."""
    alpha: Annotated[Share, Life.REPLAY | Life.TUNED] = 0.6
    """Rows are drawn in proportion to priority^alpha."""
    beta: Annotated[Share, Life.TUNED] = 1.0
    """The exponent of the importance-sampling weights. Below 1, rare random events count for too
    much in the values. With `replay.anneal_step`, its default is 0.4."""
    anneal_step: Annotated[Integer, Field(ge=0, le=limits.STEPS), Life.TUNED] = 0
    """Batches over which beta rises to 1. 0 keeps it fixed."""
    recency: Annotated[Number, Field(ge=0, le=16), Life.TUNED] = 0.0
    """Prefers recent rows. A row's chance is multiplied by about `place^recency`, where its place
    is 0 for the oldest row and 1 for the newest. Importance weights do not undo this. It has no
    effect offline, on demonstrations, or with `replay.priority` off."""
    look_ahead: Annotated[Integer, Field(ge=1, le=16), Life.FREE] = 16
    """The most batches drawn in one call to Redis."""
    shards: Annotated[Integer | None, Field(ge=1, le=limits.SHARDS), Life.REPLAY] = None
    """Parts that the replay is split into. Unset: 1, or one for each primary of a cluster."""
    hindsight: Annotated[
        Integer | None, Field(ge=0, le=64), Life.REPLAY | Life.INHERITED | Life.OPEN_IF_NULL
    ] = None
    """Relabelled copies of each transition. Unset: 4 for a goal environment, else 0."""
    sequence: Annotated[Integer | None, Field(ge=2, le=4096), Life.ROWS | Life.OPEN_IF_NULL] = None
    """Steps in a row with `agent.memory`, the burn-in included."""
    burn_in: Annotated[Integer | None, Field(ge=0, le=4096), Life.ROWS | Life.OPEN_IF_NULL] = None
    """A sequence's first steps, which only warm the state up."""
    retire_outdated: Annotated[bool, Life.FREE] = True
    """Stops learning from the rows so far when `resume` or `--from` changes the environment."""
    demo_share: Annotated[Number, Field(ge=0, lt=1), Life.INHERITED] = 0.0
    """Above 0, preloaded rows are never evicted, and fill this share of each batch."""


class CollectSettings(Section):
    """The `collect` section: how steps are gathered."""

    collectors: Annotated[Integer, Field(ge=0, le=limits.COLLECTORS), Life.FREE] = 1
    """Collector processes. More help while the learner waits for rows and cores are idle."""
    num_envs: Annotated[Integer, Field(ge=1, le=limits.INSTANCES), Life.FREE] = 16
    """Environment instances in each collector. The default is 1 with `env.exclusive`."""
    block_rows: Annotated[
        Integer | None, Field(ge=1, le=limits.BATCH_ROWS), Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """Rows that a collector gathers before it sends them. Unset: 256 for Discrete actions, or 128
    with `thrifty`; 64 for Box; for images, 64 an instance."""
    initial_priority: Annotated[
        Annotated[Literal["td", "max"], ANY_CASE] | Positive,
        one_of("td, max or a number above 0"),
        Life.INHERITED,
    ] = "td"
    """`td`: |TD error| under the collector's network. `max`: a current maximum. Or a number."""
    exploration: Annotated[
        Scale | tuple[Scale, ...] | Schedule | None,
        one_of("a number from 0 up, a list with one per collector, or {start, end, steps}"),
        Life.INHERITED,
    ] = None
    """Epsilon, or the scale of action noise: one number, a list with one per collector, or
    `{start, end, steps}`. Unset: a ladder over all instances, or 0 for SAC if the whole action is
    continuous."""
    search_steps: Annotated[
        Integer | None, Field(ge=0, le=limits.STEPS), Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """Until rewards are found, or for this many environment steps, some of the collectors'
    instances hold random actions. An `Actor` never does. Unset: 100,000, or 0 with
    `collect.exploration`, an `ExternalEnv` or rows to start from."""
    held_share: Annotated[Number, Field(ge=0, le=0.3), Life.INHERITED] = 0.0
    """The share of the collectors' steps in which one continuous element of the action is held at
    a random value. An `Actor` never holds one."""
    gate: Annotated[bool, Life.FREE] = True
    """In a run that begins with a trained policy, or with an `ExternalEnv` and a baseline, actors
    take only weights that have done as well. Off: they take the newest."""
    trial_share: Annotated[Number, Field(gt=0, le=0.5), Life.FREE] = 0.2
    """The share of an actor's episodes in which the gate tries new weights, without a simulator."""
    refresh_seconds: Annotated[Number, Field(ge=0), Life.FREE] = 0.0
    """The least time between a collector's reads of new weights. It spares Redis when large
    weights go to many collectors."""
    step_timeout_seconds: Annotated[Seconds, Life.FREE] = 60.0
    """A step or reset that takes longer counts as hung."""
    pool: Annotated[str | None, Life.FREE] = None
    """The Prefect work pool that runs the collectors. Unset: this machine."""


class DataSettings(Section):
    """The `data` section: how a table is read, and how much recorded data is held out."""

    obs: Annotated[Columns, Life.START] = ()
    """The columns of a table that make up the observation, in order."""
    action: Annotated[Columns, Life.START] = ()
    """The columns that make up the action."""
    reward: Annotated[Column | None, Life.START] = None
    """The column of the reward for each row's action, or `file.py:function`, which gets the table
    as a pandas DataFrame and returns a reward for each row."""
    episode: Annotated[Columns, Life.START] = ()
    """The columns that tell episodes or machines apart. Unset: the table is one long episode."""
    time: Annotated[Columns | None, Life.START] = None
    """The column that orders the rows, or a date's and a time's. A gap cuts an episode. Unset: one
    that is named like a time or a step. `[]`: the rows' own order."""
    terminated: Annotated[Column | None, Life.START] = None
    """The column that is true where a row's action ends its episode, so that nothing follows."""
    action_low: Annotated[tuple[Number, ...], AS_LIST, Life.START] = ()
    """Without `ENV`, the least value of each action. Unset: the least that is recorded."""
    action_high: Annotated[tuple[Number, ...], AS_LIST, Life.START] = ()
    """Likewise the greatest."""
    decimal: Annotated[Annotated[Literal["point", "comma"], ANY_CASE] | None, Life.START] = None
    """The decimal mark. Unset: as the table's numbers show it."""
    day_first: Annotated[bool | None, Life.START] = None
    """Whether 01/02/2024 is the first of February. Unset: as the table's dates show it."""
    skip_bad_rows: Annotated[bool, Life.START] = False
    """Leaves out a row that lacks a number or repeats a time, and cuts the episode there. Off: such
    a row is refused."""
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
    """Rows in each update."""
    lr: Annotated[float | Schedule, number_or_schedule(Field(gt=0, le=10)), Life.TUNED] = 2e-3
    """Adam's learning rate, or `{start, end, steps}`. Offline, `steps` counts updates. With
    `steps = "run"`, the schedule lasts as long as the run."""
    samples_per_insert: Annotated[
        Annotated[Literal["off"], ANY_CASE] | Positive,
        one_of("a number above 0, or off"),
        Life.TUNED,
    ] = 16.0
    """Rows trained on for each row collected. `off` lets both sides run freely."""
    pace_window_rows: Annotated[RowCount | None, Life.FREE] = None
    """Rows that collectors may be ahead of the learner. Unset: the least that keeps both busy."""
    start_rows: Annotated[RowCount, Life.FREE] = 1000
    """Rows collected at random before learning starts."""
    device: Annotated[str, Field(pattern=r"^(cpu|auto|mps|cuda(:\d+)?)$"), ANY_CASE, Life.FREE] = (
        "cpu"
    )
    """`cpu`, `cuda`, `cuda:N`, `mps` or `auto`. Collectors stay on the CPU."""
    backend: Annotated[Literal["auto", "fused", "torch"], ANY_CASE, Life.FREE] = "auto"
    """`fused` is the fast path for the built-in agents on the CPU, without images. `auto` takes it
    where it applies, and otherwise `torch`."""
    threads: Annotated[
        Annotated[Integer, Field(ge=1, le=1024)] | None, Life.FREE | Life.OPEN_IF_NULL
    ] = None
    """The threads that share each batch. Unset: the cores that the other roles leave, up to one for
    every 64 rows of a batch; but 1 with the `torch` backend or `learn.pool`."""
    publish_every: Annotated[Steps, Life.FREE] = 16
    """The most updates between publications of the weights."""
    checkpoint_seconds: Annotated[Seconds, Life.FREE] = 30.0
    """Time between checkpoints."""
    snapshot_every: Annotated[Steps | None, Life.FREE] = None
    """Keeps the weights every so many environment steps, for `--checkpoint N`. Offline, it counts
    updates."""
    pool: Annotated[str | None, Life.FREE] = None
    """The Prefect work pool that runs the learner. Unset: this machine."""

    @property
    def largest_lr(self) -> float:
        """The learning rate, or the highest of its schedule."""
        return max(self.lr.start, self.lr.end) if isinstance(self.lr, Schedule) else self.lr


class EvalSettings(Section):
    """The `eval` section: when and where the policy is evaluated."""

    every: Annotated[Steps, Life.FREE] = 2000
    """Environment steps between evaluations. With no collectors, it counts updates."""
    budget: Annotated[Positive | None, Life.FREE] = None
    """The most steps that evaluations may take for each step of training, beyond their first
    20,000. While they are past it, the next is put off. `null` lifts it. A new run's default is 2,
    unless it is given `eval.every`."""
    episodes: Annotated[Episodes, Life.FREE] = 20
    """Greedy episodes in each evaluation. 0 turns evaluation off: `best` is then the last
    weights."""
    playoff: Annotated[Scale, Life.FREE] = 0.25
    """The most that the closing play-off may cost, as a share of what training and evaluations have
    cost. With 0, the best evaluation wins."""
    baseline: Annotated[PolicyName | None, Life.FREE] = None
    """The policy to beat, such as your rule as `file.py:name`. It plays the same episodes, and a
    policy that loses to it is not published. With an `ExternalEnv`, the actors begin with it."""
    opponent: Annotated[PolicyName | None, Life.TASK] = None
    """Takes the place of `env.others` in evaluations. Its default in a game, and with
    `env.others=self`, is `random`."""
    limits: Annotated[Limits, Life.FREE] = {}
    """The most that an episode's sum of a number in `info` may average, as in `{cost = 5}`. Weights
    that break a limit reach no target, are not published, and are `best` only if all do."""
    env_id: Annotated[Reference | None, Life.TASK] = None
    """Another environment to evaluate in, with the same spaces. `env.kwargs`, `env.wrappers` and
    `env.max_episode_steps` do not apply to it."""
    env_kwargs: Annotated[Kwargs, Life.TASK] = {}
    """Merged into `env.kwargs` in evaluations. With `eval.env_id`, these are all its arguments."""
    env_wrappers: Annotated[Wrappers | None, Life.TASK] = None
    """Takes the place of `env.wrappers` in evaluations."""
    env_max_episode_steps: Annotated[Steps | None, Life.TASK] = None
    """Takes the place of `env.max_episode_steps` in evaluations."""
    seed: Annotated[Seed | None, Life.FREE] = None
    """Seeds the evaluations, on streams apart from training's. Unset: the run's seed."""
    max_episode_steps: Annotated[Steps, Life.TASK] = 30_000
    """Cuts off an evaluation episode that the environment does not end. The default rises to a
    longer episode limit that you give."""


class MetricsSettings(Section):
    """The `metrics` section: what is measured of the training episodes."""

    window: Annotated[Integer, Field(ge=1, le=10_000), Life.FREE] = 100
    """Episodes behind `return_mean` and `success_rate`."""
    custom: Annotated[tuple[Reference, ...], AS_LIST, Life.FREE] = ()
    """`file.py:name` of each metric that sees the collectors' steps."""


class RecoverySettings(Section):
    """The `recovery` section: how long a run bears with faults."""

    max_restarts: Annotated[Integer, Field(ge=0, le=1_000_000), Life.FREE] = 5
    """Restarts of one role before the run fails. A minute of health resets the count."""
    redis_wait_seconds: Annotated[Seconds, Life.FREE] = 120.0
    """How long the run waits for a Redis that has gone away."""
    hang_seconds: Annotated[Seconds, Life.FREE] = 120.0
    """A role that shows no sign of life for this long is restarted."""


class Config(Section):
    """All the settings of a run. Build one with `Config.load`."""

    preset: Annotated[Literal["fast", "thrifty"], ANY_CASE, Life.START | Life.INHERITED] = "fast"
    """`fast`: the least time on a quick simulator. `thrifty`: the fewest environment steps. It
    fills in the settings that you leave open."""
    seed: Annotated[Seed, Life.START] = 0
    """Every random stream of the run derives from it."""
    steps: Annotated[Steps | None, Life.FREE] = None
    """Ends the run after this many environment steps. With no other limit: 100,000, or
    1,000,000 when there is a target."""
    learner_steps: Annotated[Integer | None, Field(ge=0, le=limits.STEPS), Life.FREE] = None
    """Ends the run after this many updates."""
    max_time: Annotated[Seconds | None, Life.FREE] = None
    """Ends the run after this much time: seconds, or a span such as `8h`. Start-up counts,
    and each run of a group has its own."""
    target_return: Annotated[Number | None, Life.FREE] = None
    """Ends the run once some weights reach this mean return, and fresh episodes confirm it."""
    from_run: Annotated[str | None, Life.START] = None
    """Starts from this run's checkpoint and replay."""
    fresh_replay: Annotated[bool, Life.START] = False
    """Takes the weights of `from_run` without its rows."""
    preload: Annotated[File | None, Life.START] = None
    """Starts with recorded data: a CSV, TSV or Parquet table, an `.npz` file, `minari:DATASET_ID`,
    or a Minari folder."""
    publish: Annotated[File | None, Life.FREE] = None
    """Exports the best policy to this file at the end, if it clearly beats the one there."""
    min_gain: Annotated[Number, Life.FREE] = 0.0
    """By how much the mean return must beat the published policy's."""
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
        """The defaults, then `file`, then `set`, then the keywords.

        `set` holds dotted keys, as a mapping or as `KEY=VALUE` words. A keyword is a top-level
        setting or a section as a dictionary; `env` may also be the environment itself.

            Config.load("base.toml", env="CartPole-v1", steps=50_000, set={"learn.lr": 3e-4})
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
        """The value of the setting with this dotted key."""
        return attrgetter(key)(self)

    def gives(self, key: str) -> bool:
        """Whether the setting of this dotted key was given, and not left to its default."""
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
