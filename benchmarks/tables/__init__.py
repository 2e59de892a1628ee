"""Makes the tables of `docs/benchmarks` from raw results, with a module for each page.

Nothing here trains, or imports a peer or a simulator. Every benchmark imports this, and some
measure memory, so `scipy.stats` (60 MB) is left for scipy to load when it is used.
"""

import re
from pathlib import Path

from benchmarks.journal import Journal
from benchmarks.tables import choosing, languages, logs, reliability, replay, scaling, scores, speed
from benchmarks.tables.cells import TABLES

__all__ = ["choosing", "languages", "logs", "reliability", "replay", "scaling", "scores", "speed"]

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results"
PAGES = sorted((ROOT / "docs" / "benchmarks").glob("*.md"))
MARKED_TABLE = re.compile(r"^(<!-- table: (\w+) -->\n)((?:\n(?:\|.*\n)+)?)", re.MULTILINE)
"""A comment that names a table, and the table below it."""


def committed(benchmark: str) -> Journal:
    return Journal(RESULTS / f"{benchmark}.jsonl")


def print_tables(benchmark: str, journal: Journal) -> None:
    """Prints each of a benchmark's tables for which `journal` has results."""
    for table in TABLES.values():
        if table.benchmark == benchmark and (text := table.markdown(journal)):
            print(text)


def from_results(name: str) -> str:
    """The table `name` as the committed results give it, which is empty if there are none."""
    return TABLES[name].markdown(committed(TABLES[name].benchmark))


def updated(page: Path) -> str:
    """The text of `page`, with every table made again from its raw results."""
    return MARKED_TABLE.sub(lambda old: f"{old[1]}\n{from_results(old[2])}", page.read_text())
