"""Turns runs' histories into curves: columns of numbers, and a group's median in a band."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import SCORES, Event
from replayflow.pipeline.runs.catalog import representatives, singles
from replayflow.pipeline.runs.evaluations import Evaluation, read_evaluations
from replayflow.pipeline.runs.record import TaskChange
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event

Column = NDArray[np.float64]
Columns = dict[str, Column]

AXES = {"env_steps": "environment steps", "learner_steps": "updates", "seconds": "seconds"}
"""The columns that a chart may have as its x axis, each with its label."""

_FIELDS = (
    *("seconds", "env_steps", "learner_steps", "episodes", "replay_size", "beta", "loss"),
    *SCORES,
    *("eval_return_ci.low", "eval_return_ci.high"),
    *("eval_env_steps", "eval_learner_steps", "exploration", "reward_min", "reward_max"),
    "sample_age_seconds",
)
_FAMILIES = ("metrics.", "learner.", "observations.", "actions.", "time_shares.")
"""The prefixes of the figures whose names differ from run to run, such as a user's metrics."""
_SUMS = ("eval_info.", "baseline_info.")
_ENDS = ("low", "high")
_OF_EVALUATIONS = {
    "eval_return": "return_mean",
    "eval_success_rate": "success_rate",
    "eval_length_mean": "length_mean",
    "eval_value": "value",
    "eval_discounted_return": "discounted_return",
}
"""The columns that come from stored evaluations, each with the field that it is taken from."""
_SPEED_SECONDS = 1.0
_GRID_POINTS = 200


class Band(NamedTuple):
    """A curve `middle` against `x`, between a lower and an upper one. All have the same length."""

    x: Column
    low: Column
    middle: Column
    high: Column


@dataclass(frozen=True)
class Subject:
    """The history of one thing that a user has asked to see: a run, a group or a sweep."""

    run: Run
    event: Event
    columns: dict[str, Columns]
    """The figures of the events, by run and then by figure. Each column has a value for each event,
    which is NaN where the event lacks that figure."""
    evaluations: dict[str, Columns] = field(default_factory=dict)
    """The figures of the evaluations, in the same form, with a value for each evaluation."""

    @classmethod
    def read(cls, run: Run, whole: bool = False) -> "Subject":
        """Reads the history of `run`, or that of each of its runs if it is a group.

        Of a sweep it reads only the runs of the best trial so far, unless it is wanted `whole`.
        """
        runs = singles(run) if whole else representatives(run)
        columns = {one.name: columns_of(history(run.store, one.name)) for one in runs}
        evaluations = {
            one.name: evaluation_columns(read_evaluations(one), columns[one.name]) for one in runs
        }
        for own in evaluations.values():
            for name, limit in run.config.eval.limits.items():
                own[f"eval_limit.{name}"] = np.full(len(own["seconds"]), limit)
        return cls(run, latest_event(run), columns, evaluations)

    @cached_property
    def task_changes(self) -> list[TaskChange]:
        """The points at which any of its runs was resumed with another task."""
        return [each for run in (self.run, *self.run.members()) for each in run.record.task_changes]

    def best_returns(self) -> list[float]:
        """The least, the median and the greatest of its runs' best returns, or [] if none."""
        results = self.event.all_results
        scores = [result.eval_return for result in results if result.eval_return is not None]
        if self.run.record.sweep:
            scores = [] if self.event.best_return is None else [self.event.best_return]
        return np.quantile(scores, [0, 0.5, 1]).tolist() if scores else []

    def band(self, x: str, y: str) -> Band | None:
        """The curve of the figure `y` against `x`, or None if no run has that figure.

        One run's score lies within its 95% interval. For several runs it is their median between
        their quartiles, for as long as at least half of them last.
        """
        runs = self.evaluations if y.startswith("eval_") else self.columns
        lines = [line for run in runs.values() if (line := _line(run, x, y)) is not None]
        if not lines:
            return None
        if len(lines) == 1:
            own = next(run for run in runs.values() if _line(run, x, y) is not None)
            (xs, middle), ends = lines[0], (_end_of_interval(own, x, y, end) for end in _ENDS)
            return Band(xs, next(ends), middle, next(ends))
        grid = np.linspace(
            min(xs[0] for xs, _ in lines), max(xs[-1] for xs, _ in lines), _GRID_POINTS
        )
        grid = np.unique(grid)
        values = np.array([np.interp(grid, xs, ys, np.nan, np.nan) for xs, ys in lines])
        kept = 2 * np.isfinite(values).sum(axis=0) >= len(lines)
        if not kept.any():
            return None
        return Band(grid[kept], *np.nanquantile(values[:, kept], [0.25, 0.5, 0.75], axis=0))


