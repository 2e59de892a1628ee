"""Writes a run's history as TensorBoard scalars, if the `tensorboard` extra is installed."""

import importlib.util
import time
from contextlib import suppress
from pathlib import Path

from replayflow.pipeline.errors import StoreError
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.evaluations import Evaluation, read_evaluations
from replayflow.pipeline.runs.run import Run, files_of
from replayflow.pipeline.views.charts.curves import figures_of

_UPDATE_SECONDS = 5
_OF_EVENTS = {
    **{
        name: f"train/{name}"
        for name in ("return_mean", "length_mean", "success_rate", "loss", "learner_steps")
    },
    "exploration": "train/exploration",
    "random_return": "eval/random_return",
    "baseline_return": "eval/baseline_return",
    "replay_size": "replay/size",
    "beta": "replay/beta",
    "priority_median": "replay/priority_median",
    "sample_age_seconds": "replay/sample_age_seconds",
}
"""TensorBoard's tag for each figure of an event."""
_OF_EVALUATIONS = {
    "return_mean": "eval/return",
    **{
        name: f"eval/{name}"
        for name in ("success_rate", "length_mean", "value", "discounted_return")
    },
}
"""TensorBoard's tag for each field of an evaluation."""


class TensorBoardFiles:
    """Keeps a run's TensorBoard files up to date with its stored history.

    Two small files note the last event and the last evaluation that were written. So each is
    written once, however late this starts, and across resumes.
    """

    def __init__(self, run: Run, home: Path) -> None:
        self._run, self._folder = run, files_of(home, run.name) / "tensorboard"
        self._wanted = importlib.util.find_spec("tensorboard") is not None
        self._due = time.monotonic() + _UPDATE_SECONDS
        self._file = self._folder / f"events.out.tfevents.{time.time_ns()}"

    def update(self) -> None:
        """Writes what is new, every few seconds. It is cheap enough to call at every step."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _UPDATE_SECONDS
            self._catch_up()

    def close(self) -> None:
        """Writes all that has not been written yet."""
        self._catch_up()

    def _catch_up(self) -> None:
        if not self._wanted:
            return
        mark, evaluated = self._folder / "seq", self._folder / "evaluated"
        with suppress(OSError, StoreError):  # A full disk is for Redis to report.
            written = int(mark.read_text() or 0) if mark.exists() else 0
            events = history(self._run.store, self._run.name, after=written)
            if events := [event for event in events if event.state != "starting"]:
                self._write([(event, _scalars(event)) for event in events])
                mark.write_text(str(events[-1].seq))
                since = float(evaluated.read_text() or 0) if evaluated.exists() else 0
                if news := [one for one in read_evaluations(self._run) if one.time > since]:
                    self._write([(one, _scores(one)) for one in news])
                    evaluated.write_text(str(news[-1].time))

    def _write(self, points: list[tuple[Event | Evaluation, dict[str, float | None]]]) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        records = []
        for event, values in points:
            summary = summary_pb2.Summary(
                value=[{"tag": k, "simple_value": v} for k, v in values.items() if v is not None]
            )
            step = event.env_steps or event.learner_steps
            records.append(event_pb2.Event(wall_time=event.time, step=step, summary=summary))
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as file:
            for record in records:
                RecordWriter(file).write(record.SerializeToString())


def _scalars(event: Event) -> dict[str, float | None]:
    return {
        _OF_EVENTS.get(name) or name.replace(".", "/", 1): value
        for name, value in figures_of(event).items()
        if name in _OF_EVENTS or ("." in name and not name.startswith("eval_"))
    }


def _scores(evaluation: Evaluation) -> dict[str, float | None]:
    scores = {tag: getattr(evaluation, name) for name, tag in _OF_EVALUATIONS.items()}
    scores["eval/return_low"], scores["eval/return_high"] = evaluation.return_ci or (None, None)
    return scores | {f"eval_info/{name}": sums.mean for name, sums in evaluation.info.items()}
