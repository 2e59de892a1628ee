"""Writes a report or a comparison in the format that its name asks for, and holds their CSVs."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from replayflow.pipeline.progress.scores import gains_over, info_names
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.files import check_output, replacing
from replayflow.pipeline.views.charts.curves import Subject
from replayflow.pipeline.views.text import harmless

if TYPE_CHECKING:
    from replayflow.pipeline.roles.evaluate.comparing import Comparison


def check_report_file(path: Path) -> None:
    """Refuses a name that a report or a comparison cannot be written to."""
    check_output(path, ".html", ".csv")


def write_report(runs: Sequence[Run], path: Path) -> None:
    """Writes a report of `runs` to an `.html` or a `.csv` file, whole or not at all."""
    check_report_file(path)
    is_csv = path.suffix.lower() == ".csv"
    subjects = [Subject.read(run, whole=is_csv) for run in runs]
    with replacing(path) as draft:
        if is_csv:
            _write_csv(subjects, draft)
        else:
            # matplotlib is slow to load, so only a page pays for it.
            from replayflow.pipeline.views.report.page import write_page

            write_page(subjects, draft)


def write_comparison(comparison: "Comparison", path: Path) -> None:
    """Writes `comparison` to an `.html` page or a `.csv` of its episodes, whole or not at all."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            _write_episodes(comparison, draft)
        else:
            from replayflow.pipeline.views.report.comparison_page import write_comparison_page

            write_comparison_page(comparison, draft)


def _write_episodes(comparison: "Comparison", path: Path) -> None:
    """Writes a row for each episode of each policy."""
    names = info_names([episode for own in comparison.episodes for episode in own])
    headings = ["policy", "episode", "seed", "return", "difference", "length", "outcome"]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, [*headings, *(f"info.{name}" for name in names)]))
        for one, episodes in zip(comparison.policies, comparison.episodes, strict=True):
            gains, policy = gains_over(episodes, comparison.episodes[0]), _as_cell(one.policy)
            for index, (total, length, outcome, sums, _) in enumerate(episodes):
                ending = "" if outcome is None else outcome.name.lower()
                own = [comparison.seeds[index], total, gains[index], length, ending]
                writer.writerow([policy, index, *own, *(sums.get(name, 0) for name in names)])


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
