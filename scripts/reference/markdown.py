"""Writes tables, headings and prose in Markdown."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table, with each cell on one line and its bars escaped."""

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def blocks(*parts: str) -> str:
    """Joins paragraphs, headings and tables with blank lines, and leaves out the empty ones."""
    return "\n\n".join(part.strip("\n") for part in parts if part)


def with_code_flags(text: str) -> str:
    """Marks the flags in a plain help text as code."""
    return re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", text)
