"""Turns the rows of a table into steps, by the `data` settings."""

import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from replayflow.pipeline.config.settings import DataSettings
from replayflow.pipeline.datasets.tables.cells import Cells, Flags, plain, read_cells
from replayflow.pipeline.datasets.tables.numbers import Floats, holds_numbers, read_numbers
from replayflow.pipeline.datasets.tables.order import (
    JITTER,
    Indices,
    Order,
    episode_numbers,
    in_order,
)
from replayflow.pipeline.datasets.tables.rewards import computed_rewards
from replayflow.pipeline.datasets.tables.times import read_times
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.loading import anchored

_TIME_NAMES = (("date", "time"), ("timestamp",), ("datetime",), ("time",), ("step",), ("t",))
"""The columns that stand in for `data.time` if it is not given, the first choice first."""
_SKIP = "To leave such rows out, and cut the episode there, set data.skip_bad_rows=true."


class Steps(NamedTuple):
    """The steps of a table, in order. Each episode ends in `terminated` or `truncated`."""

    obs: Floats
    action: Floats
    reward: Floats
    next_obs: Floats
    terminated: Flags
    truncated: Flags
    resumed: Flags
    """Whether the step follows a gap in its episode."""
    row: Indices
    """The number of the row that the step begins with."""

    def take(self, wanted: slice | Flags) -> "Steps":
        return Steps._make(values[wanted] for values in self)


def read_steps(path: Path, settings: DataSettings) -> Steps:
    """Reads and checks the whole table. A run asks several times, so the last result is kept."""
    if lacking := [key for key in ("obs", "action", "reward") if not getattr(settings, key)]:
        raise InputError(
            f"{path} is a table, so name its columns: data.{lacking[0]} is not set. For example, "
            "--set data.obs=temp,flow --set data.action=power --set data.reward=reward"
        )
    if settings.function:
        settings = settings.model_copy(update={"reward": anchored(settings.function)})
    files = [path, *([Path(settings.function.rpartition(":")[0])] if settings.function else [])]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"There is no file {missing[0]}.")
    versions = tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    return _read_steps(path, settings, versions)


@lru_cache(maxsize=1)
def _read_steps(path: Path, settings: DataSettings, _versions: object) -> Steps:
    numeric = [*settings.obs, *settings.action, *filter(None, [settings.terminated])]
    numeric += [] if settings.function else [str(settings.reward)]
    cells = _data_cells(path, settings, numeric)
    numbers = read_numbers(cells, numeric, settings.decimal_mark)
    order = _order(cells, settings, np.column_stack(list(numbers.values())))
    cells, numbers = (
        cells.take(order.positions),
        {k: v[order.positions] for k, v in numbers.items()},
    )
    terminated = _terminations(cells, settings, numbers)
    is_step = order.is_step | terminated
    obs, action = (
        np.column_stack([numbers[n] for n in of]) for of in (settings.obs, settings.action)
    )
    for name, values in numbers.items() if not settings.skip_bad_rows else ():
        # An episode's last row gives only the observation that its last step led to.
        is_read = is_step | (np.roll(order.is_step, 1) & (name in settings.obs))
        is_optional = name == settings.terminated
        cells.refuse(
            name, np.isnan(values) & is_read & (not is_optional), f"Expected a number. {_SKIP}"
        )
    if settings.function:
        reward = computed_rewards(cells, numbers, settings, is_step, _SKIP)
    else:
        reward = numbers[str(settings.reward)]
    next_obs = np.where(terminated[:, None], obs, np.roll(obs, -1, axis=0))
    is_whole = is_step & np.isfinite(np.column_stack([obs, action, reward, next_obs])).all(axis=1)
    if not is_whole.any():
        raise InputError(
            f"{path} has no step: no row is followed by another of the same episode. Check "
            "data.episode and data.time."
        )
    goes_on = order.is_step & ~terminated & np.roll(is_whole, -1)
    is_cut = order.is_same_episode & ~terminated & ~is_whole
    _warn_of_gaps(cells, is_cut)
    steps = Steps(
        *(obs, action, reward, next_obs, terminated),
        truncated=~goes_on & ~terminated,
        resumed=np.roll(is_cut, 1),
        row=cells.frame.index.to_numpy(),
    )
    return steps.take(is_whole)


