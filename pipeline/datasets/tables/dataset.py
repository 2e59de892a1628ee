"""A table as a `Dataset`, whose columns fill the observation and the action in order."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from replayflow.pipeline.datasets.checks import WITHOUT_MASK, BlockCheck, step_fields
from replayflow.pipeline.datasets.dataset import RESUMED, Declared
from replayflow.pipeline.datasets.tables.numbers import Floats
from replayflow.pipeline.datasets.tables.steps import Steps, read_steps
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.scanning import block_rows
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.masks import INFO_MASK


class TableDataset:
    """A `Dataset` in a CSV, TSV or Parquet file."""

    declared = Declared(reports_gaps=True)

    def __init__(self, path: Path, record: Record) -> None:
        spaces, settings = record.spaces, record.config.data
        self._path, self._spaces = path, spaces.without_info_mask()
        if spaces.sets or (spaces.mask == INFO_MASK and not record.has_optional_masks):
            lack = "set" if spaces.sets else f"action mask. {WITHOUT_MASK.removesuffix('.')}"
            raise InputError(f"{path}: a table cannot hold the environment's {lack}.")
        self._fields = step_fields(self._spaces)
        self._obs = [part.name for part in self._spaces.parts]
        self._action = [part.name for part in spaces.actions.parts]
        self._steps = read_steps(path, settings)
        for key, names in (("obs", self._obs), ("action", self._action)):
            given, sizes = len(getattr(settings, key)), self._sizes(names)
            if given != sum(sizes):
                raise InputError(
                    f"data.{key} names {given} columns, but the environment's {key} has "
                    f"{sum(sizes)} numbers, in {' and '.join(names)}."
                )
        self._ends = np.flatnonzero(self._steps.terminated | self._steps.truncated) + 1
        self.count = len(self._steps.reward)
        self.episodes: int | None = len(self._ends)

    def blocks(self) -> Iterator[Rows]:
        _, firsts = np.unique(self._ends[::-1] // block_rows(self._fields), return_index=True)
        stops = self._ends[::-1][firsts]
        for start, stop in zip([0, *stops], stops, strict=False):
            yield self._checked(self._steps.take(slice(start, stop)))

    def _checked(self, steps: Steps) -> Rows:
        raw = {"reward": steps.reward, "terminated": steps.terminated, "truncated": steps.truncated}
        raw |= self._divided(steps.obs, self._obs) | self._divided(steps.action, self._action)
        raw |= self._divided(steps.next_obs, [f"next_{name}" for name in self._obs])
        check = BlockCheck(self._path, lambda at: f"the step of row {steps.row[at]}")
        rows = {name: check.cast(name, raw[name], field) for name, field in self._fields.items()}
        check.transitions(rows, self._spaces, ~steps.terminated)
        return rows | {RESUMED: steps.resumed}

    def _sizes(self, names: Sequence[str]) -> list[int]:
        return [math.prod(self._fields[name].shape) for name in names]

    def _divided(self, columns: Floats, names: Sequence[str]) -> Rows:
        """The `columns`, shared out among the fields `names`."""
        edges = np.cumsum(self._sizes(names))[:-1]
        return dict(zip(names, np.split(columns, edges, axis=1), strict=True))
