"""Loads the user's own code from a reference: `package.module:name` or `path/file.py:name`.

The part of a reference before the colon is its *place*.
"""

import importlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from replayflow.pipeline.config.objects import IN_MEMORY, MEMORY_PREFIX
from replayflow.pipeline.config.references import is_program, split_file
from replayflow.pipeline.errors import InputError, describe, suggestion
from replayflow.pipeline.usercode import file_modules
from replayflow.pipeline.usercode.folder import WorkingFolder, current_folder

_OUR_FOLDER = Path(__file__).parents[2]
_IF_MOVED = (
    "If this is a stored run whose project has moved, run the command in the project's new folder, "
    "or set REPLAYFLOW_FOLDER to that. Or name the code anew, as in --set env.id=path/file.py:name."
)
_loading = threading.local()
_IMPORTED_AS_BY_A_ROLE: set[str] = set()
"""The modules that `load_module` was the first to import, and that read no command line."""
_OUR_IMPORTS = ("replayflow.pipeline.envs.", "gymnasium.wrappers")
"""Modules that a reference may name, and that replayflow itself always imports."""
_MOVED_TO: dict[str, str] = {}
"""The folder that a module changed to while it was imported, by its place."""


def load_object(reference: str) -> Any:
    """The object that `reference` names. Its module is imported if need be."""
    if reference.startswith(MEMORY_PREFIX):
        if reference not in IN_MEMORY:
            raise InputError(
                f"{reference} existed only in the process that started the run. "
                "Put it in a file, and name it as path/file.py:name."
            )
        return IN_MEMORY[reference]
    place, _, name = reference.rpartition(":")
    if is_program(reference) or not (place and name):
        raise InputError(f"Expected path/file.py:name or package.module:name; got {reference!r}.")
    module = load_module(place)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{place} has no {name!r}.{suggestion(name, vars(module))}") from None


def load_module(place: str) -> ModuleType:
    """Imports a module or a file, and turns any failure into an `InputError`."""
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
        with WorkingFolder() as folder, watching_command_line() as command_line:
            module = importlib.import_module(file_modules.module_name(file) if file else place)
        if not command_line.was_read:
            _IMPORTED_AS_BY_A_ROLE.update(sys.modules.keys() - before)
        if folder.path != current_folder():
            _MOVED_TO[str(file or place)] = folder.path
        return module
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            hint = f". {_IF_MOVED}"
        raise InputError(
            f"Cannot import {place}: {blame(error)}{hint}{users_traceback(error)}"
        ) from error
    finally:
        _loading.place = outer


def is_as_in_a_role(module: ModuleType) -> bool:
    """Whether `module` was imported as a role imports it: by replayflow, before the user's own
    code could change it, and without a look at the command line."""
    return module.__name__ in _IMPORTED_AS_BY_A_ROLE or module.__name__.startswith(_OUR_IMPORTS)


def loaded_modules(references: Iterable[str], files: Collection[str]) -> list[ModuleType]:
    """The modules of `references` and of `files` that this process has. It imports nothing."""
    modules = [_loaded(reference.rpartition(":")[0]) for reference in references]
    if files:
        paths = {Path(file).resolve() for file in files}
        modules += [module for module, file in _users_modules() if file.resolve() in paths]
    return [one for one in dict.fromkeys(modules) if one and getattr(one, "__file__", None)]


def may_be_changed(references: Iterable[str], files: Collection[str]) -> bool:
    """Whether this process has one of `loaded_modules` that a role may get otherwise."""
    return not all(map(is_as_in_a_role, loaded_modules(references, files)))


def forget_users_modules() -> None:
    """Makes the next import of each of the user's own modules run its file again."""
    for module, _ in _users_modules():
        sys.modules.pop(module.__name__, None)


def is_users_file(file: str) -> bool:
    """Whether `file` is the user's own, and not Python's, an installed package's or ours."""
    is_library = "-packages" in file or file.startswith(("<", sys.base_prefix))
    return not (is_library or Path(file).is_relative_to(_OUR_FOLDER))


class CommandLine(list[str]):
    """Stands in for `sys.argv`, and notes whether anything reads it."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read = True
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self.was_read = True
        return super().__contains__(word)

    def __len__(self) -> int:
        self.was_read = True
        return super().__len__()


@contextmanager
def watching_command_line() -> Iterator[CommandLine]:
    """Notes whether the block reads `sys.argv`, whose arguments no role will have."""
    original = sys.argv
    sys.argv = watched = CommandLine(original.copy())
    try:
        yield watched
    finally:
        if sys.argv is watched:  # The block may have changed the list, or put in another.
            original[:], sys.argv = watched.copy(), original


def follow_import(place: str) -> None:
    """Changes to the folder that importing `place` changed to, if it did."""
    if (folder := _MOVED_TO.get(str(_file_of(place) or place))) is not None:
        os.chdir(folder)


def being_loaded() -> str | None:
    """The user's module that this thread is in the middle of importing, if any."""
    return getattr(_loading, "place", None)


def anchored(reference: str) -> str:
    """`reference` with its file's path made absolute, so that it works from any folder."""
    file, rest = split_file(reference)
    return reference if file is None else f"{file.expanduser().resolve()}{rest}"


def search_in(folder: str | Path) -> None:
    """Adds `folder` to the import path. It comes last, so that it hides no library."""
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
    """The parameters of `factory` by name, or none if Python cannot tell them."""
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            # By default annotations are evaluated, even names imported for type checkers only.
            return inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
        return inspect.signature(factory).parameters
    except (TypeError, ValueError):
        return {}


def blame(error: BaseException) -> str:
    """Describes `error` in one line, with the last place in the user's code that it passed."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(frame.filename):
            return f"{describe(error)} (in {frame.name}, {frame.filename}:{frame.lineno})"
    return describe(error)


def users_traceback(error: BaseException) -> str:
    """The traceback without replayflow's frames, as a new paragraph. Empty if none is left."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not (Path(frame.filename).is_relative_to(_OUR_FOLDER) or "importlib" in frame.filename)
    ]
    return "\n\n" + "".join(report.format()).rstrip() if report.stack else ""


def _users_modules() -> Iterator[tuple[ModuleType, Path]]:
    """Each loaded module whose source is a file of the user's, with that file."""
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would load it.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and file.endswith(".py") and is_users_file(file):
            yield module, Path(file)


def _file_of(place: str) -> Path | None:
    return Path(place).expanduser().resolve() if place.endswith(".py") else None


def _loaded(place: str) -> ModuleType | None:
    """The module of `place` if this process has it, be it as the script or by the file's name."""
    if (file := _file_of(place)) is None:
        return sys.modules.get(place)
    for name in (file_modules.module_name(file), file.stem, "__main__"):
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded is not None and Path(loaded).resolve() == file:
            return sys.modules[name]
    return None
