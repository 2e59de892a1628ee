"""Reads a Minari dataset, an episode at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.checks import (
    ROUNDING,
    WITHOUT_MASK,
    BlockCheck,
    check_shape,
    step_fields,
)
from replayflow.pipeline.datasets.dataset import INFO, Declared
from replayflow.pipeline.datasets.minari_folder import (
    load_minari,
    open_dataset,
    reading,
    refuse_sets,
)
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.scanning import block_rows
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.masks import INFO_MASK, flat_mask
from replayflow.pipeline.spaces.nesting import dotted, find, members

_COLUMNS = {"reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
_BLOCK_EPISODES = 4096


class MinariDataset:
    """A `Dataset` in any of Minari's formats."""

    def __init__(self, source: str, record: Record) -> None:
        refuse_sets(record.spaces)
        self._source, self._dataset = source, open_dataset(source)
        self._spaces, self._needs_masks = record.spaces, not record.has_optional_masks
        self._reads_infos = row_kind(record.config).relabels
        self._fields = step_fields(record.spaces)
        self.count: int = self._dataset.total_steps
        self.episodes: int | None = self._dataset.total_episodes
        if not (self.count and self.episodes):
            raise InputError(f"{source} has no steps.")
        self.declared = _declared(self._dataset)
        _require_same_actions(source, Actions.of(self._dataset.action_space), record.spaces.actions)

    def blocks(self) -> Iterator[Rows]:
        episodes, most = self._dataset.iterate_episodes(), block_rows(self._fields)
        gathered, first, steps, total = list[Rows](), 0, 0, 0
        for number in range(len(self._dataset)):
            with reading(f"episode {number} of {self._source}"):
                gathered.append(self._steps(next(episodes), f"{self._source}, episode {number}"))
            steps += len(gathered[-1]["reward"])
            if steps >= most or len(gathered) == _BLOCK_EPISODES or number + 1 == self.episodes:
                yield self._checked(gathered, first)
                gathered, first, steps, total = [], number + 1, 0, total + steps
        if total != self.count:
            raise InputError(
                f"{self._source}: its metadata has {self.count:,} total_steps, "
                f"but its {self.episodes:,} episodes have {total:,}."
            )

    def _steps(self, episode: Any, where: str) -> Rows:
        """The arrays of one episode's steps, with their shapes checked."""
        count, spaces, infos = len(episode.rewards), self._spaces, episode.infos or {}
        if not count:
            raise InputError(f"{where} has no steps.")

        def array(name: str, values: Any, length: int) -> NDArray[Any]:
            given, field = np.asarray(values), self._fields[name]
            check_shape(f"{where}: {name}", given.shape, given.dtype, field)
            if len(given) != length:
                raise InputError(
                    f"{where}: {name} has {len(given):,} values; expected {length:,}, "
                    f"since there are {count:,} rewards."
                )
            return given.reshape(length, *field.shape)

        seen = {part.name: part.find(episode.observations, where) for part in spaces.observed}
        if spaces.mask == INFO_MASK:
            seen[INFO_MASK] = self._masks(infos.get(INFO_MASK), count + 1, where)
        steps = {name: array(name, getattr(episode, key), count) for name, key in _COLUMNS.items()}
        for name, values in seen.items():
            observed = array(name, values, count + 1)
            steps |= {name: observed[:-1], f"next_{name}": observed[1:]}
        for part in spaces.actions.parts:
            values = find(episode.actions, part.path, f"{where}: {part.name}")
            steps[part.name] = array(part.name, values, count)
        if self._reads_infos:
            # Steps are counted from the end, since the first info is the reset's, if it has one.
            kept = _per_step(infos, count)
            steps[INFO] = np.array([_at(kept, step) for step in range(-count, 0)], object)
        return steps

    def _masks(self, given: Any, count: int, where: str) -> Any:
        """The flat masks of an episode's `count` observations, from what its infos have."""
        actions = self._spaces.actions
        shape = (count, sum(actions.choices))
        if given is None:
            if self._needs_masks:
                raise InputError(
                    f"{where} has no infos[{INFO_MASK!r}], and the environment masks its actions. "
                    f"Record the mask with DataCollector(env, record_infos=True). {WITHOUT_MASK}"
                )
            return np.ones(shape, bool)
        if isinstance(given, np.ndarray) and given.shape[1:] == shape[1:]:
            return given
        what = f"{where}: {INFO_MASK}"
        return [flat_mask(actions, _at(given, step), what) for step in range(count)]

    def _checked(self, episodes: list[Rows], first: int) -> Rows:
        """Joins episodes into a block, and checks its values. `first` is the first's number."""
        ends = np.cumsum([len(episode["reward"]) for episode in episodes])
        check = BlockCheck(self._source, partial(_place, first, ends))

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([episode[name] for episode in episodes])

        steps = {name: check.cast(name, joined(name), f) for name, f in self._fields.items()}
        is_last = np.isin(np.arange(1, ends[-1] + 1), ends)
        for name in ("terminated", "truncated"):
            check.refuse(name, steps[name] & ~is_last, steps[name], "that only in the last step")
        check.transitions(steps, self._spaces, ~steps["terminated"])
        steps["truncated"] |= is_last & ~steps["terminated"]
        return steps | ({INFO: joined(INFO)} if self._reads_infos else {})


