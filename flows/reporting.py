"""The reporting flow: a subscriber that keeps Prefect artifacts and TensorBoard files current."""

import re
import time
from contextlib import closing, suppress
from pathlib import Path
from uuid import UUID

from prefect import flow
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import follow
from replayflow.pipeline.runs.workers import is_retired
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.views.summary import markdown_summary
from replayflow.pipeline.views.tensorboard import TensorBoardFiles

_ARTIFACT_SECONDS = 5


@flow(name="reporting", flow_run_name="{run}-reporting", persist_result=False)
def reporting_flow(run: str, home: str | None = None) -> None:
    """Keeps the artifacts and TensorBoard files of a run or group current, until it ends."""
    with Workspace(home=home) as workspace:
        report(Run.open(workspace.store, run), workspace.home)


def report(run: Run, home: Path) -> None:
    """The work of the reporting flow. It ends with the run, or when its subflow is cancelled."""
    artifacts = _Artifacts(run.name)
    with closing(TensorBoardFiles(run, home)) as board:
        for event in follow(run):
            if is_retired(run, "reporting"):
                return
            board.update()
            with suppress(Exception):  # Training goes on while Prefect's server is away.
                artifacts.show(event)


class _Artifacts:
    """A run's progress bar on Prefect's page, and its summary at the end."""

    def __init__(self, run: str) -> None:
        self._key = re.sub(r"[^a-z0-9]", "-", run.lower())  # Prefect allows nothing else in a key.
        self._progress: UUID | None = None
        self._due, self._percent = 0.0, -1

    def show(self, event: Event) -> None:
        if time.monotonic() < self._due and not event.ended:
            return
        # Prefect stores an event for each update, so a long run sends a hundred at most.
        percent = int(100 * event.progress)
        if percent == self._percent and not event.ended:
            return
        self._due, self._percent = time.monotonic() + _ARTIFACT_SECONDS, percent
        if self._progress is None:
            self._progress = create_progress_artifact(percent, key=f"{self._key}-progress")  # type: ignore[assignment]
        else:
            update_progress_artifact(self._progress, percent, f"{event.env_steps:,} steps")
        if event.ended:
            create_markdown_artifact(markdown_summary(event), key=f"{self._key}-summary")
