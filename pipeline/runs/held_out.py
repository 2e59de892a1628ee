"""Stores the recorded episodes that a run keeps from its learner."""

from typing import NamedTuple

import numpy as np
import safetensors.numpy

from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.runs.run import Run

ONGOING = "ongoing"
"""The name of the array that marks the steps of a stretch, which was cut from a longer episode."""


class HeldOut(NamedTuple):
    """Two sets of whole episodes, as their steps."""

    choosing: Rows
    """Those that choose the best weights."""
    judging: Rows
    """Those that estimate the return of the chosen ones."""


def count_episodes(steps: Rows) -> int:
    return int(np.sum(steps["terminated"] | steps["truncated"]))


def save_held_out(run: Run, held_out: HeldOut) -> None:
    """Stores each part as a safetensors file."""
    files = {part: safetensors.numpy.save(steps) for part, steps in held_out._asdict().items()}
    run.write("HSET", run.keys.held_out, *(word for pair in files.items() for word in pair))


def read_held_out(run: Run) -> HeldOut | None:
    """The run's held-out episodes, if it has any."""
    stored = run.store.fields(run.keys.held_out)
    parts = {part: safetensors.numpy.load(file) for part, file in stored.items()}
    return HeldOut(**parts) if parts else None
