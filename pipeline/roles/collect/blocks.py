"""What a collector or an actor has gathered, and sending it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.stepping import Episode
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.gauges import Reading
from replayflow.pipeline.progress.metrics import Totals
from replayflow.pipeline.replay.priorities import bounded, typical_priority
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.reports import report_episodes, report_steps
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId


@dataclass
class Block:
    rows: Rows | None
    env_steps: int
    episodes: list[Episode]
    metrics: Totals
    dropped_rows: int = 0
    reading: Reading | None = None

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows["reward"])

    def send(self, run: Run, worker: WorkerId, table: Table, model: Model) -> None:
        """It forgets the rows once they are stored, so it can be sent again after an error."""
        if self.rows is not None:
            table.add(self.rows, _priorities(run.config, model, self.rows), self.env_steps)
        elif self.env_steps:
            fields = table.layout.fields.items()
            no_rows = {name: np.empty((0, *field.shape), field.dtype) for name, field in fields}
            table.add(no_rows, None, self.env_steps)
        self.rows, self.env_steps = None, 0
        if self.reading is not None:
            report_steps(run, self.reading)
        if self.episodes or self.metrics or self.dropped_rows:
            report_episodes(run, worker, self.episodes, self.metrics, self.dropped_rows)


def is_warming_up(config: Config, collected: int) -> bool:
    return collected < config.learn.start_rows and not config.from_run


def _priorities(config: Config, model: Model, rows: Rows) -> ArrayLike | None:
    choice = config.collect.initial_priority
    if choice == "max" or not config.replay.priority:
        return None
    if choice != "td":
        return choice
    errors = model.priorities(rows)
    return bounded(errors, typical_priority(errors))
