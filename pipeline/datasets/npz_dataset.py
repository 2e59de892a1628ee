"""Reads an `.npz` file of a replay's rows, of lone steps, or of steps in marked episodes."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.checks import FLAG, WITHOUT_MASK, BlockCheck, check_shape
from replayflow.pipeline.datasets.dataset import RESUMED, Declared
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.npz import StoredArray, open_npz
from replayflow.pipeline.replay.scanning import block_rows
from replayflow.pipeline.replay.schema import Field, Rows, join, read_schema
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.masks import INFO_MASK

_OPTIONAL = {"terminated": FLAG, "truncated": FLAG, "priority": Field((), "float64")}
_EPISODE = Field((), "int64")
_OTHER_END_FLAGS = {"done", "dones", "terminal", "terminals", "terminations", "is_terminal"}


class NpzDataset:
    """A `Dataset` in one `.npz` file."""

    declared = Declared()

    def __init__(self, path: Path, record: Record) -> None:
        self._path, self._agent = path, record.config.agent
        with open_npz(path) as arrays:
            if arrays.keys() >= {"length", "burn_in"}:
                raise InputError(
                    f"{path} holds the sequences of a run with agent.memory, which cannot be "
                    "preloaded. Start --from that run, or record episodes with `evaluate --out`."
                )
            if "demo" in arrays and record.config.replay.demo_share:
                warnings.warn(
                    f"All of {path} becomes demonstrations, whatever its array `demo` says. "
                    "--from its run keeps the two kinds apart.",
                    stacklevel=1,
                )
            is_unmasked = record.has_optional_masks and INFO_MASK not in arrays
            self._spaces = record.spaces.without_info_mask() if is_unmasked else record.spaces
            self._fields = _fields(read_schema(self._spaces.row_schema()), arrays)
            self.count = _count_rows(path, arrays, self._fields)
            self.episodes: int | None = None
            self._order: NDArray[np.intp] | None = None
            if "episode" in self._fields:
                self.episodes, self._order = _by_episode(arrays["episode"].read(self.count).ravel())

    def blocks(self) -> Iterator[Rows]:
        return self._checked() if self.episodes is None else self._whole_episodes()

    def _checked(self) -> Iterator[Rows]:
        """Reads blocks that are checked and cast, but may begin or end inside an episode."""
        with open_npz(self._path) as arrays:
            fields = self._fields
            as_saved = {k: v._replace(dtype=arrays[k].dtype.name) for k, v in fields.items()}
            step = min(block_rows(fields), block_rows(as_saved))
            for first in range(0, self.count, step):
                if self._order is None:
                    numbers = np.arange(first, first + step)
                    raw = {name: arrays[name].read(step) for name in fields}
                else:
                    numbers = self._order[first : first + step]
                    raw = {name: arrays[name].take(numbers) for name in fields}
                check = BlockCheck(self._path, partial(_place, numbers, raw))
                rows = {name: check.cast(name, raw[name], field) for name, field in fields.items()}
                if self.episodes is None:
                    self._finish(rows, check)
                goes_on = ~rows["terminated"] if self.episodes else rows["discount"] > 0
                check.transitions(rows, self._spaces, goes_on)
                yield rows

    def _finish(self, rows: Rows, check: BlockCheck) -> None:
        """Completes a block without episodes as rows of the replay.

        Lone steps become one-step rows, so their order does not matter.
        """
        gamma = self._agent.gamma
        if "discount" not in rows:
            rows["discount"] = np.full(len(rows["reward"]), gamma, np.float32)
            if self._agent.clip_rewards:
                rows["reward"] = rows["reward"].clip(-1, 1)
        if "terminated" in rows:
            rows["discount"] *= ~rows["terminated"]
        check.bound("discount", rows, 0, 1)
        if "priority" in rows:
            check.bound("priority", rows, 0, np.inf)
        if gamma < 1:
            expected = "gamma^k after k steps. For one-step rows, give `terminated` in its place"
            check.refuse("discount", rows["discount"] == 1, rows["discount"], expected)

    def _whole_episodes(self) -> Iterator[Rows]:
        """Cuts the blocks anew, so that each ends where an episode does."""
        waiting: list[Rows] = []
        for rows in self._checked():
            rows.setdefault("truncated", np.zeros(len(rows["reward"]), bool))
            (ends,) = np.nonzero(_marked_ends(rows))
            if len(ends):
                cut = ends[-1] + 1
                yield self._closed(join([*waiting, {k: v[:cut] for k, v in rows.items()}]))
                waiting, rows = [], {name: values[cut:] for name, values in rows.items()}
            if len(rows["reward"]):
                waiting.append(rows)
        if waiting:
            yield self._closed(join(waiting))

    def _closed(self, rows: Rows) -> Rows:
        """Marks the end of every episode in a block as terminated or truncated.

        A step that does not lead to the next row ends its episode too, whatever the marks say. So a
        file that was shuffled or thinned out gives shorter returns, but never false ones.
        """
        ends, gaps = _marked_ends(rows), np.zeros(len(rows["reward"]), bool)
        ends[-1] = True
        for part in self._spaces.observed:
            differs = rows[f"next_{part.name}"][:-1] != rows[part.name][1:]
            gaps[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
        cuts = {"truncated": (ends | gaps) & ~rows["terminated"]}
        return rows | cuts | {RESUMED: np.roll(gaps & ~ends, 1)}


def _marked_ends(rows: Rows) -> NDArray[np.bool_]:
    changes = np.diff(rows["episode"], append=rows["episode"][-1]) != 0
    return np.asarray(rows["terminated"] | rows["truncated"] | changes)


def _place(numbers: NDArray[np.intp], raw: Rows, row: int) -> str:
    episode = f" (episode {raw['episode'][row].item()})" if "episode" in raw else ""
    return f"row {numbers[row]}{episode}"


def _fields(schema: Mapping[str, Field], arrays: Mapping[str, StoredArray]) -> dict[str, Field]:
    """The fields to read from a file that has these arrays."""
    fields = dict(schema)
    if "discount" not in arrays:
        del fields["discount"]
    # Beside a `done`, a `discount` is likely to be gamma for every row, the last ones too.
    if "discount" not in arrays or _OTHER_END_FLAGS & arrays.keys():
        fields["terminated"] = FLAG
    # Rows with a discount or a priority are finished, so their episodes are not read.
    if "episode" in arrays and not {"discount", "priority"} & arrays.keys():
        fields["episode"] = _EPISODE
    return fields | {name: field for name, field in _OPTIONAL.items() if name in arrays}


def _count_rows(path: Path, arrays: Mapping[str, StoredArray], fields: Mapping[str, Field]) -> int:
    """The number of rows, once every field is known to have an array of that many."""
    for name, field in fields.items():
        if name not in arrays:
            raise InputError(
                f"{path} has no array {name!r}. It has: {', '.join(arrays) or 'none'}."
                + (f" The environment has a mask. {WITHOUT_MASK}" if name == INFO_MASK else "")
            )
        array, first = arrays[name], next(iter(fields))
        check_shape(f"{path}: {name}", array.shape, array.dtype, field)
        count = arrays[first].shape[0]
        if array.shape[0] != count:
            raise InputError(
                f"{path}: {name} has {array.shape[0]:,} rows, but {first} has {count:,}."
            )
    if count == 0:
        raise InputError(f"{path} has no rows.")
    return int(count)


def _by_episode(marks: NDArray[Any]) -> tuple[int, NDArray[np.intp] | None]:
    """The number of episodes, and the order of rows that brings each one's steps together.

    The order is None if they are together already.
    """
    count, stretches = len(np.unique(marks)), 1 + np.count_nonzero(marks[1:] != marks[:-1])
    return count, None if stretches == count else marks.argsort(kind="stable")
