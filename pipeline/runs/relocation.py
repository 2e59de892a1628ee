"""Gives a stored run the paths of its project as that is now, after a copy or a move.

A record has absolute paths, and the run's hash has the home that they were written down in. This
changes only the record in memory. A resume stores the new record and the new home together.
"""

import ast
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from replayflow.pipeline.config import ResolvedConfig, changed
from replayflow.pipeline.config.moves import Move
from replayflow.pipeline.envs.make.registry import Registration
from replayflow.pipeline.runs.record import FOLDER_VARIABLE, Record
from replayflow.pipeline.usercode.fingerprints import possible_files
from replayflow.pipeline.usercode.folder import current_folder


def relocated(record: Record, homes: Move | None) -> Record:
    """Returns `record` with the paths of the project's present place.

    `homes` is the move from the run's stored home to the one that it was opened from, if they
    differ. The project is looked for around the new home, and then in the current folder.
    """
    folder, is_copy = Path(record.folder), homes is not None and os.path.lexists(homes.old)
    around = homes and _around_the_home(folder, homes)
    needed = [folder, *possible_files(record.references, []), *([around.old] if around else [])]
    is_whole = all(map(os.path.lexists, needed))
    if homes is None and is_whole:
        return record
    code = list(possible_files(record.references, record.code_folders))
    here = Path(os.environ.get(FOLDER_VARIABLE) or current_folder() or folder).resolve()
    if around and is_whole and not is_copy:
        # The project is still there, and its home has left it. A second project beside that home
        # may be a copy or a stranger, so it counts only for a command that is run inside it.
        is_inside = here.is_relative_to(around.new) and not here.is_relative_to(around.old)
        return _moved(record, around) if is_inside and around.has_brought(code) else record
    sought = [path for path in code if is_copy or not os.path.lexists(path)]
    for move in (around, Move(folder, here)):
        if move and move.has_brought(sought):
            return _moved(record, move)
    if not (homes and around) or around.old == around.new:
        return record
    if not os.path.lexists(around.old) or _looks_copied(around, homes):
        return _moved(record, around)
    # Only the home was copied. It shares the original's code, but must not replace its policy.
    config = changed(record.config, around.applied({"publish": record.config.publish}))
    shared = [path for path in code if path.is_relative_to(around.old) and os.path.lexists(path)]
    return record.model_copy(update={"config": config, "originals": tuple(map(str, shared))})


def _around_the_home(folder: Path, homes: Move) -> Move:
    """Returns the move that the project in `folder` has made, if it came along with its home."""
    if homes.old.is_relative_to(folder):
        way = homes.old.relative_to(folder).parts
        if way and homes.new.parts[-len(way) :] == way:
            return Move(folder, homes.new.parents[len(way) - 1])
    return Move(homes.old.parent, homes.new.parent)


def _looks_copied(move: Move, homes: Move) -> bool:
    """Whether the two folders hold much the same names, beside their homes."""
    with suppress(OSError):
        old, new = (
            {path.name for path in folder.iterdir() if not home.is_relative_to(path)}
            for folder, home in ((move.old, homes.old), (move.new, homes.new))
        )
        return bool(old & new) and 2 * len(old & new) >= min(len(old), len(new))
    return False


def _moved(record: Record, move: Move) -> Record:
    """Returns `record` with `move` applied to each of its paths."""
    changes: dict[str, Any] = {
        "config": ResolvedConfig.model_validate(move.applied(record.config.model_dump())),
        "folder": move.applied(record.folder),
        "search_path": move.applied(record.search_path),
        "files": {move.applied(path): digest for path, digest in record.files.items()},
        "registration": _moved_registration(record.registration, move),
        "eval_registration": _moved_registration(record.eval_registration, move),
    }
    if sweep := record.sweep:
        changes["sweep"] = sweep.model_copy(update={"given": move.applied(sweep.given)})
    return record.model_copy(update=changes)


def _moved_registration(registration: Registration | None, move: Move) -> Registration | None:
    if registration is None:
        return None
    fields = repr(move.applied(ast.literal_eval(registration.fields)))
    return registration.model_copy(update={"id": move.applied(registration.id), "fields": fields})
