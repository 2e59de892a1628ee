"""Writes the docs that come from the source: three pages of the reference, and the events' schema.

Run it after changing a setting, a default, a command's help, a public docstring or an event. A test
fails while any of these files is out of date. `scripts/reference/` makes the text of the pages.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # It finds `scripts` when run as a file.

from replayflow.pipeline.progress.events import Event
from scripts.reference import api, commands, settings

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- scripts/generate_docs.py writes everything below this line. -->\n"

PAGES = {
    DOCS / "reference/api.md": api.reference,
    DOCS / "reference/commands.md": commands.reference,
    DOCS / "reference/settings.md": settings.reference,
}


def page(path: Path, reference: Callable[[], str]) -> str:
    """Returns the page at `path`, with its own introduction and a new reference below the mark."""
    introduction = path.read_text(encoding="utf-8").partition(MARK)[0]
    return f"{introduction}{MARK}\n{reference()}\n"


def event_schema() -> str:
    """Returns the JSON Schema of an event, as `--json` and the progress channel give it."""
    schema = Event.model_json_schema(mode="serialization")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1) + "\n"


GENERATED = {path: partial(page, path, reference) for path, reference in PAGES.items()}
GENERATED[DOCS / "events.schema.json"] = event_schema

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make(), encoding="utf-8")
