"""Rewrites the absolute paths in settings when the folder that holds their files has moved.

A settings file that replayflow writes has absolute paths, so that it works from any folder. Its
first lines say where it was written, so that a copy does not go on naming the original's files.
"""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_USERS_TEXT = ("kwargs", "env_kwargs", "aux_keys")
"""Keys whose text only may be a path: `/arm/camera` could as well name a topic."""


@dataclass(frozen=True)
class Move:
    """The folder `old` was copied or moved to `new`, perhaps as a part of a larger one."""

    old: Path
    new: Path

    def counterpart(self, path: Path) -> Path:
        """The path that lies beside `new` as `path` lay beside `old`."""
        return Path(os.path.normpath(self.new / os.path.relpath(path, self.old)))

    def has_brought(self, paths: Iterable[Path]) -> bool:
        """Whether any of `paths` has come along."""
        return any((new := self.counterpart(old)) != old and os.path.lexists(new) for old in paths)

    def applied(self, tree: Any, key: str = "") -> Any:
        """Nested settings, in which each path and each `file.py:name` has followed the move."""
        if isinstance(tree, dict):
            return {k: self.applied(v, key if key in _USERS_TEXT else k) for k, v in tree.items()}
        if isinstance(tree, list | tuple):
            return type(tree)(self.applied(value, key) for value in tree)
        path, name = _split(tree)
        return f"{self.counterpart(path)}{name}" if path and self._takes(path, key) else tree

    def _takes(self, path: Path, key: str) -> bool:
        is_inside = path.is_relative_to(self.old)
        if key in _USERS_TEXT:
            return is_inside and self.has_brought([path])
        # An output need not exist yet, and a copy must not write over the original's.
        if key == "publish" and (self.old.exists() or not path.parent.exists()):
            return is_inside or self.has_brought([path.parent])
        return is_inside or self.has_brought([path])


def inputs_in(tree: Any) -> Iterator[Path]:
    """The absolute paths of the code and data that nested settings name."""
    if isinstance(tree, dict):
        tree = [value for key, value in tree.items() if key not in (*_USERS_TEXT, "publish")]
    if isinstance(tree, list | tuple):
        for value in tree:
            yield from inputs_in(value)
    elif path := _split(tree)[0]:
        yield path


def _split(value: object) -> tuple[Path | None, str]:
    """The absolute path in `value`, if it has one, and the `:name` or `/` that follows it."""
    if not (isinstance(value, str) and value.startswith("/")):
        return None, ""
    file, colon, name = value.rpartition(":")
    if file.endswith(".py"):
        return Path(file), colon + name
    return Path(value), "/" if value.endswith("/") else ""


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
