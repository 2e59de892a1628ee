"""The progress event. `docs/events.schema.json` is generated from it."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue, field_validator

from replayflow.pipeline.store.passwords import redact, redact_within

State = Literal["starting", "running", "finished", "stopped", "failed"]
Interval = tuple[float, float]
"""A 95% confidence interval, as its lower and its upper end."""

SCORES = (
    *("return_mean", "success_rate", "failure_rate", "timeout_rate"),
    *("eval_return", "eval_success_rate", "best_return", "length_mean"),
    *("random_return", "baseline_return"),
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
    """A short name for the kind of problem, such as `worse_than_baseline`."""
    message: str
    """What was seen, with its figures."""
    remedy: str
    """What to try."""


class InfoSum(_Message):
    """The statistics of one number in the steps' `info`, summed over each episode."""

    mean: float | None
    """The mean of the episodes' sums. It is null if one of them was not finite."""
    mean_ci: Interval | None
    """The 95% confidence interval of `mean`."""
    share: float
    """The share of the episodes in which the sum was above 0."""
    share_ci: Interval
    """The 95% confidence interval of `share`."""


class Difference(_Message):
    """By how much one policy's return exceeds another's, on the same episodes."""

    difference: float
    """The mean of the episodes' differences."""
    difference_ci: Interval | None
    """The 95% confidence interval of `difference`."""
    wins: int
    """The number of episodes in which it returned more than the other."""
    losses: int
    """The number of episodes in which it returned less."""
    verdict: Literal["better", "worse", "unknown"]
    """How it compares with the other. It is `unknown` if the interval includes 0."""
    episodes_needed: int | None
    """If the verdict is unknown, about how many episodes would show a difference of this size."""


class Estimate(_Message):
    """What recorded episodes say of a policy's return, without a simulator."""

    estimate: float
    """The mean return that the policy would have had in those episodes."""
    estimate_ci: Interval
    """The confidence interval of `estimate`."""
    logged_return: float
    """The mean return that was recorded."""
    difference_ci: Interval
    """The interval of `estimate` less `logged_return`. It is narrower than `estimate_ci`, since the
    luck of the episodes cancels."""
    coverage: float
    """The share of the policy's steps whose observation and action lie near recorded ones."""
    verdict: Literal["better", "worse", "unknown"]
    """How the policy compares with the recorded behaviour. It is `unknown` if `difference_ci`
    includes 0, as it does where the policy leaves the data."""
    episodes: int
    """The number of recorded episodes that the estimate rests on."""
    episode_steps: float
    """Their mean length. A long log is cut into stretches, each of which counts as an episode."""


class Result(_Message):
    """How a run ended."""

    run: str
    """The run's name."""
    env_steps: int
    """The number of environment steps that it took."""
    learner_steps: int
    """The number of updates that it made."""
    eval_return: float | None
    """The best weights' mean greedy return. A finished run measures it on episodes that took no
    part in choosing them."""
    eval_return_ci: Interval | None = None
    """The 95% confidence interval of `eval_return`."""
    eval_episodes: int | None = None
    """The number of those episodes."""
    eval_info: dict[str, InfoSum] = {}
    """The sums of the numbers in their `info`, by name."""
    success_rate: float | None
    """The share of those episodes that ended in success."""
    success_rate_ci: Interval | None = None
    """The 95% confidence interval of `success_rate`."""
    keeps_limits: bool | None = None
    """Whether they keep `eval.limits`. It is null without any."""
    baseline_return: float | None = None
    """The mean return of `eval.baseline` on the same episodes."""
    baseline_return_ci: Interval | None = None
    """The 95% confidence interval of `baseline_return`."""
    baseline_info: dict[str, InfoSum] = {}
    """The sums of the numbers in the baseline's `info`, by name."""
    against_baseline: Difference | None = None
    """How the best weights compare with the baseline."""
    estimate: Estimate | None = None
    """Without a simulator, what held-out episodes say of the best weights. They took no part in
    training or choosing them."""
    reached_target: bool
    """Whether the run reached its `target_return`."""
    published: bool | None
    """Whether the policy replaced the file named by `publish`."""
    unpublished_because: str | None = None
    """Why the policy did not replace that file."""
    seconds: float
    """How long the run lived, over all its starts."""
    state: State
    """Whether the run `finished`, was `stopped` or `failed`."""
    error: str | None = None
    """Why the run failed, if it did."""
    note: str | None = None
    """What to know before trusting `eval_return`."""
    findings: list[Finding] = []
    """What `replayflow diagnose` said as the run ended."""


