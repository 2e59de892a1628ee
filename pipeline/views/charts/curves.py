"""Turns runs' histories into curves: columns of numbers, and a group's median in a band."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import SCORES, Event
from replayflow.pipeline.runs.catalog import present_event, representatives, singles
from replayflow.pipeline.runs.evaluations import Evaluation, read_evaluations
from replayflow.pipeline.runs.record import TaskChange
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.charts.speeds import speeds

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
_TIE_STEP = 1e-6
_GRID_POINTS = 200
_SLIVER_SHARE = 0.05


class Band(NamedTuple):
    """A curve `middle` against `x`, between a lower and an upper one. All have the same length."""

    x: Column
    low: Column
    middle: Column
    high: Column
    runs: NDArray[np.int_]
    """The number of runs that each point is the median of."""

    def pieces(self) -> list["Band"]:
        """Cuts it wherever the number of runs changes, since a median may jump there.

        Runs of one length never start or end at quite the same step. The slivers in which some
        of them are missing for that reason are left out.
        """
        cuts = np.flatnonzero(np.diff(self.runs)) + 1
        pieces = [Band(*own) for own in zip(*(np.split(one, cuts) for one in self), strict=True)]
        least = _SLIVER_SHARE * np.ptp(self.x)
        return [one for one in pieces if one.runs[0] == self.runs.max() or np.ptp(one.x) > least]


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
        return cls(run, present_event(run), columns, evaluations)

    @cached_property
    def task_changes(self) -> list[TaskChange]:
        """The points at which any of its runs was resumed with another task."""
        return [each for run in (self.run, *self.run.members()) for each in run.record.task_changes]

    def band(self, x: str, y: str) -> Band | None:
        """The curve of the figure `y` against `x`, or None if there is none to draw.

        One run's score lies within its 95% interval. For several runs it is their median between
        their quartiles, wherever more than half of those that have the figure reach.
        """
        of_evaluations = y.startswith("eval_")
        runs = (self.evaluations if of_evaluations else self.columns).values()
        having = [(run, line) for run in runs if (line := _line(run, x, y, of_evaluations))]
        lines = [line for _, line in having]
        if len(lines) == 1:
            own, (xs, middle) = having[0]
            low, high = (_end_of_interval(own, x, y, end, of_evaluations) for end in _ENDS)
            return Band(xs, low, middle, high, np.ones(len(xs), int))
        if not lines:
            return None
        ends = np.ravel([(xs[0], xs[-1]) for xs, _ in lines])
        grid = np.union1d(np.linspace(ends.min(), ends.max(), _GRID_POINTS), ends)
        values = np.array([np.interp(grid, xs, ys, np.nan, np.nan) for xs, ys in lines])
        counts = np.isfinite(values).sum(axis=0)
        if not (kept := 2 * counts > len(lines)).any():
            return None
        low, middle, high = np.nanquantile(values[:, kept], [0.25, 0.5, 0.75], axis=0)
        return Band(grid[kept], low, middle, high, counts[kept])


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
    is_last = np.array([event.ended for event in events], bool)
    for name in ("env_steps", "learner_steps"):
        columns[f"{name}_per_second"] = speeds(times, columns[name], is_last)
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
    for row, seconds in zip(rows, _seconds_of(evaluations), strict=True):
        row["seconds"] = seconds
    return {
        name: np.append(
            events.get(name, unknown)[places], np.array([row.get(name) for row in rows], float)
        )
        for name in {*AXES, *_OF_EVALUATIONS}.union(*rows)
    }


def _seconds_of(evaluations: Sequence[Evaluation]) -> Iterator[float]:
    """Their times in the run. Its clock ticks coarsely, so the wall's tells a tie apart."""
    seconds, time = -math.inf, 0.0
    for one in evaluations:
        seconds = one.seconds if one.seconds > seconds else seconds + np.clip(one.time - time, 0, 1)
        time = one.time
        yield seconds


def figures_of_evaluation(evaluation: Evaluation) -> dict[str, float | None]:
    """The numbers of an evaluation, by their columns' names."""
    sources = {axis: axis for axis in AXES} | _OF_EVALUATIONS
    figures = {name: getattr(evaluation, source) for name, source in sources.items()}
    intervals = {"eval_return": evaluation.return_ci}
    intervals["eval_success_rate"] = evaluation.success_rate_ci
    for name, sums in evaluation.info.items():
        interval = sums.share_ci if name in GAME_RESULTS else sums.mean_ci
        figures[column := f"eval_info.{name}.mean"], intervals[column] = sums.mean, interval
    for name, interval in intervals.items():
        figures |= {f"{name}_ci.{end}": at for end, at in zip(_ENDS, interval or (), strict=False)}
    return figures


def axes_of(subjects: Sequence[Subject]) -> list[str]:
    """The x axes that suit `subjects`, the best first. An offline run has no environment steps."""
    are_offline = [s.event.learner_steps > 0 and not s.event.env_steps for s in subjects]
    if not any(are_offline):
        return list(AXES)
    return ["learner_steps", "seconds", *([] if all(are_offline) else ["env_steps"])]


def _end_of_interval(columns: Columns, x: str, y: str, end: str, keeps_ties: bool) -> Column:
    """The low or high `end` of the interval at each point of `_line`, or else the point itself."""
    ends = columns.get(f"{y}_ci.{end}", columns[y])
    line = _line(columns | {y: np.where(np.isfinite(ends), ends, columns[y])}, x, y, keeps_ties)
    assert line is not None
    return line[1]


def _line(columns: Columns, x: str, y: str, keeps_ties: bool) -> tuple[Column, Column] | None:
    """One run's points of `y` against a rising `x`, or None if it has none.

    Of several points at one `x`, only the last stays, unless it `keeps_ties`.
    """
    known = np.isfinite(columns[y]) if y in columns else np.zeros(0, bool)
    if not (known.any() and columns[x].any()):
        return None
    # Updates are counted again after a restart, and interpolation needs an x that never falls.
    xs = np.maximum.accumulate(columns[x][known])
    if keeps_ties:  # A chart has room for one value at each x.
        return xs + _TIE_STEP * (np.arange(len(xs)) - np.searchsorted(xs, xs)), columns[y][known]
    # The learner works on after the last step, which would end each curve in a vertical line.
    is_last_there = np.diff(xs, append=np.inf) > 0
    return xs[is_last_there], columns[y][known][is_last_there]
