"""Writes a report or a comparison in the format that its name asks for, and holds their CSVs."""

import csv
import math
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from replayflow.pipeline.progress.scores import gains_over, info_names
from replayflow.pipeline.runs.catalog import singles
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.files import check_output, replacing
from replayflow.pipeline.views.charts.curves import Columns, Subject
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
    """Writes a row for each stored event and each evaluation of each run, in the order of time."""
    tables = {
        run.name: (run.record, {"event": columns, "evaluation": _as_events(subject, run.name)})
        for subject in subjects
        for run in singles(subject.run)
        if (columns := subject.columns.get(run.name))
    }
    names = list({n: None for _, kinds in tables.values() for one in kinds.values() for n in one})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, ["group", "run", "env", *names, "row"]))
        for run, (record, kinds) in tables.items():
            labels = [_as_cell(label) for label in (record.group or "", run, record.config.env.id)]
            rows = [
                (at, kind, row)
                for kind, one in kinds.items()
                for row, at in enumerate(one["seconds"])
            ]
            for _, kind, row in sorted(rows, key=itemgetter(0)):
                values = (kinds[kind][n][row] if n in kinds[kind] else math.nan for n in names)
                cells = ("" if math.isnan(value) else f"{value:.15g}" for value in values)
                writer.writerow([*labels, *cells, kind])


def _as_events(subject: Subject, run: str) -> Columns:
    """The columns of a run's evaluations, with their steps under an event's names for them too."""
    own = dict(sorted(subject.evaluations[run].items()))
    return own | {f"eval_{name}": own[name] for name in ("env_steps", "learner_steps")}


def _as_cell(value: object) -> str:
    """Text for a cell. An apostrophe goes before any that a spreadsheet would run as a formula."""
    text = harmless(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
