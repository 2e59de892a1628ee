"""The settings. `docs/settings.md` is generated from this file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from replayflow.pipeline.config import limits
from replayflow.pipeline.config.layering import Layer, combine
from replayflow.pipeline.config.objects import reference_to
from replayflow.pipeline.config.reading import read_assignment, read_file
from replayflow.pipeline.config.values import ANY_CASE, AS_LIST, Integer, Number, Seconds


def _one_of(forms: str) -> WrapValidator:
    """Replaces pydantic's complaint about each member of a union with one that lists them."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {forms}") from None

    return WrapValidator(validate)


def _reference(value: Any) -> Any:
    is_data = isinstance(value, str | int | float | list | dict | None)
    return value if is_data else reference_to(value)


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    return float(value) if isinstance(value, float) else value


Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_as_json)]
Steps = Annotated[Integer, Field(ge=1, le=limits.STEPS)]
RowCount = Annotated[Integer, Field(ge=1, le=limits.CAPACITY_ROWS)]
Episodes = Annotated[Integer, Field(ge=0, le=limits.EPISODES)]
Seed = Annotated[Integer, Field(ge=0, lt=2**63)]
Share = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Scale = Annotated[Number, Field(ge=0)]
Reference = Annotated[str, Field(min_length=1), BeforeValidator(_reference)]
File = Annotated[str, Field(min_length=1), BeforeValidator(_path)]


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, ser_json_inf_nan="constants"
    )


class Schedule(_Section):
    """A straight line from `start` to `end` over `steps` environment steps."""

    start: Scale
    end: Scale
    steps: Steps

    def at(self, steps: int) -> float:
        return self.start + (self.end - self.start) * min(steps / self.steps, 1)

    def after(self, steps: int) -> "Schedule | float":
        """What is left of it."""
        if steps >= self.steps:
            return self.end
        return Schedule(start=self.at(steps), end=self.end, steps=self.steps - steps)


IMITATION = Schedule(start=1, end=0, steps=50_000)


def _number_or_schedule(bounds: Any) -> BeforeValidator:
    """A number keeps the complaints that any other gets. A schedule's peak must be such a one."""
    number: TypeAdapter[float] = TypeAdapter(Annotated[Number, bounds])

    def validate(value: Any) -> float | Schedule:
        if not isinstance(value, Mapping | Schedule):
            return number.validate_python(value)
        if dict(value).keys() != Schedule.model_fields.keys():
            raise ValueError("should be a number, or all of {start, end, steps}")
        schedule = Schedule.model_validate(value)
        number.validate_python(max(schedule.start, schedule.end))
        return schedule

    return BeforeValidator(validate)


class WrapperSettings(_Section):
    id: Reference
    kwargs: Arguments = {}


def _wrappers(value: Any) -> Any:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    listed = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [one if isinstance(one, Mapping | WrapperSettings) else {"id": one} for one in listed]


Wrappers = Annotated[
    tuple[WrapperSettings, ...],
    _one_of("a list of module:Name, file.py:name or {id, kwargs}"),
    BeforeValidator(_wrappers),
]


class EnvSettings(_Section):
    id: Reference | None = None
    """A Gymnasium id, `package.module:name` or `path/file.py:name`."""
    kwargs: Arguments = {}
    """Keyword arguments for the environment. They are stored as JSON: a tuple arrives as a list."""
    merge_registered: bool = True
    """Merges a table in `env.kwargs` into the one that a Gymnasium id was registered with. Off: it
    replaces that one, as in `gymnasium.make`."""
    native_vector: bool = True
    """Uses a Gymnasium id's own vector environment, if it has one. Off: copies of its single
    environment, which is the default where only that fits a preloaded Minari dataset."""
    wrappers: Wrappers = ()
    """Innermost first, each `module:Name`, `file.py:name` or `{id, kwargs}`."""
    exclusive: Annotated[Literal["process", "machine"], ANY_CASE] | None = None
    """`process`: instances cannot share a process, so each gets its own. `machine`: only one can
    exist, so it plays the evaluations too."""
    external: bool = False
    """Steps come from `Actor`s, so no role makes the environment. An `ExternalEnv` turns it on."""
    max_episode_steps: Steps | None = None
    """Truncates episodes at this length. Unset: the environment's own limit."""
    normalize_obs: bool | None = None
    """Standardizes Box observations by running statistics, which are saved with the policy.
    Unset: on for a built-in agent with the built-in encoder."""
    aux_keys: Annotated[tuple[str, ...], AS_LIST] = ("aux",)
    """Dict observation keys that no network sees. Arrays are stored; text is dropped."""
    images: bool | None = None
    """Whether uint8 Boxes of 8 x 8 or more are pictures. Unset: unless their first values are
    all small, as a board's are."""
    find_masks: bool = True
    """Also looks for an action mask where other libraries keep it, such as `action_masks()`. Off:
    only `action_mask` in `info` or in the observation is read."""
    check: bool = True
    """Refuses shared state, wrappers that learn, and constants that the calling script has
    changed. Turn it off if these checks misjudge your simulator."""


