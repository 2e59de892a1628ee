"""The comments by which a settings file that replayflow wrote follows a move of its project.

Such a file has absolute paths, so that it works from any folder. Its first lines say where it was
written, so that a copy of it does not go on naming the original's files.
"""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from replayflow.pipeline.config.moves import Move, inputs_in

_HEADER = re.compile(r'# Written in the folder (".*")\n(?:# Written to the file (".*")\n)?')


def header(file: Path | None = None) -> str:
    """The first lines of a file whose paths were made absolute in the current folder."""
    text = f"# Written in the folder {json.dumps(str(Path.cwd()))}\n"
    return text if file is None else f"{text}# Written to the file {json.dumps(str(file))}\n"


def with_paths_moved(tree: dict[str, Any], text: str, file: Path) -> dict[str, Any]:
    """`tree`, read from the `text` of `file`, with the paths of the project that now holds it."""
    move = None
    if match := _HEADER.match(text):
        with suppress(ValueError):  # Someone has edited the comment.
            folder = Path(json.loads(match[1]))
            written = Path(json.loads(match[2])) if match[2] else None
            move = _find_move(list(inputs_in(tree)), folder, written, file.resolve())
    elif file.name == "best.yaml" and not text.startswith("#"):
        move = _find_original(list(inputs_in(tree)), file.resolve())
    if move is None or repr(moved := move.applied(tree)) == repr(tree):
        return tree
    warnings.warn(
        f"{file} has moved with its project, so its paths are those of this copy. To use them as "
        "they are written, begin the file with a comment of your own.",
        stacklevel=1,
    )
    return dict(moved)


def _find_original(inputs: list[Path], file: Path) -> Move | None:
    """The move of a sweep's HOME/runs/NAME/best.yaml that an earlier release wrote with no header.

    It is a copy if a project that it names has the same file in a home of the same name.
    """
    for folder in (folder for path in inputs for folder in path.parents):
        with suppress(OSError):
            if (original := folder.joinpath(*file.parts[-4:])).read_bytes() == file.read_bytes():
                return Move(original.parent, file.parent)
    return None


def _find_move(inputs: list[Path], folder: Path, written: Path | None, file: Path) -> Move | None:
    if written and (move := Move(written.parent, file.parent)).has_brought(inputs):
        return move
    move = Move(folder, Path.cwd())
    is_in_a_copy = file.is_relative_to(move.new) and not file.is_relative_to(move.old)
    inside = [path for path in inputs if path.is_relative_to(folder)]
    return move if is_in_a_copy and (move.has_brought(inputs) or not inside) else None
