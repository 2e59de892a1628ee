"""Finds and hashes the user's source files, without importing them."""

import ast
import hashlib
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from replayflow.pipeline.config.references import is_program, program_files, split_file

_MOST_FILES = 200
"""The most files to hash, since a simulator may import a whole repository. The nearest go first."""


def users_search_path() -> list[Path]:
    """The folders on this process's import path that are not Python's own."""
    folders = (Path(entry).resolve() for entry in sys.path)
    pythons = [Path(prefix).resolve() / "lib" for prefix in (sys.prefix, sys.base_prefix)]
    return [folder for folder in folders if not any(map(folder.is_relative_to, pythons))]


def possible_files(references: Iterable[str], folders: Sequence[Path]) -> Iterator[Path]:
    """The paths at which the code of `references` could lie: a named file, a module in one of
    `folders`, or a program in the first of them.
    """
    for reference in references:
        file, place = split_file(reference)[0], reference.rpartition(":")[0]
        if file is not None:
            yield file
        elif is_program(reference):
            yield from (folder / one for folder in folders[:1] for one in program_files(reference))
        elif place and place.partition(".")[0] != "replayflow":
            yield from _files_of_module(place, folders)


def hashes(references: Iterable[str], folders: Sequence[Path]) -> dict[str, str]:
    """The SHA-256 of each file that `references` name, and of those that they import, by path.

    Only modules in `folders`, or beside a named file, are followed.
    """
    references, found = list(references), dict[str, str]()
    folders = list(dict.fromkeys([*folders, *(f.parent for f in possible_files(references, []))]))
    files = list(dict.fromkeys(possible_files(references, folders)))
    seen = set(files)
    for file in files:  # The list grows as it is read.
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            found[str(file)] = hashlib.sha256(source := file.read_bytes()).hexdigest()
            imported = [one for one in _imports(file, source, folders) if one not in seen]
            seen.update(imported)
            files += dict.fromkeys(imported)
        if len(found) == _MOST_FILES:
            break
    return found


def changed_files(recorded: Mapping[str, str]) -> Iterator[str]:
    """The files of `recorded`, a result of `hashes`, that exist and now have other contents."""
    for file, digest in recorded.items():
        with suppress(OSError):
            if hashlib.sha256(Path(file).read_bytes()).hexdigest() != digest:
                yield file


def _imports(file: Path, source: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    """The paths at which the modules that `file` imports could lie."""
    if file.suffix != ".py":
        return
    with warnings.catch_warnings(action="ignore"):  # Importing the file has shown them already.
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from possible_files((f"{one.name}:" for one in node.names), folders)
        elif isinstance(node, ast.ImportFrom):
            names = [".".join(filter(None, (node.module, one.name))) for one in node.names]
            if node.level:
                package = file.parents[node.level - 1 : node.level]
                yield from (found for name in names for found in _files_of_module(name, package))
            else:
                yield from possible_files((f"{name}:" for name in names), folders)


def _files_of_module(name: str, folders: Sequence[Path]) -> Iterator[Path]:
    """The paths at which a module and its packages could lie.

    The last word of `name` may as well be an attribute, as in `from package import function`.
    """
    for path in folders:
        for word in name.split("."):
            yield from (path / f"{word}.py", (path := path / word) / "__init__.py")
