"""Writes a run's history as TensorBoard scalars, if the `tensorboard` extra is installed."""

import importlib.util
import time
from contextlib import suppress
from pathlib import Path

from pipeline.errors import StoreError
from pipeline.progress.channel import history
from pipeline.progress.events import Event
from pipeline.runs.run import Run, files_of

_UPDATE_SECONDS = 5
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
    """Each event of the history is written once, however late this starts, and across resumes."""

    def __init__(self, run: Run, home: Path) -> None:
        self._run, self._folder = run, files_of(home, run.name) / "tensorboard"
        self._wanted = importlib.util.find_spec("tensorboard") is not None
        self._due = time.monotonic() + _UPDATE_SECONDS
        self._file = self._folder / f"events.out.tfevents.{time.time_ns()}"

    def update(self) -> None:
        """Cheap enough to call at every step."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _UPDATE_SECONDS
            self._catch_up()

    def close(self) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        if not self._wanted:
            return
        mark = self._folder / "seq"
        with suppress(OSError, StoreError):  # A full disk is for Redis to report.
            written = int(mark.read_text() or 0) if mark.exists() else 0
            events = history(self._run.store, self._run.name, after=written)
            if events := [event for event in events if event.state != "starting"]:
                self._write(events)
                mark.write_text(str(events[-1].seq))

    def _write(self, events: list[Event]) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        records = []
        for event in events:
            values = {tag: getattr(event, name) for tag, name in _SCALARS.items()}
            values |= {f"metrics/{name}": value for name, value in event.metrics.items()}
            summary = summary_pb2.Summary(
                value=[{"tag": k, "simple_value": v} for k, v in values.items() if v is not None]
            )
            step = event.env_steps or event.learner_steps
            records.append(event_pb2.Event(wall_time=event.time, step=step, summary=summary))
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as file:
            for record in records:
                RecordWriter(file).write(record.SerializeToString())