def figures_of(event: Event) -> dict[str, float | None]:
    """The numbers of an event that are worth a curve, by their columns' names."""
    flat = event.flat()
    return (
        {name: flat[name] for name in _FIELDS}
        | {f"priority_{part}": flat.get(f"priority.{part}") for part in ("p10", "median", "p90")}
        | {k: v for k, v in flat.items() if v is not None and k.startswith(_FAMILIES)}
        | {k: v for k, v in flat.items() if k.startswith(_SUMS) and k.endswith((".mean", ".share"))}
    )


def columns_of(events: Sequence[Event]) -> Columns:
    """A column for each figure in `events`, and for the speeds of collecting and learning."""
    events = [event for event in events if event.state != "starting"]
    rows, always = list(map(figures_of, events)), figures_of(Event(run="", state="running"))
    names = [*always, *sorted(set().union(*rows).difference(always))]
    columns = {name: np.array([row.get(name) for row in rows], float) for name in names}
    times = np.array([event.time for event in events])
    earlier = (np.searchsorted(times, times - _SPEED_SECONDS, "right") - 1).clip(0)
    with warnings.catch_warnings(action="ignore"):  # The first event's speed is 0 / 0.
        for name in ("env_steps", "learner_steps"):
            speed = (columns[name] - columns[name][earlier]) / (times - times[earlier])
            columns[f"{name}_per_second"] = np.where(np.isfinite(speed), speed.clip(0), np.nan)
    return columns


def evaluation_columns(evaluations: Sequence[Evaluation], events: Columns) -> Columns:
    """A column for each figure of the evaluations, each of which is at the step of its weights.

    An earlier release stored no evaluations. Those of such a run are taken from `events`, each at
    the step where an event first showed it.
    """
    scores = events["eval_return"]
    is_news = np.isfinite(scores) & (np.diff(scores, prepend=np.nan) != 0)
    places = np.flatnonzero(is_news & np.isnan(events["eval_learner_steps"]))
    # After its last update, such a run also showed the score of its best weights.
    places = places[np.diff(events["learner_steps"][places], prepend=-1) != 0]
    unknown = np.full(len(scores), np.nan)
    rows = list(map(figures_of_evaluation, evaluations))
    return {
        name: np.append(
            events.get(name, unknown)[places], np.array([row.get(name) for row in rows], float)
        )
        for name in {*AXES, *_OF_EVALUATIONS}.union(*rows)
    }


def figures_of_evaluation(evaluation: Evaluation) -> dict[str, float | None]:
    """The numbers of an evaluation, by their columns' names."""
    sources = {axis: axis for axis in AXES} | _OF_EVALUATIONS
    figures = {name: getattr(evaluation, source) for name, source in sources.items()}
    intervals = {"eval_return": evaluation.return_ci}
    intervals["eval_success_rate"] = evaluation.success_rate_ci
    for name, sums in evaluation.info.items():
        figures[column := f"eval_info.{name}.mean"], intervals[column] = sums.mean, sums.mean_ci
    for name, interval in intervals.items():
        figures |= {f"{name}_ci.{end}": at for end, at in zip(_ENDS, interval or (), strict=False)}
    return figures


def axes_of(subjects: Sequence[Subject]) -> list[str]:
    """The x axes that suit `subjects`, the best first. An offline run has no environment steps."""
    are_offline = [s.event.learner_steps > 0 and not s.event.env_steps for s in subjects]
    if not any(are_offline):
        return list(AXES)
    return ["learner_steps", "seconds", *([] if all(are_offline) else ["env_steps"])]


def _end_of_interval(columns: Columns, x: str, y: str, end: str) -> Column:
    """The low or high `end` of the interval at each point of `_line`, or else the point itself."""
    ends = columns.get(f"{y}_ci.{end}", columns[y])
    line = _line(columns | {y: np.where(np.isfinite(ends), ends, columns[y])}, x, y)
    assert line is not None
    return line[1]


def _line(columns: Columns, x: str, y: str) -> tuple[Column, Column] | None:
    """One run's points of `y` against a rising `x`, or None if it has none."""
    known = np.isfinite(columns[y]) if y in columns else np.zeros(0, bool)
    if not (known.any() and columns[x].any()):
        return None
    # Updates are counted again after a restart, and interpolation needs an x that never falls.
    xs = np.maximum.accumulate(columns[x][known])
    # The learner works on after the last step, which would end each curve in a vertical line.
    is_last_there = np.diff(xs, append=np.inf) > 0
    return xs[is_last_there], columns[y][known][is_last_there]
