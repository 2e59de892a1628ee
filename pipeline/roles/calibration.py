"""Keeps a learner's normalization, and the priorities that depend on it, fitted to the replay."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from replayflow.pipeline.model.model import Model
from replayflow.pipeline.replay.layout import DemoLayout
from replayflow.pipeline.replay.priorities import (
    SMALLEST_MASS,
    bounded,
    to_priorities,
    typical_priority,
)
from replayflow.pipeline.replay.scanning import rows_after, stored_masses
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.replay.survey import Survey
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs.record import Record

# The gap between two fits is an eighth of this learner's updates so far, but from 16 to 512. A fit
# reads every row's reward, so in a large replay the gap may grow to an update for every 200 rows.
_GAP_SHARE, _LEAST_GAP, _MOST_GAP, _ROWS_PER_UPDATE = 1 / 8, 16, 512, 200


class Calibration:
    """Fits the model's normalization to the rows that the replay holds now.

    Priorities can be compared only if they are in the same unit. So all rows get new ones whenever
    the unit of reward has been set anew. They also do before a run's first update, if some of them
    came without a TD error.
    """

    def __init__(self, record: Record, tables: Sequence[Table], model: Model) -> None:
        self._record, self._tables, self._model = record, tables, model
        fields = (model.reward_fields, model.observation_fields)
        self._surveys = [Survey(table, *fields) for table in tables]
        self._first_update: int | None = None
        self._due, self._start = 0, Pace.of_run(record).free_updates
        self._work: Iterator[None] = iter(())

    def catch_up(self, updates: int, deadline: float) -> None:
        """Does the work that is due after so many updates, or as much as fits before `deadline`."""
        if updates >= self._due:
            self._first_update = updates if self._first_update is None else self._first_update
            gap = int((updates - self._first_update) * _GAP_SHARE)
            rows = sum(table.counters().size for table in self._tables)
            most = max(_MOST_GAP, rows // _ROWS_PER_UPDATE)
            self._due = updates + min(max(gap, _LEAST_GAP), most)
            self._work = self._calibrate(is_first=updates == self._start)
        for _ in self._work:
            if time.monotonic() >= deadline:
                break

    def _calibrate(self, is_first: bool) -> Iterator[None]:
        """Fits, and then renews the priorities if need be. It can be paused at each `yield`."""
        config = self._record.config
        is_new_unit = self._fit()
        lacks_errors = config.preload or config.collect.initial_priority == "max"
        if config.replay.priority and (is_new_unit or (is_first and lacks_errors)):
            for table in self._tables:
                keeps_ratios = is_first and self._has_given_priorities(table)
                yield from self._rescale(table) if keeps_ratios else self._recompute(table)

    def _fit(self) -> bool:
        """Fits the model to the replay, and returns whether the unit of reward was set anew."""
        found = {survey: rows for survey in self._surveys if (rows := survey.refresh())}
        if not found:
            return False
        wholes, samples = zip(*found.values(), strict=True)
        ends = [end for survey in found for end in (survey.least, survey.greatest)]
        spans = {
            name: np.ptp([end[name] for end in ends], axis=0)
            for name in self._model.observation_fields
        }
        self._model.fit_observations(join(samples), spans)
        return self._model.fit_rewards(wholes)

    def _has_given_priorities(self, table: Table) -> bool:
        """Whether the run's first rows brought their own priorities. Otherwise all are equal."""
        count = None if isinstance(table.layout, DemoLayout) else self._record.preloaded_rows
        _, masses = next(stored_masses(table), (None, np.ones(0)))
        return len(np.unique(masses[:count][masses[:count] > SMALLEST_MASS])) > 1

    def _recompute(self, table: Table) -> Iterator[None]:
        """Gives every row that is not retired its TD error under the model as its priority."""
        for block in rows_after(table, [-1] * len(table.layout.shards)):
            errors = self._model.priorities(block.decode(table.layout.codec))
            in_use = block.masses > SMALLEST_MASS
            priorities = bounded(errors, typical_priority(errors))
            table.update_priorities(block.keys[in_use], priorities[in_use])
            yield

    def _rescale(self, table: Table) -> Iterator[None]:
        """Multiplies all priorities by the one factor that brings them to the TD errors' size."""
        layout = table.layout
        first = next(rows_after(table, [-1] * len(layout.shards)))
        wanted = typical_priority(self._model.priorities(first.decode(layout.codec)))
        stored = typical_priority(to_priorities(first.masses, layout.alpha))
        for keys, masses in stored_masses(table) if wanted and stored else ():
            table.update_priorities(keys, to_priorities(masses, layout.alpha) * wanted / stored)
            yield