def _declared(dataset: Any) -> Declared:
    space, spec = dataset.observation_space, dataset.env_spec
    is_image = load_minari("minari.dataset.minari_storage").is_image_space
    images = tuple(dotted("obs", path) for path, leaf in members(space) if is_image(leaf))
    return Declared(
        space,
        tuple(wrapper.name for wrapper in spec.additional_wrappers) if spec else (),
        images if dataset.storage.jpeg_encoding else (),
    )


def _per_step(infos: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Those of an episode's nested infos that have a value for each step, with text as `str`."""
    kept: dict[str, Any] = {}
    for key, values in infos.items():
        if isinstance(values, Mapping):
            kept[key] = _per_step(values, count)
        elif np.shape(values)[:1] in ((count,), (count + 1,)):
            kept[key] = _decoded(values.tolist()) if values.dtype.kind in "OU" else values
    return kept


def _decoded(value: Any) -> Any:
    """`value` with its bytes decoded, since HDF5 gives text back as bytes."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _at(values: Any, step: int) -> Any:
    """One step's part of nested infos. Minari stores a tuple there as a dict of its places."""
    if not isinstance(values, Mapping):
        return values[step]
    inner = {key.removeprefix("_index_"): _at(member, step) for key, member in values.items()}
    places = list(map(str, range(len(inner))))
    is_tuple = places and inner.keys() == set(places)
    return tuple(inner[place] for place in places) if is_tuple else inner


def _place(first: int, ends: NDArray[Any], row: int) -> str:
    """The episode and step of a block's row, in words."""
    index = int(np.searchsorted(ends, row, "right"))
    return f"episode {first + index}, step {row - (ends[index - 1] if index else 0)}"


def _require_same_actions(source: str, recorded: Actions, expected: Actions) -> None:
    """Refuses a dataset whose action space has other bounds than the environment's.

    Checking the values alone would pass those of a narrower space, in which they mean other things.
    """
    theirs, ours = ({p.name: p for p in side.parts} for side in (recorded, expected))
    for name in theirs | ours:
        bounds = [
            np.array(side[name].bounds(), np.float32).reshape(2, -1).tolist()
            if name in side
            else None
            for side in (theirs, ours)
        ]
        if not _are_alike(*bounds):
            got, wanted = ("absent" if b is None else f"from {b[0]} to {b[1]}" for b in bounds)
            raise InputError(f"{source}: {name} is {got}, but the environment's is {wanted}.")


def _are_alike(recorded: Any, expected: Any) -> bool:
    """Whether two actions' bounds differ by no more than rounding."""
    if recorded is None or expected is None or np.shape(recorded) != np.shape(expected):
        return False
    return bool((np.abs(np.subtract(recorded, expected)) <= ROUNDING * np.ptp(expected, 0)).all())