class AgentSettings(_Section):
    kind: Reference | None = None
    """`dqn`, `td3`, `sac` or `file.py:Class`. Unset: `dqn` for discrete actions, `sac` for
    continuous ones, and `td3` for both together or offline; or the one whose arguments you give."""
    kwargs: Arguments = {}
    """Keyword arguments for the agent, such as `dueling = false`."""
    gamma: Annotated[Number, Field(gt=0, le=1)] = 0.99
    """The discount."""
    n_step: Annotated[Integer, Field(ge=1, le=1000)] = 3
    """Rewards summed in each transition."""
    hidden: Annotated[
        tuple[Annotated[Integer, Field(ge=1, le=16_384)], ...], Field(max_length=64), AS_LIST
    ] = (128, 128)
    """Widths of the hidden layers."""
    filters: Annotated[Integer, Field(ge=0, le=4096)] = 0
    """Filters of 3 x 3 cells through which a grid of truth values is read. 0: it is flattened."""
    network: Reference | None = None
    """`file.py:Class` of your own observation encoder."""
    clip_rewards: bool | None = None
    """Learns from rewards clipped to [-1, 1]; scores stay unclipped. Unset: on where the
    environment would have clipped them itself, as Atari's does."""
    unit_free: bool = True
    """The built-in agents divide rewards by a running measure of returns, and `env.normalize_obs`
    scales the smallest values too. Off: only large rewards are scaled, by a fixed factor."""
    memory: Annotated[Integer, Field(ge=0, le=4096)] = 0
    """The width of a recurrent state, for tasks whose observations hide something. 0: none."""
    offline: bool | None = None
    """Keeps the policy near the data. Unset: on for a built-in agent in a run that expects no new
    rows."""
    imitation: Annotated[
        Scale | Schedule, _one_of("a number from 0 up, or {start, end, steps}")
    ] = IMITATION
    """The weight of the term that holds the policy near recorded actions: on every row with
    `agent.offline`, and otherwise on demonstrations."""

    @field_validator("kwargs")
    @classmethod
    def _in_one_case(cls, kwargs: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """A built-in agent's arguments are settings like any other. A user's keep their case."""
        is_built_in = ":" not in (info.data.get("kind") or ":")
        return {key.lower(): value for key, value in kwargs.items()} if is_built_in else kwargs


class ReplaySettings(_Section):
    capacity: RowCount = 100_000
    """Rows kept. The oldest are evicted. The default grows by the preloaded rows, and shrinks to
    what Redis has room for."""
    priority: bool = True
    """Samples by priority. Off: uniformly."""
    priority_is_weight: bool = True
    """Multiplies each sample's loss by its importance-sampling weight. Off: weights of 1."""
    alpha: Share = 0.6
    """Rows are drawn in proportion to priority^alpha."""
    beta: Share = 1.0
    """The exponent of the importance-sampling weights. Below 1, rare chance events count for too
    much in the values. With `replay.anneal_step`, its default is 0.4."""
    anneal_step: Annotated[Integer, Field(ge=0, le=limits.STEPS)] = 0
    """Batches over which beta rises to 1. 0 keeps it fixed."""
    look_ahead: Annotated[Integer, Field(ge=1, le=16)] = 16
    """The most batches drawn in one call to Redis."""
    shards: Annotated[Integer, Field(ge=1, le=limits.SHARDS)] | None = None
    """Parts that the replay is split into. Unset: 1, or one for each primary of a cluster."""
    hindsight: Annotated[Integer, Field(ge=0, le=64)] | None = None
    """Relabelled copies of each transition. Unset: 4 for a goal environment, else 0."""
    sequence: Annotated[Integer, Field(ge=2, le=4096)] | None = None
    """Steps in a row with `agent.memory`, the burn-in included."""
    burn_in: Annotated[Integer, Field(ge=0, le=4096)] | None = None
    """A sequence's first steps, which only warm the state up."""
    retire_outdated: bool = True
    """Stops learning from the rows so far when `resume` or `--from` changes the environment."""
    demo_share: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """Above 0, preloaded rows are never evicted, and fill this share of each batch."""


class CollectSettings(_Section):
    collectors: Annotated[Integer, Field(ge=0, le=limits.COLLECTORS)] = 1
    """Collector processes. More help while the learner waits for rows and cores are idle."""
    num_envs: Annotated[Integer, Field(ge=1, le=limits.INSTANCES)] = 16
    """Environment instances in each collector. The default is 1 with `env.exclusive`."""
    block_rows: Annotated[Integer, Field(ge=1, le=limits.BATCH_ROWS)] | None = None
    """Rows that a collector gathers before it sends them. Unset: 128 for Discrete actions, 64 for
    Box; for images, 64 an instance."""
    initial_priority: Annotated[
        Annotated[Literal["td", "max"], ANY_CASE] | Positive,
        _one_of("td, max or a number above 0"),
    ] = "td"
    """`td`: |TD error| under the collector's network. `max`: a current maximum. Or a number."""
    exploration: Annotated[
        Scale | tuple[Scale, ...] | Schedule | None,
        _one_of("a number from 0 up, a list with one per collector, or {start, end, steps}"),
    ] = None
    """Epsilon, or the scale of action noise: one number, a list with one per collector, or
    `{start, end, steps}`. Unset: a ladder over all instances, or 0 for SAC on amounts alone."""
    search_steps: Annotated[Integer, Field(ge=0, le=limits.STEPS)] | None = None
    """Until rewards are found, or for this many environment steps, some of the collectors'
    instances hold random actions. An `Actor` never does. Unset: 100,000, or 0 with
    `collect.exploration`, an `ExternalEnv` or rows to start from."""
    refresh_seconds: Annotated[Number, Field(ge=0)] = 0.0
    """The least time between a collector's reads of new weights. It spares Redis when large
    weights go to many collectors."""
    step_timeout_seconds: Seconds = 60.0
    """A step or reset that takes longer counts as hung."""
    pool: str | None = None
    """The Prefect work pool that runs the collectors. Unset: this machine."""


class LearnSettings(_Section):
    batch_size: Annotated[Integer, Field(ge=1, le=limits.BATCH_ROWS)] = 256
    """Rows in each update."""
    lr: Annotated[float | Schedule, _number_or_schedule(Field(gt=0, le=10))] = 2e-3
    """Adam's learning rate, or `{start, end, steps}`. Offline, `steps` counts updates."""
    samples_per_insert: Annotated[
        Annotated[Literal["off"], ANY_CASE] | Positive, _one_of("a number above 0, or off")
    ] = 16.0
    """Rows trained on for each row collected. `off` lets both sides run freely."""
    pace_window_rows: RowCount | None = None
    """Rows that collectors may be ahead of the learner. Unset: the least that keeps both busy."""
    start_rows: RowCount = 1000
    """Rows collected at random before learning starts."""
    device: Annotated[str, Field(pattern=r"^(cpu|auto|mps|cuda(:\d+)?)$"), ANY_CASE] = "cpu"
    """`cpu`, `cuda`, `cuda:N`, `mps` or `auto`. Collectors stay on the CPU."""
    backend: Annotated[Literal["auto", "fused", "torch"], ANY_CASE] = "auto"
    """`fused` is the fast path for the built-in agents on the CPU, without images. `auto` takes it
    where it applies, and otherwise `torch`."""
    threads: Annotated[Integer, Field(ge=1, le=1024)] = 1
    """The learner's threads. Every other role has one."""
    publish_every: Steps = 16
    """Updates between publications of the weights."""
    checkpoint_seconds: Seconds = 30.0
    """Time between checkpoints."""
    snapshot_every: Steps | None = None
    """Keeps the weights every so many environment steps, for `--checkpoint N`. Offline, it counts
    updates."""
    pool: str | None = None
    """The Prefect work pool that runs the learner. Unset: this machine."""

    @property
    def largest_lr(self) -> float:
        return max(self.lr.start, self.lr.end) if isinstance(self.lr, Schedule) else self.lr


class EvalSettings(_Section):
    every: Steps = 2000
    """Environment steps between evaluations. With no collectors, it counts updates."""
    budget: Positive | None = None
    """The most steps that evaluations may take for each step of training, beyond their first
    20,000. While they are past it, the next is put off. `null` lifts it. A new run's default is 2,
    unless it is given `eval.every`."""
    episodes: Episodes = 20
    """Greedy episodes in each evaluation. 0 turns evaluation off: `best` is then the last
    weights."""
    env_id: Reference | None = None
    """Another environment to evaluate in, with the same spaces. `env.kwargs`, `env.wrappers` and
    `env.max_episode_steps` do not apply to it."""
    env_kwargs: Arguments = {}
    """Merged into `env.kwargs` in evaluations. With `eval.env_id`, these are all its arguments."""
    env_wrappers: Wrappers | None = None
    """Takes the place of `env.wrappers` in evaluations."""
    env_max_episode_steps: Steps | None = None
    """Takes the place of `env.max_episode_steps` in evaluations."""
    seed: Seed | None = None
    """Seeds the evaluations, on streams apart from training's. Unset: the run's seed."""
    max_episode_steps: Steps = 30_000
    """Cuts off an evaluation episode that the environment does not end. The default rises to a
    longer episode limit that you give."""


class MetricsSettings(_Section):
    window: Annotated[Integer, Field(ge=1, le=10_000)] = 100
    """Episodes behind `return_mean` and `success_rate`."""
    custom: Annotated[tuple[Reference, ...], AS_LIST] = ()
    """`file.py:name` of each metric that sees the collectors' steps."""


class RecoverySettings(_Section):
    max_restarts: Annotated[Integer, Field(ge=0, le=1_000_000)] = 5
    """Restarts of one role before the run fails. A minute of health resets the count."""
    redis_wait_seconds: Seconds = 120.0
    """How long the run waits for a Redis that has gone away."""
    hang_seconds: Seconds = 120.0
    """A role that shows no sign of life for this long is restarted."""


class Config(_Section):
    """All the settings of a run. Build one with `Config.load`."""

    preset: Annotated[Literal["fast", "thrifty"], ANY_CASE] = "fast"
    """`fast`: the least time on a quick simulator. `thrifty`: the fewest environment steps. It
    fills in the settings that you leave open."""
    seed: Seed = 0
    """Every random stream of the run derives from it."""
    steps: Steps | None = None
    """Ends the run after this many environment steps. With no other limit: 100,000, or
    1,000,000 when there is a target."""
    learner_steps: Annotated[Integer, Field(ge=0, le=limits.STEPS)] | None = None
    """Ends the run after this many updates."""
    max_time: Seconds | None = None
    """Ends the run after this much time: seconds, or a span such as `8h`. Start-up counts,
    and each run of a group has its own."""
    target_return: Number | None = None
    """Ends the run once two evaluations of the same weights, on different seeds, reach it."""
    from_run: str | None = None
    """Starts from this run's checkpoint and replay."""
    fresh_replay: bool = False
    """Takes the weights of `from_run` without its rows."""
    preload: File | None = None
    """Starts with recorded data: an `.npz` file, `minari:DATASET_ID`, or a Minari folder."""
    publish: File | None = None
    """Exports the best policy to this file at the end, if it beats the one there."""
    min_gain: Number = 0.0
    """By how much the mean return must beat the published policy's."""
    env: EnvSettings = EnvSettings()
    agent: AgentSettings = AgentSettings()
    replay: ReplaySettings = ReplaySettings()
    collect: CollectSettings = CollectSettings()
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
        return self.from_run is not None and not self.fresh_replay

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
        for key in ("target_return", "publish"):
            if self.eval.episodes == 0 and getattr(self, key) is not None:
                raise ValueError(
                    f"{key} goes by evaluations, and eval.episodes=0 turns them off. "
                    "Leave one of the two out."
                )
        return self


def changed(config: Config, changes: Mapping[str, Any] | Iterable[str]) -> Config:
    """A copy of `config` with dotted keys, or `KEY=VALUE` words, laid over it."""
    return combine(Config, [("", config.model_dump(exclude_unset=True)), *_layers(changes)])


def _layers(changes: Mapping[str, Any] | Iterable[str]) -> list[Layer]:
    if isinstance(changes, Mapping):
        return [("", changes)]
    words = [changes] if isinstance(changes, str) else changes
    return [("", read_assignment(word)) for word in words]