class Trial(_Message):
    """One combination of settings that a sweep has tried, with its score."""

    run: str
    """The name of the run with its first seed."""
    settings: dict[str, JsonValue]
    """The values of the searched settings, by dotted key."""
    state: State | Literal["pruned"]
    """The state of its runs, or `pruned` if the sweep ended it early."""
    eval_return: float | None = None
    """The mean score of `runs`. For a trial that did not finish, it is its best evaluation."""
    eval_return_ci: Interval | None = None
    """The interval of one run's score, or that of the mean of several runs' scores."""
    over_limits: float = 0
    """By how much its runs exceed `eval.limits`, in units of each limit, or else 0."""
    runs: list[str]
    """The names of its runs, one for each seed."""
    error: str | None = None
    """Why the trial failed, if it did."""

    def without_secrets(self) -> Self:
        """Returns a copy that may be shown or published."""
        error = self.error and redact(self.error)
        return self.model_copy(update={"settings": redact_within(self.settings), "error": error})


class Winner(Trial):
    """A sweep's best trial. Its `runs` were trained anew on fresh seeds, and give its score."""

    config: str | None = None
    """A file of its settings, for `--config`."""


class Spread(_Message):
    """The 10th, 50th and 90th percentiles of some values."""

    p10: float
    """The 10th percentile."""
    median: float
    """The 50th percentile."""
    p90: float
    """The 90th percentile."""


class ObservationSpread(_Message):
    """The means and standard deviations of one part of the observation, in its own units."""

    offset: float | None = None
    """The largest distance of a mean from 0."""
    std_min: float | None = None
    """The smallest standard deviation of an element."""
    std_max: float | None = None
    """The largest standard deviation of an element."""


class ActionSpread(_Message):
    """How one part of the action varies, exploration included, averaged over its elements."""

    std: float | None = None
    """The standard deviation of a continuous action, in half-widths of its range."""
    at_bounds: float | None = None
    """The share of continuous actions that lie within 5% of the range from a bound."""
    commonest: float | None = None
    """The share of discrete actions that take the most frequent choice."""


