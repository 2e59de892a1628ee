"""Plans a sweep, and refuses a bad key or range before any trial starts."""

import importlib.util
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from replayflow.pipeline.config import Config, Life, changed, limits, settings_with
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.config.layering import same
from replayflow.pipeline.config.sweeps import Axis, SweepPlan, TrialSettings, grid_size, read_axes
from replayflow.pipeline.datasets.sources import with_datasets_env
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.checks import check_against_env, check_parallel, check_settings
from replayflow.pipeline.prepare.plan import anchor_references, plan
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts
from replayflow.pipeline.replay.layout import whole_number
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.store.passwords import redact_within

_TRIALS = 20
_EVALUATIONS = 10
_POINTS_TRIED = 16
_NOT_SEARCHED = {
    "seed": "Score each trial over several with --seeds.",
    "eval.seed": "The luckiest episodes would win. Every trial is scored on the same seeds.",
    "eval.baseline": "It changes no trial's score.",
    "eval.limits": "The loosest limits would win. Give them once, with --set.",
    "publish": "Only the winner is published.",
}
# An id's own vector environment plays the same task as copies of its single one.
_TASK = {key.removeprefix("env.") for key in settings_with(Life.TASK) if key.startswith("env.")} - {
    "native_vector"
}


def plan_sweep(
    config: Config,
    over: Mapping[str, Any] | Iterable[str],
    trials: int | None,
    seeds: int,
    prunes: bool,
    parallel: int,
    name: str,
    local: bool,
) -> tuple[Record, SweepPlan]:
    """Checks a search. Returns the record of one point of it that works, and the whole plan."""
    require_optuna()
    axes, seeds = read_axes(over), whole_number("seeds", seeds, limits.GROUP_RUNS)
    for key in axes:
        if why := _NOT_SEARCHED.get(".".join(key.split(".")[:2])):
            raise InputError(f"--over cannot search {key}. {why}")
    count = _count(axes, trials, seeds)
    record, point = _plan_one(config, axes, name, local)
    for key, axis in axes.items():
        for value in _probes(axis):
            with _blaming({key: value}):
                _check(record, changed(config, point | {key: value}), key, parallel)
    for key, axis in axes.items():
        _require_one_task(changed(config, {k: v for k, v in point.items() if k != key}), key, axis)
    # Training waits for each of a trial's evaluations, so there are few.
    spaced = _EVALUATIONS * record.config.eval.every
    every = min(
        spaced, max((record.source.limit(record.config) or limits.STEPS) // _EVALUATIONS, 1)
    )
    sweep = SweepPlan(
        over=axes,
        trials=count,
        seeds=seeds,
        prunes=prunes,
        given=_given(config),
        eval_every=record.config.eval.every if config.gives("eval.every") else every,
    )
    return record, sweep


def require_optuna() -> None:
    """Refuses a sweep if the `sweep` extra is not installed."""
    if importlib.util.find_spec("optuna") is None:
        raise InputError("A sweep needs Optuna. Install replayflow with its `sweep` extra.")


def _count(axes: Mapping[str, Axis], trials: int | None, seeds: int) -> int:
    """The number of trials: as given, but at most the size of a grid."""
    size = grid_size(axes)
    count = size or _TRIALS if trials is None else whole_number("trials", trials, limits.GROUP_RUNS)
    if size and count > size:
        warnings.warn(f"The grid has {size} points, so there are {size} trials.", stacklevel=1)
    if ((count := min(count, size or count)) + 1) * seeds > limits.GROUP_RUNS:
        raise InputError(
            f"{count:,} trials and the winner, with {seeds:,} seed(s) each, are over the limit of "
            f"{limits.GROUP_RUNS:,} runs. Give fewer --trials."
        )
    return count


def _probes(axis: Axis) -> list[Any]:
    """The values of an axis to check: all of a list, or a range's ends and a fraction between."""
    if axis.kind in ("list", "int"):
        return axis.values
    low, high = (float(str(end)) for end in axis.values)
    return [low, high, low + (high - low) / 2**0.5]


def _plan_one(
    config: Config, axes: Mapping[str, Axis], name: str, local: bool
) -> tuple[Record, TrialSettings]:
    """Plans the first point of the search that the simulator accepts.

    It may refuse some of its own settings' values, which later fails only their trials.
    """
    refusals = []
    choices = [
        axis.values if key.startswith("env.") else axis.values[:1] for key, axis in axes.items()
    ]
    for values in itertools.islice(itertools.product(*choices), _POINTS_TRIED):
        point = dict(zip(axes, values, strict=True))
        try:
            with _blaming(point):
                return plan(changed(config, point), name, local), point
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def _check(record: Record, config: Config, key: str, parallel: int) -> None:
    """Refuses `config`, in which `key` has a searched value, without making the environment."""
    if config.eval.episodes == 0 or not record.has_simulator:
        raise InputError("A sweep goes by evaluations, and these runs would have none.")
    check_parallel(config, parallel)
    if not key.startswith("env.") and record.env_facts:  # `env.*` may change the spaces.
        config = changed(config, {"env.id": record.config.env.id})
        resolved = resolve(anchor_references(config), Facts(record.env_facts)).config
        check_against_env(resolved, record.env_facts)
        check_settings(resolved, record.spaces, record.local)


def _require_one_task(config: Config, key: str, axis: Axis) -> None:
    """Refuses a setting whose values would have trials scored on different tasks."""
    first, *others = (_scored_task(changed(config, {key: value}), key) for value in _probes(axis))
    if all(same(first, other) for other in others):
        return
    section, _, name = key.partition(".")
    if section == "eval" or key in ("env.agents", "env.game"):
        remedy = "Give it one value, with --set."
    elif section == "env" and name.partition(".")[0] in _TASK - {"merge_registered"}:
        twin = "opponent" if name == "others" else f"env_{name}"
        remedy = f"Name the one task to score them on, with --set eval.{twin}=VALUE."
    else:
        remedy = "Name the one environment to score them in, with --set eval.env_id=ENV."
    raise InputError(
        f"--over {key} changes the task that a trial is scored on, so the easiest task would win "
        f"and not the best settings. {remedy}"
    )


def _scored_task(config: Config, key: str) -> dict[str, Any]:
    """The settings that decide what an evaluation's return means."""
    if key == "preload":  # A dataset may bring its own environment.
        config = with_datasets_env(config)
    config = for_evaluation(anchor_references(config))
    task, cut_off = config.env.model_dump(include=_TASK), config.eval.max_episode_steps
    if (limit := config.env.max_episode_steps) is not None:
        return task | {"max_episode_steps": min(limit, cut_off)}
    return task | {"cut_off": cut_off}


@contextmanager
def _blaming(point: TrialSettings) -> Iterator[None]:
    """Names the values of `point` in a refusal from the block."""
    try:
        yield
    except InputError as error:
        values = ", ".join(f"{key}={value}" for key, value in redact_within(point).items())
        raise InputError(f"With {values}: {error}") from None


def _given(config: Config) -> dict[str, Any]:
    return anchor_references(config).model_dump(mode="json", exclude_unset=True)
