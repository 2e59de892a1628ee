"""Writes the docs that come from the source: the settings' reference and the events' schema.

Run it after changing a setting or an event. A test fails while either file is out of date.
"""

import json
from pathlib import Path

from replayflow.pipeline.config import LIVES, Config, Life
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.prepare.inheritance import CONDITIONS
from replayflow.pipeline.progress.events import Event

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- scripts/generate_docs.py writes everything below this line. -->\n"

LEGEND = """\
The middle columns say what becomes of a setting once its run exists.

| Column | Word | Meaning |
|---|---|---|
| `resume` | fixed | It cannot change |
| | task | A change [outdates earlier scores](../internals/recovery.md#when-the-task-changes) |
| | (empty) | It may change. The networks must keep their shapes |
| `--from` | weights | It is inherited and cannot change, since it shapes the weights |
| | rows | It is inherited, and can change only with `--fresh-replay` |
| | inherited | It is inherited, unless you give it |
| | tuned | It is inherited, unless you give it or ask for another `preset` |
| | (empty) | The new run has its own |
"""
FROM_WORDS = {
    Life.WEIGHTS: "weights",
    Life.ROWS: "rows",
    Life.INHERITED: "inherited",
    Life.TUNED: "tuned",
}


def life_cells(key: str) -> str:
    """The two cells that say what `resume` and `--from` do with a setting."""
    life = LIVES[key]
    on_resume = "fixed" if life.why_fixed else "task" if Life.TASK in life else ""
    on_from = next((word for one, word in FROM_WORDS.items() if one in life), "")
    return f"{on_resume} | {on_from}"


def settings_page() -> str:
    """The settings' page, with its own introduction and a new reference below the mark."""
    rows = ["| Key | Default | `resume` | `--from` | |", "|---|---|---|---|---|"]
    for key, field in settings_of(Config):
        written = json.dumps(field.default, default=dict).removesuffix(".0")
        default = "" if field.default is None else f"`{written}`"
        meaning = " ".join(str(field.description).split()).replace("|", "\\|")
        if key in CONDITIONS:
            meaning += f" It is inherited only if {CONDITIONS[key].words}."
        rows.append(f"| `{key}` | {default} | {life_cells(key)} | {meaning} |")
    introduction = (DOCS / "reference/settings.md").read_text().partition(MARK)[0]
    return f"{introduction}{MARK}\n{LEGEND}\n" + "\n".join(rows) + "\n"


def event_schema() -> str:
    """The JSON Schema of an event, as `--json` and the progress channel give it."""
    schema = Event.model_json_schema(mode="serialization")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1) + "\n"


GENERATED = {
    DOCS / "reference/settings.md": settings_page,
    DOCS / "events.schema.json": event_schema,
}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make())
