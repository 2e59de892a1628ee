"""Keeps a benchmark's raw results as lines of JSON, so that nothing is measured twice."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Line = dict[str, Any]


class Journal:
    """A .jsonl file with a line for each measurement. An interrupted benchmark goes on from it."""

    def __init__(self, file: Path | str) -> None:
        self.file = Path(file).absolute()
        text = self.file.read_text() if self.file.exists() else ""
        self.lines: list[Line] = [json.loads(line) for line in text.splitlines()]

    def add(self, line: Line) -> Line:
        text = json.dumps(line)
        with self.file.open("a") as file:
            print(text, file=file)
        self.lines.append(json.loads(text))
        return self.lines[-1]

    def having(self, **fields: object) -> list[Line]:
        """The lines that have all of `fields`."""
        return [line for line in self.lines if fields.items() <= line.items()]

    def once(self, measure: Callable[[], Line], **key: object) -> Line:
        """The line with the fields `key`. If there is none, `measure` gives its other fields."""
        if not self.having(**key):
            print(self.add(key | measure()), file=sys.stderr)
        return self.having(**key)[0]


def parser_for(description: str | None, seeds: int | None = None) -> argparse.ArgumentParser:
    """A parser of the argument `journal`, and of `--seeds` if their default count is given."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    about = "A .jsonl file. What is in it is not measured again, so name a new one for new code."
    parser.add_argument("journal", type=Journal, help=about)
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds, help="How many to run, from 1 up.")
    return parser
