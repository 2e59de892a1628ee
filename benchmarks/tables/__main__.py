"""Prints, checks or rewrites the tables of docs/benchmarks from benchmarks/results."""

import argparse
import sys
from pathlib import Path

from benchmarks.journal import Journal
from benchmarks.tables import PAGES, RESULTS, ROOT, print_tables, updated
from benchmarks.tables.cells import TABLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "Prints the tables of these .jsonl files, each named after its benchmark. Default: all."
    parser.add_argument("files", nargs="*", type=Path, help=about)
    parser.add_argument("--check", action="store_true", help="Fails if a page's table differs.")
    parser.add_argument("--write", action="store_true", help="Rewrites the pages' tables.")
    parser.add_argument("--plots", action="store_true", help="Draws the plots in docs/images.")
    arguments = parser.parse_args()
    if arguments.plots:
        from benchmarks.tables.plots import draw_all  # Matplotlib is slow to load.

        draw_all(ROOT / "docs" / "images")
    if arguments.write or arguments.check:
        stale = [page for page in PAGES if page.read_text() != updated(page)]
        if stale and not arguments.write:
            sys.exit(f"Run this with --write: {', '.join(page.name for page in stale)} differ.")
        for page in stale:
            page.write_text(updated(page))
    elif not arguments.plots:
        for file in arguments.files or sorted(RESULTS.glob("*.jsonl")):
            if not file.is_file() or all(one.benchmark != file.stem for one in TABLES.values()):
                parser.error(f"{file} is no file that has a benchmark's name, such as race.jsonl.")
            print(f"## {file.name}\n")
            print_tables(file.stem, Journal(file))


if __name__ == "__main__":
    main()
