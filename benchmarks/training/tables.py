"""Prints the results of trials as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.training.trials import Trial


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print()


def spread(values: Iterable[float], form: str) -> str:
    """Formats `values` as "median (least to greatest)"."""
    values = list(values)
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


OUTCOME = ("Reached", "Seconds", "Thousand steps")


def outcome(trials: Sequence[Trial]) -> tuple[str, str, str]:
    """The cells under `OUTCOME`. A miss counts with the time and steps at which it gave up."""
    return (
        f"{sum(trial.reached for trial in trials)} of {len(trials)}",
        spread((trial.seconds for trial in trials), ".1f"),
        spread((trial.env_steps / 1000 for trial in trials), ".1f"),
    )