class Event(_Message):
    """The state of a run or a group at one moment. A field with no value yet is null."""

    v: int = 1
    """The version of the event's format."""
    run: str
    """The name of the run, group or sweep."""
    seq: int = 0
    """The number of the event. It only rises, across restarts too."""
    time: float = 0
    """Unix time, by Redis's clock."""
    state: State
    """Where it stands. The last event is `finished`, `stopped` or `failed`."""
    progress: float = 0
    """The share of the run that is done, from 0 to 1. It never falls unless the limits change."""
    seconds: float = 0
    """How long the run has lived, over all its starts."""
    env_steps: int = 0
    """The environment steps so far."""
    steps_total: int | None = None
    """The limit on environment steps, if there is one."""
    learner_steps: int = 0
    """The updates so far. It falls back to the checkpoint's count when the learner restarts."""
    episodes: int = 0
    """The training episodes that have ended so far."""
    replay_size: int = 0
    """The number of rows in the replay, without demonstrations."""
    dropped_rows: int = 0
    """The rows that actors have lost to a full buffer."""
    backend: Literal["fused", "torch"] | None = None
    """The path that the learner's updates take."""
    beta: float | None = None
    """The present exponent of the importance-sampling weights."""
    loss: float | None = None
    """The loss that the agent's `learn` reports."""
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
    """The smallest reward of one step since that collector started."""
    reward_max: float | None = None
    """The largest reward of one step since that collector started."""
    observations: dict[str, ObservationSpread] = {}
    """The spread of recent observations, for each Box that is no image, or for the 16 largest."""
    actions: dict[str, ActionSpread] = {}
    """The spread of recent actions after the warm-up, for the first 16 parts."""
    time_shares: dict[str, dict[str, float]] = {}
    """For each role, the shares of `simulator`, `agent`, `replay` and `waiting` in the time since
    its process started."""
    return_mean: float | None = None
    """The mean return of the last `metrics.window` training episodes, exploration included."""
    length_mean: float | None = None
    """The mean length of those episodes, in steps."""
    success_rate: float | None = None
    """The share of successes, among those of the same episodes that reported an outcome."""
    failure_rate: float | None = None
    """The share of failures among those episodes."""
    timeout_rate: float | None = None
    """The share of timeouts among those episodes."""
    eval_return: float | None = None
    """The mean return of the latest greedy evaluation. All of a run's play the same episodes."""
    eval_return_ci: Interval | None = None
    """Its 95% confidence interval. Like every field that ends in `_ci`, it is null for one episode,
    and for a group it is that of the mean over the runs."""
    eval_info: dict[str, InfoSum] = {}
    """The numbers in the `info` of that evaluation's steps, by name."""
    eval_env_steps: int | None = None
    """The environment step of the weights that the latest evaluation scored."""
    eval_learner_steps: int | None = None
    """The number of updates that those weights had had."""
    best_return: float | None = None
    """The mean return of the best weights so far. In the last event, the result's `eval_return`."""
    best_return_ci: Interval | None = None
    """The 95% confidence interval of `best_return`."""
    random_return: float | None = None
    """The mean return of uniformly random actions."""
    random_return_ci: Interval | None = None
    """The 95% confidence interval of `random_return`."""
    baseline_return: float | None = None
    """The mean return of `eval.baseline` on the evaluations' episodes."""
    baseline_return_ci: Interval | None = None
    """The 95% confidence interval of `baseline_return`."""
    baseline_info: dict[str, InfoSum] = {}
    """The sums of the numbers in the baseline's `info`, by name."""
    target_return: float | None = None
    """The setting of that name. If it is set, the run may end before `progress` reaches 1."""
    eval_success_rate: float | None = None
    """The share of successes in the latest evaluation."""
    metrics: dict[str, float | None] = {}
    """The values of `metrics.custom`."""
    page: str | None = None
    """The address of the run's page in Prefect."""
    doing: str | None = None
    """What a run that has met its limit is still busy with."""
    result: Result | None = None
    """How the run ended. Only its last event has this."""
    error: str | None = None
    """Why the run failed, if it did."""
    runs_done: int | None = None
    """How many of a group's runs have ended."""
    runs_total: int | None = None
    """The number of runs in a group."""
    results: list[Result] | None = None
    """The results of a group's runs that have ended, in the order that they did."""
    best: Winner | None = None
    """A sweep's winning trial. Only its last event has this."""
    trials: list[Trial] | None = None
    """A sweep's trials, in the order that they began. Only its last event has them."""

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
        """`best_return`, or for an event that lacks it, the mean score of its results."""
        scores = [
            result.eval_return for result in self.all_results if result.eval_return is not None
        ]
        return fmean(scores) if self.best_return is None and scores else self.best_return

    def flat(self) -> dict[str, Any]:
        """Returns each single value, under a dotted key such as `learner.q_mean`.

        An interval's ends are under keys such as `eval_return_ci.low` and `eval_return_ci.high`.
        """
        return dict(_leaves(self.model_dump(), ""))

    @property
    def ended(self) -> bool:
        """Whether this is the last event of the run, unless it is resumed."""
        return self.state not in ("starting", "running")


def _leaves(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if name.endswith("_ci") and (isinstance(value, tuple) or not prefix):
            value = dict(zip(("low", "high"), value or (None, None), strict=True))
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif prefix + name not in _NESTED and not isinstance(value, list):
            yield prefix + name, value