def _data_cells(path: Path, settings: DataSettings, numeric: list[str]) -> Cells:
    """The rows of data, in the columns that the settings name or that may be needed."""
    named = [*numeric, *settings.episode, *(settings.time or ())]
    times = {name for names in _TIME_NAMES for name in names if settings.time is None}
    cells = read_cells(path, named, lambda name: bool(settings.function) or _stem(name) in times)
    # Units and descriptions may stand below the header.
    is_data = np.any([holds_numbers(cells.frame[name].iloc[:3]) for name in numeric], axis=0)
    cells = cells.take(slice(int(is_data.argmax()) if is_data.any() else 0, None))
    if cells.frame.empty:
        raise InputError(f"{path} has no rows below its header.")
    for name in settings.episode:
        is_empty = cells.frame[name].astype("str").fillna("").eq("").to_numpy()
        cells.refuse(name, is_empty, "Every row needs the label of its episode.")
    return cells


def _stem(name: str) -> str:
    """A column's plain name, without a unit in brackets."""
    return plain(re.split(r"[(\[]", name)[0])


def _terminations(cells: Cells, settings: DataSettings, numbers: dict[str, Floats]) -> Flags:
    """Whether each row's step ends its episode. An empty cell says that it does not."""
    if (name := settings.terminated) is None:
        return np.zeros(len(cells.frame), bool)
    is_empty = cells.frame[name].astype("str").fillna("").eq("").to_numpy()
    cells.refuse(name, ~is_empty & ~np.isin(numbers[name], (0, 1)), "Expected 0, 1, true or false.")
    return np.asarray(numbers[name] == 1)


def _order(cells: Cells, settings: DataSettings, values: Floats) -> Order:
    """Orders the rows by `data.time`, or else by a column that is named like a time."""
    if settings.time:
        return _by_time(cells, settings, settings.time, values)
    used = set(map(plain, (*settings.obs, *settings.action, *settings.episode)))
    spelled = {_stem(name): name for name in cells.frame if plain(name) not in used}
    likely = (
        names for names in _TIME_NAMES if settings.time is None and spelled.keys() >= {*names}
    )
    if names := tuple(spelled[name] for name in next(likely, ())):
        try:
            return _by_time(cells, settings, names, values)
        except InputError as error:
            raise InputError(
                f"{error}\nThat column is read since data.time is not set. If the rows are in "
                "order and have no gaps, set data.time=[]."
            ) from None
    if settings.time is None:
        warnings.warn(
            f"{cells.path}: data.time is not set, so the rows are taken to be in order, with none "
            "missing. Name the column of times, or if that is so, set data.time=[].",
            stacklevel=1,
        )
    episodes = episode_numbers(cells, settings.episode, has_times=False)
    # With nothing else to go by, an empty row or another header may mark a break in the log.
    counts = (
        pd.Series(episodes).groupby(episodes).cumcount() if settings.episode else cells.frame.index
    )
    return in_order(episodes, counts.to_numpy(np.float64), values)


def _by_time(cells: Cells, settings: DataSettings, names: tuple[str, ...], values: Floats) -> Order:
    """Orders the rows by the times in the columns `names`, or refuses those times."""
    episodes = episode_numbers(cells, settings.episode, has_times=True)
    readings = read_times(cells, names, settings.day_first, settings.decimal_mark)
    if not settings.skip_bad_rows:
        cells.refuse(names[0], np.isnan(readings[0]), f"Expected a time or a count. {_SKIP}")
    order, *others = (in_order(episodes, times, values) for times in readings)
    if any(other.successors() != order.successors() for other in others):
        differs = readings[0] - readings[1] != 0
        cells.refuse(
            names[0],
            differs,
            "That may have the day first or the month, and the steps depend on which. Set "
            "data.day_first to true or false.",
        )
    ordered = cells.take(order.positions)
    if order.clashes.any() and not (settings.skip_bad_rows and order.clashes.mean() < JITTER):
        at = int(order.clashes.argmax())
        raise InputError(
            f"{ordered.where(at + 1, names[-1])} has the same time as row "
            f"{ordered.frame.index[at]}, but other values. If they are of different machines or "
            "episodes, name the columns that tell those apart in data.episode. If the times have "
            "lost their seconds or their dates, save the table with those. If the clocks were "
            f"put back, give the times in UTC. {_SKIP}"
        )
    if 2 * order.is_step.sum() < order.is_same_episode.sum():
        is_off = np.roll(order.is_same_episode & ~order.is_step, 1)
        ordered.refuse(
            names[-1],
            is_off,
            f"Most rows are not evenly spaced in time, to within {JITTER:.0%}. Resample the "
            "table, or name in data.episode the column that tells its machines apart.",
        )
    return order


def _warn_of_gaps(cells: Cells, is_cut: Flags) -> None:
    if count := int((is_cut & ~np.roll(is_cut, 1)).sum()):
        warnings.warn(
            f"{cells.path}: episodes are cut at {count:,} gaps in time or skipped rows, the first "
            f"after row {cells.frame.index[int(is_cut.argmax())]}. No gap is learned as a step.",
            stacklevel=1,
        )
