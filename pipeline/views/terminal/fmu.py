"""What `check-env` shows of an FMU that has no settings yet."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from replayflow.pipeline.envs.foreign.fmu_file import FmuFile, Variable
from replayflow.pipeline.envs.foreign.fmu_task import draft_settings
from replayflow.pipeline.views.text import harmless, one_line, table

_COLUMNS = ("name", "causality", "type", "start", "low", "high", "unit", "description")
_ORDER = ("input", "output", "parameter")


def first_look(reference: str) -> tuple[dict[str, Any], str]:
    """The FMU's variables and a settings file for it, as data and as text.

    The text lists the variables in comments, so that all of it can be saved as that file.
    """
    file = FmuFile(Path(reference).expanduser())
    variables, settings = (
        sorted(file.variables.values(), key=_rank),
        draft_settings(file, reference),
    )
    rows = [{key: asdict(one)[key] for key in _COLUMNS} for one in variables]
    cells = [["" if cell is None else one_line(cell) for cell in row.values()] for row in rows]
    comments = [
        one_line(f"{file.path.name} is of FMI {file.declared.fmiVersion}. Its variables are:"),
        "",
        *table([_COLUMNS, *cells]).split("\n"),
        "",
        "Save this as FILE.toml, and edit it. Then try `replayflow check-env --config FILE.toml`.",
    ]
    text = "\n".join(f"# {line}".rstrip() for line in comments)
    return {"variables": rows, "settings": settings}, f"{text}\n\n{harmless(settings)}"


def _rank(variable: Variable) -> int:
    return _ORDER.index(variable.causality) if variable.causality in _ORDER else len(_ORDER)
