"""Loads the user's own code from a reference: `package.module:name` or `path/file.py:name`."""

import importlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from replayflow.pipeline.config.objects import IN_MEMORY, MEMORY_PREFIX
from replayflow.pipeline.errors import InputError, describe, suggestion
from replayflow.pipeline.usercode import file_modules
from replayflow.pipeline.usercode.folder import WorkingFolder, current_folder

_OUR_FOLDER = Path(__file__).parents[2]
_IF_MOVED = (
    "If this is a stored run whose project has moved, run the command in the project's new folder, "
    "or set REPLAYFLOW_FOLDER to that. Or name the code anew, as in --set env.id=path/file.py:name."
)
_loading = threading.local()
_IMPORTED_HERE: set[str] = set()
_MOVED_TO: dict[str, str] = {}
"""The folder that a module changed to while it was imported, by its place."""


def load_object(reference: str) -> Any:
    if reference.startswith(MEMORY_PREFIX):
        if reference not in IN_MEMORY:
            raise InputError(
                f"{reference} existed only in the process that started the run. "
                "Put it in a file, and name it as path/file.py:name."
            )
        return IN_MEMORY[reference]
    place, _, name = reference.rpartition(":")
    if not (place and name):
        raise InputError(f"Expected path/file.py:name or package.module:name; got {reference!r}.")
    module = load_module(place)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{place} has no {name!r}.{suggestion(name, vars(module))}") from None


def load_module(place: str) -> ModuleType:
    search_in(Path.cwd())
    file = _file_of(place)
    if file is not None and not file.is_file():
        raise InputError(f"There is no file {place}. {_IF_MOVED}")
    outer, _loading.place = being_loaded(), place
    try:
        if (module := _loaded(place)) is not None:
            return module
        before = set(sys.modules)
        if file is not None:
            search_in(file.parent)
        with WorkingFolder() as folder:
            module = importlib.import_module(file_modules.module_name(file) if file else place)
        _IMPORTED_HERE.update(sys.modules.keys() - before)
        if folder.path != current_folder():
            _MOVED_TO[str(file or place)] = folder.path
        return module
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            hint = f". {_IF_MOVED}"
        raise InputError(f"Cannot import {place}: {blame(error)}{hint}{trace(error)}") from error
    finally:
        _loading.place = outer


def is_loaded(place: str) -> bool:
    return _loaded(place) is not None


def was_imported_here(module: ModuleType) -> bool:
    """Whether `load_module` imported it, before the user's own code could."""
    return module.__name__ in _IMPORTED_HERE


def follow_import(place: str) -> None:
    """Changes to the folder that importing `place` changed to, if it did."""
    if (folder := _MOVED_TO.get(str(_file_of(place) or place))) is not None:
        os.chdir(folder)


def being_loaded() -> str | None:
    """The user's module that this thread is in the middle of importing, if any."""
    return getattr(_loading, "place", None)


def anchored(reference: str) -> str:
    """`reference` with its file's path made absolute, so that it works from any folder."""
    place, _, name = reference.rpartition(":")
    file = _file_of(place)
    return reference if file is None else f"{file}:{name}"


def search_in(folder: str | Path) -> None:
    """Looks for the user's modules here too. It comes last, so that it hides no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def check_arguments(factory: Callable[..., Any], keywords: Iterable[str], setting: str) -> None:
    """Refuses a keyword that `factory` does not take, naming the nearest that it does."""
    parameters = parameters_of(factory)
    if not parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return
    for key in set(keywords) - parameters.keys():
        raise InputError(
            f"{setting}.{key}: {getattr(factory, '__name__', factory)} takes no such argument."
            f"{suggestion(key.lower(), parameters)}"
        )


def parameters_of(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            # By default annotations are evaluated, even names imported for type checkers only.
            return inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
        return inspect.signature(factory).parameters
    except (TypeError, ValueError):
        return {}


def blame(error: BaseException) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        library = "-packages" in frame.filename or frame.filename.startswith(("<", sys.base_prefix))
        if not (library or Path(frame.filename).is_relative_to(_OUR_FOLDER)):
            return f"{describe(error)} (in {frame.name}, {frame.filename}:{frame.lineno})"
    return describe(error)


def trace(error: BaseException) -> str:
    """The traceback without replayflow's frames, as a new paragraph. Empty if none is left."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not (Path(frame.filename).is_relative_to(_OUR_FOLDER) or "importlib" in frame.filename)
    ]
    return "\n\n" + "".join(report.format()).rstrip() if report.stack else ""


def _file_of(place: str) -> Path | None:
    return Path(place).expanduser().resolve() if place.endswith(".py") else None


def _loaded(place: str) -> ModuleType | None:
    if (file := _file_of(place)) is None:
        return sys.modules.get(place)
    for name in (file_modules.module_name(file), file.stem, "__main__"):
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded is not None and Path(loaded).resolve() == file:
            return sys.modules[name]
    return None
