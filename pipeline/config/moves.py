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
"""The keys that hold the user's own text, which may only look like a path: `/arm/camera` could as
well name a message topic."""


@dataclass(frozen=True)
class Move:
    """A copy or move of the folder `old` to `new`, perhaps as a part of a larger folder."""

    old: Path
    new: Path

    def counterpart(self, path: Path) -> Path:
        """Where `path` is after the move: the path that relates to `new` as `path` did to `old`."""
        return Path(os.path.normpath(self.new / os.path.relpath(path, self.old)))

    def has_brought(self, paths: Iterable[Path]) -> bool:
        """Whether any of `paths` has a counterpart that exists, at another place than its own."""
        return any((new := self.counterpart(old)) != old and os.path.lexists(new) for old in paths)

    def applied(self, tree: Any, key: str = "") -> Any:
        """A copy of nested settings in which each path and each `file.py:name` follows the move."""
        if isinstance(tree, dict):
            return {k: self.applied(v, key if key in _USERS_TEXT else k) for k, v in tree.items()}
        if isinstance(tree, list | tuple):
            return type(tree)(self.applied(value, key) for value in tree)
        path, name = _split(tree)
        return f"{self.counterpart(path)}{name}" if path and self._takes(path, key) else tree

    def _takes(self, path: Path, key: str) -> bool:
        """Whether `path`, which is a value of the setting `key`, is to follow the move."""
        is_inside = path.is_relative_to(self.old)
        if key in _USERS_TEXT:
            return is_inside and self.has_brought([path])
        # An output need not exist yet, and a copy must not write over the original's.
        if key == "publish" and (self.old.exists() or not path.parent.exists()):
            return is_inside or self.has_brought([path.parent])
        return is_inside or self.has_brought([path])


def inputs_in(tree: Any) -> Iterator[Path]:
    """Yields the absolute paths of the code and the data that nested settings name."""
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
    """The comment that begins a written settings file, and says where it was written.

    It names the current folder, in which the paths were made absolute, and `file` if that is known.
    """
    text = f"# Written in the folder {json.dumps(str(Path.cwd()))}\n"
    return text if file is None else f"{text}# Written to the file {json.dumps(str(file))}\n"


def with_paths_moved(tree: dict[str, Any], text: str, file: Path) -> dict[str, Any]:
    """`tree`, the settings in the `text` of `file`, with paths that follow a move of its project.

    It warns if it changes any path.
    """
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
    """Finds the move of a sweep's `HOME/runs/NAME/best.yaml` that has no header.

    An earlier release wrote the file without one. It counts as a copy if a project that it names
    has an equal file, in a home of the same name.
    """
    for folder in (folder for path in inputs for folder in path.parents):
        with suppress(OSError):
            if (original := folder.joinpath(*file.parts[-4:])).read_bytes() == file.read_bytes():
                return Move(original.parent, file.parent)
    return None


def _find_move(inputs: list[Path], folder: Path, written: Path | None, file: Path) -> Move | None:
    """Finds the move of a `file` whose header names `folder` and `written`, or None if it has none.

    Either the file has moved with some of its `inputs`, or the command runs in a copy of `folder`.
    """
    if written and (move := Move(written.parent, file.parent)).has_brought(inputs):
        return move
    move = Move(folder, Path.cwd())
    is_in_a_copy = file.is_relative_to(move.new) and not file.is_relative_to(move.old)
    inside = [path for path in inputs if path.is_relative_to(folder)]
    return move if is_in_a_copy and (move.has_brought(inputs) or not inside) else None
