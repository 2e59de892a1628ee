"""Holds a run to its update-to-data ratio, `learn.samples_per_insert`, as a rate limiter does.

Invariant: the learner never does more updates than the rows collected have earned, and collectors
wait while the learner is more than a window of rows behind. The window exceeds one update's worth
of rows, so at least one side can always go on.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

from replayflow.pipeline.config import Config, ResolvedConfig, Source
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.table import Counters
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.record import Record


def shares_simulator(config: Config) -> bool:
    """Whether evaluations must use the first collector's simulator for as long as that exists."""
    return config.env.exclusive == "machine" and config.collect.collectors > 0


def awaits_evaluations(record: Record) -> bool:
    """Whether training stands still at each multiple of `eval.every` until its evaluation begins.

    A sweep compares its trials there. On a shared simulator, the two take turns in any case.
    Held-out episodes must see the early clone, which the learner would otherwise soon leave behind.
    """
    return record.judge == "held_out" or (record.is_trial and not shares_simulator(record.config))


@dataclass(frozen=True)
class Pace:
    """Says how many updates the learner may do, and when collectors have to wait for it."""

    free_rows: int
    """The rows that earn no updates: warm-up, preloaded, or collected before this pace was set."""
    rows_per_update: float | None
    """The rows that earn one update, or None if there is no pace to hold."""
    window_rows: float
    """How many rows collectors may be ahead of the learner."""
    free_updates: int = 0
    """The updates done before this pace was set."""
    step_origin: int | None = None
    """None if each step is one row. Otherwise the pace counts steps in place of rows, and this is
    the number of steps that the preloaded rows stand for."""

    @classmethod
    def of_run(cls, record: Record) -> Self:
        """The pace of a stored run, from its start or from the resume that last changed it."""
        config, origin = record.config, row_kind(record.config).steps_in(record.preloaded_rows)
        rows, updates = record.pace_origin or (
            record.preloaded_rows if origin is None else origin,
            0,
        )
        return replace(
            cls.of(config, record.source, rows), free_updates=updates, step_origin=origin
        )

    @classmethod
    def of(cls, config: ResolvedConfig, source: Source, preloaded_rows: int = 0) -> Self:
        """The pace that the settings ask for. A window that could block both sides is refused."""
        learn, collect = config.learn, config.collect
        if not source.collects:
            return cls(1, None, math.inf)
        if learn.samples_per_insert == "off":
            return cls(max(learn.start_rows, preloaded_rows), None, math.inf)
        rows_per_update = (
            learn.batch_size * row_kind(config).learned_steps / learn.samples_per_insert
        )
        insert = max(collect.block_rows, collect.num_envs)
        look_ahead = math.ceil(max(config.replay.look_ahead, learn.publish_every) * rows_per_update)
        window = learn.pace_window_rows or max(collect.collectors, 1) * insert + 2 * look_ahead
        if window < insert + look_ahead:
            raise InputError(
                f"learn.pace_window_rows ({window:,}) is less than one insert ({insert:,} rows) "
                f"plus one look-ahead ({look_ahead:,} rows), so collectors and learner could block "
                f"each other. Give at least {insert + look_ahead:,}."
            )
        return cls(max(learn.start_rows, preloaded_rows), rows_per_update, window)

    def collected(self, counters: Counters) -> int:
        """Returns the count that the pace and the warm-up go by.

        It stays within the warm-up while the replay is empty, since there is then no row to draw.
        """
        count = self.counted(counters)
        return count if counters.size else min(count, self.free_rows - 1)

    def counted(self, counters: Counters) -> int:
        """Returns the rows inserted so far, or the steps that stand for them."""
        if self.step_origin is None:
            return counters.inserted
        return self.step_origin + counters.env_steps

    def updates_earned(self, collected: int) -> float:
        """Returns how many updates the learner may have done in all, by now."""
        if collected < self.free_rows:
            return self.free_updates
        if self.rows_per_update is None:
            return math.inf
        return self.free_updates + (collected - self.free_rows) // self.rows_per_update

    def collectors_wait(self, collected: int, learner_steps: int) -> bool:
        """Whether the rows that the learner has yet to make up for exceed the window."""
        if self.rows_per_update is None:
            return False
        paid_rows = (learner_steps - self.free_updates) * self.rows_per_update
        return collected - self.free_rows - paid_rows > self.window_rows
