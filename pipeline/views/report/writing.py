"""Writes a report in the format that its file's name asks for, and holds the CSV format."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.files import check_output, replacing
from replayflow.pipeline.views.charts.curves import Subject
from replayflow.pipeline.views.text import harmless


def write_report(runs: Sequence[Run], path: Path) -> None:
    """Writes a report of `runs` to an `.html` or a `.csv` file, whole or not at all."""
    check_output(path, ".html", ".csv")
    is_csv = path.suffix.lower() == ".csv"
    subjects = [Subject.read(run, whole=is_csv) for run in runs]
    with replacing(path) as draft:
        if is_csv:
            _write_csv(subjects, draft)
        else:
            # matplotlib is slow to load, so only a page pays for it.
            from replayflow.pipeline.views.report.page import write_page

            write_page(subjects, draft)


def _write_csv(subjects: Sequence[Subject], path: Path) -> None:
    """Writes a row for each stored event of each run."""
    names = list(
        {name: None for s in subjects for columns in s.columns.values() for name in columns}
    )
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, ["group", "run", "env", *names]))
        written = set()
        for subject in subjects:
            record = subject.run.record
            group = record.name if record.members else record.group or ""
            for run, columns in subject.columns.items():
                if run in written:
                    continue
                written.add(run)
                labels = [_as_cell(label) for label in (group, run, record.config.env.id)]
                for row in range(len(columns["seconds"])):
                    values = (columns[name][row] if name in columns else math.nan for name in names)
                    writer.writerow(
                        [*labels, *("" if math.isnan(v) else f"{v:.15g}" for v in values)]
                    )


def _as_cell(value: object) -> str:
    """Text for a cell. An apostrophe goes before any that a spreadsheet would run as a formula."""
    text = harmless(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
