"""Checks the recorded data that `--preload` names, and turns it into rows for a new run."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import HELD_OUT
from replayflow.pipeline.datasets.dataset import RESUMED
from replayflow.pipeline.datasets.fit import FitCheck
from replayflow.pipeline.datasets.held_out import LEAST_EPISODES, Split, obstacle
from replayflow.pipeline.datasets.lanes import KEEP_INFOS, rows_of
from replayflow.pipeline.datasets.sources import open_recorded
from replayflow.pipeline.datasets.trial_steps import TrialSteps, play_trial_steps
from replayflow.pipeline.envs.goals.real_steps import GoalRewardError
from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.situation import Supply
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.held_out import HeldOut, count_episodes
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.masks import INFO_MASK

Meter = Callable[[str, int, int], None]
"""A callback that shows progress. It gets the activity, the rows done and the rows in all."""

Blocks = Iterator[tuple[Rows, NDArray[Any] | None]]
"""Blocks of rows, each with its priorities, or with None if the rows bring none."""

_TRIED_STEPS = 200


class Preload:
    """The recorded data of a run that is about to be stored.

    Data that marks episodes goes through the run's own adder, as collected steps do. Data that
    marks none is taken as finished rows.
    """

    def __init__(self, record: Record) -> None:
        self._record, source = record, str(record.config.preload)
        self._dataset = open_recorded(source, record)
        self._kind = row_kind(record.config)
        self._split, self._why_none_is_held_out = self._new_split()
        if self._kind.needs_episodes and self._dataset.episodes is None:
            raise InputError(
                f"agent.memory learns from stretches of episodes, and {source} marks none. Give a "
                "Minari dataset, or steps with the array `episode` and no `discount` or `priority`."
            )

    @property
    def supply(self) -> Supply:
        """How much data there is, as far as its headers tell."""
        return Supply(self._dataset.count, self._dataset.episodes)

    def check(self, meter: Meter) -> None:
        """Reads all the data once, so that a fault in it is refused before anything is stored."""
        config, given = self._record.config, self._record.given
        if self._kind.relabels and self._dataset.episodes is None:
            lack = f"{config.preload} marks no episodes, so its rows get no relabelled copies."
            if not self._record.source.collects and given and given.gives("replay.hindsight"):
                raise InputError(f"replay.hindsight={config.replay.hindsight} cannot apply. {lack}")
            warnings.warn(lack, stacklevel=1)
        if why := self._why_none_is_held_out:
            if given and given.gives("data.held_out") and config.data.held_out != HELD_OUT:
                raise InputError(f"{why}, so data.held_out cannot apply.")
            warnings.warn(
                f"{why}, so no episode is held out, and nothing is estimated.", stacklevel=1
            )
        trial = play_trial_steps(self._record) if config.env.check else TrialSteps(None)
        fit, first, gaps = FitCheck(self._dataset, self._record, trial), None, 0
        for steps in self._metered("Checking", meter):
            fit.see(steps)
            first, gaps = first or steps, gaps + int(np.sum(steps.get(RESUMED, 0)))
        fit.finish()
        if self._kind.needs_episodes and gaps > self._dataset.count / 2:
            raise InputError(f"agent.memory learns from stretches of episodes. {self._gaps(gaps)}")
        if first and self._dataset.episodes is not None and trial.info_keys:
            self._require_infos(first, trial.info_keys)

    def rows(self, meter: Meter) -> Blocks:
        """Yields the rows for the run's replay, a block at a time."""
        if self._dataset.episodes is None:
            for rows in self._metered("Loading", meter):
                yield rows, rows.get("priority")
            return
        missed, gaps = set[str](), 0
        with self._open_adder() as adder:
            for block in self._metered("Loading", meter):
                gaps += int(np.sum(block.get(RESUMED, 0)))
                steps = self._split.training_steps(block) if self._split else block
                for rows in self._rows_of(steps, adder, missed) if steps else ():
                    yield rows, None
        if gaps and not self._dataset.declared.reports_gaps:
            warnings.warn(self._gaps(gaps), stacklevel=1)
        if missed:
            warnings.warn(_lack_of(missed), stacklevel=1)

    def held_out(self) -> HeldOut | None:
        """The episodes that `rows` has left out, if it has left any."""
        held_out = self._split.held_out() if self._split else None
        if held_out and min(map(count_episodes, held_out)) < LEAST_EPISODES:
            raise InputError(
                f"data.held_out leaves too few episodes of {self._record.config.preload} to judge "
                "by. Raise it, or set it to 0."
            )
        return held_out

    def _new_split(self) -> tuple[Split | None, str | None]:
        """The split that holds episodes out, or else why a run that wants one can have none."""
        record, dataset = self._record, self._dataset
        if not record.holds_out:
            return None, None
        if lack := obstacle(record.config, record.spaces, dataset):
            return None, f"An estimate cannot take {lack}"
        split = Split.for_training(dataset, record.spaces, record.config.data.held_out)
        return split, None if split else f"{record.config.preload} has too few episodes"

    def _require_infos(self, steps: Rows, given_live: frozenset[str]) -> None:
        """Refuses steps that lack an `info` key which the simulator gives and its goals need.

        It finds out by relabelling the first few steps.
        """
        missed, early = set[str](), {name: values[:_TRIED_STEPS] for name, values in steps.items()}
        early["truncated"] = np.append(early["truncated"][:-1], ~early["terminated"][-1])
        with self._open_adder() as adder:
            list(self._rows_of(early, adder, missed))
        if missed & given_live:
            raise InputError(f"{self._record.config.preload}: {_lack_of(missed & given_live)}")

    def _open_adder(self) -> AbstractContextManager[Adder]:
        seed = derive_seed(self._record.config.seed, Stream.COLLECTOR)
        return self._record.open_adder(np.random.default_rng(seed))

    def _rows_of(self, steps: Rows, adder: Adder, missed: set[str]) -> Iterator[Rows]:
        """Yields the rows of `steps`. Each `info` key that they lacked is added to `missed`."""
        spaces = self._record.spaces
        if spaces.mask == INFO_MASK and INFO_MASK not in steps:
            legal = np.ones((len(steps["reward"]), sum(spaces.actions.choices)), bool)
            steps |= {INFO_MASK: legal, f"next_{INFO_MASK}": legal}
        try:
            yield from rows_of(steps, self._record, adder, missed)
        except InputError as error:
            may_lack_infos = missed or not isinstance(error, GoalRewardError)
            hint = f", which may lack an `info`. {KEEP_INFOS}" if may_lack_infos else "."
            raise InputError(
                f"Cannot relabel the steps of {self._record.config.preload}{hint}\n{error}"
            ) from None

    def _gaps(self, count: int) -> str:
        """The message about `count` steps at which a recorded episode had to be cut."""
        return (
            f"In {self._record.config.preload}, the next_obs of {count:,} steps is not the obs of "
            "their episode's next row, so the episode is cut there. Give each episode a number of "
            "its own, and keep its steps in order."
        )

    def _metered(self, doing: str, meter: Meter) -> Iterator[Rows]:
        """Yields the dataset's blocks, and reports the progress under the activity `doing`."""
        done = 0
        for block in self._dataset.blocks():
            yield block
            done += len(block["reward"])
            meter(doing, done, self._dataset.count)


def _lack_of(keys: set[str]) -> str:
    names = " and ".join(f"info[{key!r}]" for key in sorted(keys))
    return (
        f"The environment's goal functions look for {names}, which the recorded steps lack, so "
        f"their relabelled rewards may be wrong. {KEEP_INFOS}"
    )
