"""Writes the docs that are made from the source. Run it after changing a setting or an event."""

import json
from pathlib import Path

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.progress.events import Event

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- scripts/generate_docs.py writes everything below this line. -->\n"


def settings_page() -> str:
    rows = ["| Key | Default | |", "|---|---|---|"]
    for key, field in settings_of(Config):
        written = json.dumps(field.default, default=dict).removesuffix(".0")
        default = "" if field.default is None else f"`{written}`"
        meaning = " ".join(str(field.description).split()).replace("|", "\\|")
        rows.append(f"| `{key}` | {default} | {meaning} |")
    introduction = (DOCS / "settings.md").read_text().partition(MARK)[0]
    return f"{introduction}{MARK}\n" + "\n".join(rows) + "\n"


def event_schema() -> str:
    schema = Event.model_json_schema(mode="serialization")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1) + "\n"


GENERATED = {DOCS / "settings.md": settings_page, DOCS / "events.schema.json": event_schema}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make())
