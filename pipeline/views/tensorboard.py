"""Writes progress events as TensorBoard scalars, if the `tensorboard` extra is installed."""

import importlib.util
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.progress.events import Event

_SCALARS = {
    "train/return_mean": "return_mean",
    "train/success_rate": "success_rate",
    "train/loss": "loss",
    "train/learner_steps": "learner_steps",
    "eval/return": "eval_return",
    "eval/success_rate": "eval_success_rate",
    "replay/size": "replay_size",
    "replay/beta": "beta",
}


class TensorBoardFiles:
    """Points thin out as the run grows old, to about a hundred each time its age doubles."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._due = folder, 0.0
        self._wanted = importlib.util.find_spec("tensorboard") is not None
        self._writer: Any = None

    def write(self, event: Event) -> None:
        if (
            not self._wanted
            or event.state == "starting"
            or (event.seconds < self._due and not event.ended)
        ):
            return
        self._due = event.seconds * 1.007
        values = {tag: getattr(event, name) for tag, name in _SCALARS.items()}
        values |= {f"metrics/{name}": value for name, value in event.metrics.items()}
        with suppress(OSError):  # A full disk is for Redis to report.
            self._add({tag: value for tag, value in values.items() if value is not None}, event)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _add(self, values: dict[str, float], event: Event) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = self._writer or EventFileWriter(str(self._folder), flush_secs=5)
        scalars = [summary_pb2.Summary.Value(tag=tag, simple_value=v) for tag, v in values.items()]
        step, summary = event.env_steps or event.learner_steps, summary_pb2.Summary(value=scalars)
        self._writer.add_event(event_pb2.Event(wall_time=event.time, step=step, summary=summary))
