"""Writes a report in the format that its file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.runs.run import Run
from pipeline.store.files import check_output, replacing
from pipeline.views.curves import Subject
from pipeline.views.spreadsheet import write_csv


def write_report(runs: Sequence[Run], path: Path) -> None:
    check_output(path, ".html", ".csv")
    subjects = [Subject.read(run) for run in runs]
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            write_csv(subjects, draft)
        else:
            from pipeline.views.page import write_page  # matplotlib is slow to load.

            write_page(subjects, draft)
