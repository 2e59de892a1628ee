"""The block, in which a collector or an actor sends its experience to a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.gauges import Reading
from replayflow.pipeline.progress.metrics import Totals
from replayflow.pipeline.replay.priorities import bounded, typical_priority
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.gate import LiveEpisode, report_live_episodes
from replayflow.pipeline.runs.reports import report_episodes, report_steps
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId


@dataclass
class Block:
    """Rows for the replay, and what the progress events are to know of the steps behind them."""

    rows: Rows | None
    """None if no row is ready, as when the steps so far all wait for their n-step rewards."""
    env_steps: int
    """The steps since the last block, over all instances."""
    episodes: list[Episode]
    """The episodes that have ended since the last block."""
    metrics: Totals
    """The recent totals of the user's own metrics."""
    dropped_rows: int = 0
    """The rows that an actor's full buffer has lost since the last block that it sent."""
    reading: Reading | None = None
    """The measurements of recent steps, if a new reading was due."""

    live_episodes: Mapping[str, LiveEpisode] = field(default_factory=dict)
    """The same `episodes` with their players, in a run that tries new weights live."""

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows["reward"])

    def send(self, run: Run, worker: WorkerId, table: Table, model: Model) -> None:
        """Stores the rows, with initial priorities from `model`, and reports the rest to `run`.

        The block gives up its rows once they are stored, so it can be sent again after an error.
        """
        if self.rows is not None:
            table.add(self.rows, _initial_priorities(run.config, model, self.rows), self.env_steps)
        elif self.env_steps:  # The replay counts the steps, so it is told of them without rows.
            fields = table.layout.fields.items()
            no_rows = {name: np.empty((0, *shape), dtype) for name, (shape, dtype) in fields}
            table.add(no_rows, None, self.env_steps)
        self.rows, self.env_steps = None, 0
        if self.live_episodes:
            report_live_episodes(run, self.live_episodes)
        if self.reading is not None:
            report_steps(run, self.reading)
        if self.episodes or self.metrics or self.dropped_rows:
            report_episodes(run, worker, self.episodes, self.metrics, self.dropped_rows)


def _initial_priorities(config: Config, model: Model, rows: Rows) -> ArrayLike | None:
    """Returns what `collect.initial_priority` asks for. None stands for the replay's greatest."""
    choice = config.collect.initial_priority
    if choice == "max" or not config.replay.priority:
        return None
    if choice != "td":
        return choice
    errors = model.priorities(rows)
    return bounded(errors, typical_priority(errors))
