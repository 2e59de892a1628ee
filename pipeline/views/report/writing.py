"""Writes a report in the format that its file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.files import check_output, replacing
from replayflow.pipeline.views.charts.curves import Subject
from replayflow.pipeline.views.report.spreadsheet import write_csv


def write_report(runs: Sequence[Run], path: Path) -> None:
    check_output(path, ".html", ".csv")
    is_csv = path.suffix.lower() == ".csv"
    subjects = [Subject.read(run, whole=is_csv) for run in runs]
    with replacing(path) as draft:
        if is_csv:
            write_csv(subjects, draft)
        else:
            from replayflow.pipeline.views.report.page import (
                write_page,  # matplotlib is slow to load.
            )

            write_page(subjects, draft)
