"""The rows that a run makes of the recorded data in `preload`."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.adders.kinds import open_adder
from pipeline.datasets.dataset import Dataset
from pipeline.datasets.lanes import KEEP_INFOS, rows_of
from pipeline.datasets.minari_dataset import MinariDataset
from pipeline.datasets.minari_folder import is_minari
from pipeline.datasets.npz_dataset import NpzDataset
from pipeline.envs.masks import INFO_MASK
from pipeline.envs.seeding import Stream, derive_seed
from pipeline.errors import InputError
from pipeline.replay.schema import Rows
from pipeline.roles.pace import is_offline
from pipeline.runs.record import Record

Meter = Callable[[str, int, int], None]
"""Is told what is being done, how many rows are done, and of how many."""

Blocks = Iterator[tuple[Rows, NDArray[Any] | None]]
"""Rows, with their priorities if they have any."""


class Preload:
    def __init__(self, record: Record) -> None:
        self._record, source = record, str(record.config.preload)
        self._dataset: Dataset = (
            MinariDataset(source, record) if is_minari(source) else NpzDataset(Path(source), record)
        )
        if record.config.agent.memory and self._dataset.episodes is None:
            raise InputError(
                f"agent.memory learns from stretches of episodes, and {source} marks none. Give a "
                "Minari dataset, or steps with the array `episode` and no `discount` or `priority`."
            )

    @property
    def has_episodes(self) -> bool:
        return self._dataset.episodes is not None

    @property
    def most_rows(self) -> int:
        """A bound that is near the number of rows, without reading them."""
        steps, episodes, replay = (
            self._dataset.count,
            self._dataset.episodes,
            self._record.config.replay,
        )
        if episodes is None:
            return steps
        if replay.sequence is not None:  # Sequences overlap by half.
            return min(steps // (replay.sequence // 2) + episodes, steps)
        return steps * (1 + (replay.hindsight or 0))

    def check(self, meter: Meter) -> None:
        """Reads it all once, so that a bad value is found before anything is stored."""
        config, asked = self._record.config, self._record.asked
        if config.replay.hindsight and self._dataset.episodes is None:
            lack = f"{config.preload} marks no episodes, so its rows get no relabelled copies."
            if is_offline(config) and asked and asked.replay.hindsight:
                raise InputError(f"replay.hindsight={config.replay.hindsight} cannot apply. {lack}")
            warnings.warn(lack, stacklevel=1)
        for _ in self._metered("Checking", meter):
            pass

    def rows(self, meter: Meter) -> Blocks:
        config, spaces = self._record.config, self._record.spaces
        if self._dataset.episodes is None:
            for rows in self._metered("Loading", meter):
                yield rows, rows.get("priority")
            return
        seed = derive_seed(config.seed, Stream.COLLECTOR)
        with open_adder(self._record, np.random.default_rng(seed)) as adder:
            for steps in self._metered("Loading", meter):
                if spaces.mask == INFO_MASK and INFO_MASK not in steps:
                    legal = np.ones((len(steps["reward"]), sum(spaces.actions.choices)), bool)
                    steps |= {INFO_MASK: legal, f"next_{INFO_MASK}": legal}
                try:
                    for rows in rows_of(steps, spaces, adder, bool(config.replay.hindsight)):
                        yield rows, None
                except InputError as error:
                    raise InputError(
                        f"Cannot relabel the steps of {config.preload}, which may lack an `info`. "
                        f"{KEEP_INFOS}\n{error}"
                    ) from None

    def _metered(self, doing: str, meter: Meter) -> Iterator[Rows]:
        done = 0
        for block in self._dataset.blocks():
            yield block
            done += len(block["reward"])
            meter(doing, done, self._dataset.count)
