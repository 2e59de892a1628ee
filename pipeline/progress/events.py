"""The progress event. `docs/events.schema.json` is generated from it."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue, field_validator

from replayflow.pipeline.store.passwords import redact, redact_within

State = Literal["starting", "running", "finished", "stopped", "failed"]

SCORES = (
    *("return_mean", "success_rate", "failure_rate", "timeout_rate"),
    *("eval_return", "eval_success_rate", "best_return", "random_return", "length_mean"),
)
"""The fields of an event that say how well the agent does."""
_NESTED = ("priority", "result", "results", "best", "trials")


class _Message(BaseModel):
    # Unknown fields are ignored, so that an older reader can follow a newer run.
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Finding(_Message):
    """Something that looks wrong with a run."""

    code: str
    message: str
    """What was seen, with its figures."""
    remedy: str


class Result(_Message):
    """How a run ended."""

    run: str
    env_steps: int
    learner_steps: int
    eval_return: float | None
    """The best weights' mean greedy return. A finished run measures it on fresh episodes."""
    success_rate: float | None
    """The share of those episodes that ended in success."""
    reached_target: bool
    published: bool | None
    """Whether the policy replaced the file named by `publish`."""
    seconds: float
    state: State
    error: str | None = None
    note: str | None = None
    """What to know before trusting `eval_return`."""
    findings: list[Finding] = []
    """What `replayflow diagnose` said as the run ended."""


class Trial(_Message):
    """One point of a sweep."""

    run: str
    """Of its first seed."""
    settings: dict[str, JsonValue]
    """By dotted key."""
    state: State | Literal["pruned"]
    eval_return: float | None = None
    """The mean over `runs`. Of a trial that did not finish, its best evaluation."""
    runs: list[str]
    """One for each seed."""
    error: str | None = None

    def without_secrets(self) -> Self:
        """A copy that may be shown or published."""
        error = self.error and redact(self.error)
        return self.model_copy(update={"settings": redact_within(self.settings), "error": error})


class Winner(Trial):
    """The best trial. Its `runs` trained anew on fresh seeds, and the score is theirs."""

    config: str | None = None
    """A file of its settings, for `--config`."""


class Spread(_Message):
    p10: float
    median: float
    p90: float


class ObservationSpread(_Message):
    """Of one part's elements, in the environment's own units."""

    offset: float | None = None
    """The largest distance of a mean from 0."""
    std_min: float | None = None
    std_max: float | None = None


class ActionSpread(_Message):
    """Means over one part's elements, exploration included."""

    std: float | None = None
    """Continuous: in half-widths of the range."""
    at_bounds: float | None = None
    """Continuous: the share within 5% of the range from a bound."""
    commonest: float | None = None
    """Discrete: the share of the choice that is taken most."""


class Event(_Message):
    """The state of a run or a group at one moment. A field with no value yet is null."""

    v: int = 1
    run: str
    seq: int = 0
    """Only rises, across restarts too."""
    time: float = 0
    """Unix time, by Redis's clock."""
    state: State
    progress: float = 0
    """0 to 1. For one total it never falls."""
    seconds: float = 0
    """How long the run has lived, over all its starts."""
    env_steps: int = 0
    steps_total: int | None = None
    learner_steps: int = 0
    """Falls back to the checkpoint's count when the learner restarts."""
    episodes: int = 0
    replay_size: int = 0
    dropped_rows: int = 0
    """Rows that actors lost to a full buffer."""
    backend: Literal["fused", "torch"] | None = None
    """The path that the learner's updates take."""
    beta: float | None = None
    loss: float | None = None
    learner: dict[str, float | None] = {}
    """Whatever the agent's `learn` reports, averaged since the learner's last event."""
    priority: Spread | None = None
    """The priorities that the learner last wrote back."""
    sample_age_seconds: float | None = None
    """How long ago, on average, the rows of its last batch were stored."""
    reward_drawn: float | None = None
    """The largest size of a reward in the rows that the learner has drawn since it started."""
    exploration: float | None = None
    """The mean epsilon, or scale of noise. This and the next four are one collector's, whichever
    reported last."""
    reward_min: float | None = None
    """The least reward of one step since that collector started."""
    reward_max: float | None = None
    observations: dict[str, ObservationSpread] = {}
    """Of recent steps, for each Box that is no image: the 16 largest at most."""
    actions: dict[str, ActionSpread] = {}
    """Of recent steps after the warm-up, for the first 16 parts."""
    time_shares: dict[str, dict[str, float]] = {}
    """For each role, the shares of `simulator`, `agent`, `replay` and `waiting` in the time since
    its process started."""
    return_mean: float | None = None
    """Over the last `metrics.window` training episodes, exploration included."""
    length_mean: float | None = None
    """The steps of those episodes."""
    success_rate: float | None = None
    """Over those of the same episodes that reported an outcome."""
    failure_rate: float | None = None
    timeout_rate: float | None = None
    eval_return: float | None = None
    """The mean return of the latest greedy evaluation."""
    eval_env_steps: int | None = None
    """The step of the weights that it scored."""
    eval_learner_steps: int | None = None
    best_return: float | None = None
    """That of the best weights so far. In the last event it is the result's `eval_return`."""
    random_return: float | None = None
    """That of uniformly random actions."""
    target_return: float | None = None
    """If it is set, the run may end before `progress` reaches 1."""
    eval_success_rate: float | None = None
    metrics: dict[str, float | None] = {}
    """The values of `metrics.custom`."""
    page: str | None = None
    """The address of the run's page in Prefect."""
    doing: str | None = None
    """What a run that has met its limit is still busy with."""
    result: Result | None = None
    """In a run's last event."""
    error: str | None = None
    runs_done: int | None = None
    """A group's runs that have ended."""
    runs_total: int | None = None
    results: list[Result] | None = None
    """The results of a group's runs that have ended, in the order that they did."""
    best: Winner | None = None
    """In a sweep's last event."""
    trials: list[Trial] | None = None
    """In a sweep's last event, in the order that they began."""

    @field_validator("best", "trials")
    @classmethod
    def _without_secrets(cls, given: Trial | list[Trial] | None) -> Trial | list[Trial] | None:
        if isinstance(given, list):
            return [trial.without_secrets() for trial in given]
        return given and given.without_secrets()

    @property
    def all_results(self) -> list[Result]:
        """A run's one result, or a group's so far."""
        return [self.result] if self.result else list(self.results or [])

    @property
    def best_score(self) -> float | None:
        """`best_return`, also of an event that an earlier release stored."""
        scores = [
            result.eval_return for result in self.all_results if result.eval_return is not None
        ]
        return fmean(scores) if self.best_return is None and scores else self.best_return

    def flat(self) -> dict[str, Any]:
        """Each single value, under a dotted key such as `learner.q_mean`."""
        return dict(_leaves(self.model_dump(), ""))

    @property
    def ended(self) -> bool:
        return self.state not in ("starting", "running")


def _leaves(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif prefix + name not in _NESTED and not isinstance(value, list):
            yield prefix + name, value
