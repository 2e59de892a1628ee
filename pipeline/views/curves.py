"""A run's history as columns of numbers, and a group's as a median with an interval."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.progress.channel import history
from pipeline.progress.events import SCORES, Event
from pipeline.runs.record import TaskChange
from pipeline.runs.run import Run
from pipeline.runs.status import latest_event

Column = NDArray[np.float64]

_FIELDS = (
    *("seconds", "env_steps", "learner_steps", "episodes", "replay_size", "beta", "loss"),
    *SCORES,
)
_SPEED_SECONDS = 1.0
_GRID_POINTS = 200


class Band(NamedTuple):
    x: Column
    low: Column
    middle: Column
    high: Column


@dataclass(frozen=True)
class Subject:
    """What was asked for by one name: a run, or a group and its runs."""

    run: Run
    event: Event
    columns: dict[str, dict[str, Column]]
    """By run, then by figure. NaN stands where a figure had no value."""

    @classmethod
    def read(cls, run: Run) -> "Subject":
        singles = run.members() if run.record.members else [run]
        columns = {one.name: columns_of(history(run.store, one.name)) for one in singles}
        return cls(run, latest_event(run), columns)

    @cached_property
    def task_changes(self) -> list[TaskChange]:
        return [each for run in (self.run, *self.run.members()) for each in run.record.task_changes]

    def best_returns(self) -> list[float]:
        """The least, the median and the greatest over its runs, if any has a result."""
        results = [self.event.result] if self.event.result else self.event.results or []
        scores = [result.eval_return for result in results if result.eval_return is not None]
        return np.quantile(scores, [0, 0.5, 1]).tolist() if scores else []

    def band(self, x: str, y: str) -> Band | None:
        """The median and quartiles over the runs, for as long as at least half of them last."""
        lines = [line for run in self.columns.values() if (line := _line(run, x, y)) is not None]
        if not lines:
            return None
        if len(lines) == 1:
            return Band(lines[0][0], lines[0][1], lines[0][1], lines[0][1])
        grid = np.linspace(
            min(xs[0] for xs, _ in lines), max(xs[-1] for xs, _ in lines), _GRID_POINTS
        )
        grid = np.unique(grid)
        values = np.array([np.interp(grid, xs, ys, np.nan, np.nan) for xs, ys in lines])
        kept = 2 * np.isfinite(values).sum(axis=0) >= len(lines)
        if not kept.any():
            return None
        return Band(grid[kept], *np.nanquantile(values[:, kept], [0.25, 0.5, 0.75], axis=0))


def columns_of(events: Sequence[Event]) -> dict[str, Column]:
    events = [event for event in events if event.state != "starting"]
    columns = {
        name: np.array([getattr(event, name) for event in events], float) for name in _FIELDS
    }
    for part in ("p10", "median", "p90"):
        columns[f"priority_{part}"] = np.array(
            [getattr(e.priority, part, None) for e in events], float
        )
    for name in sorted({name for event in events for name in event.metrics}):
        columns[f"metrics.{name}"] = np.array([event.metrics.get(name) for event in events], float)
    times = np.array([event.time for event in events])
    earlier = (np.searchsorted(times, times - _SPEED_SECONDS, "right") - 1).clip(0)
    with warnings.catch_warnings(action="ignore"):  # The first event has no speed: 0 / 0.
        for name in ("env_steps", "learner_steps"):
            speed = (columns[name] - columns[name][earlier]) / (times - times[earlier])
            columns[f"{name}_per_second"] = np.where(np.isfinite(speed), speed.clip(0), np.nan)
    return columns


def _line(columns: dict[str, Column], x: str, y: str) -> tuple[Column, Column] | None:
    known = np.isfinite(columns[y]) if y in columns else np.zeros(0, bool)
    if not known.any():
        return None
    # Updates are counted again after a restart, and interpolation needs an x that never falls.
    return np.maximum.accumulate(columns[x][known]), columns[y][known]
