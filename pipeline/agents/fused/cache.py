"""The folder in which the compiled kernels are kept. This module loads neither numba nor torch."""

import fcntl
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import IO

from replayflow.pipeline.services.redis_binary import cache_folder

_COMPLETE = ".complete"


def compiled_kinds() -> list[str]:
    """The built-in agents whose kernels the cache has."""
    return [mark.stem for mark in _folder().glob(f"*{_COMPLETE}")]


def note_compiled(kind: str) -> None:
    """Marks the kernels of this agent as complete, if the cache can be written."""
    with suppress(OSError):
        (_folder() / f"{kind}{_COMPLETE}").touch()


def announce_compilation(kind: str) -> None:
    """Tells the user if this agent's kernels have yet to be compiled.

    The command that starts a run calls it, since the roles compile where the user cannot see them.
    """
    if (lock := _open_lock()) is None:
        how_often = f"in every run, since {cache_folder()} cannot be written. Set XDG_CACHE_HOME"
    else:
        lock.close()
        how_often = "" if kind in compiled_kinds() else "once for each kind of agent"
    if how_often:
        notice = f"Compiling the fused learner. This takes up to half a minute, {how_often}."
        print(notice, file=sys.stderr)


@contextmanager
def locked_cache() -> Iterator[Path | None]:
    """Gives the folder to one process at a time, so that runs which start together compile once.

    It gives None if the folder cannot be written.
    """
    if (lock := _open_lock()) is None:
        yield None
        return
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield _folder()


def _open_lock() -> IO[str] | None:
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        return (_folder() / "lock").open("a")
    return None


@cache
def _folder() -> Path:
    """The cache's folder, whose name is a hash of all that the compiled code depends on."""
    agents = Path(__file__).parents[1]
    # numba itself notices a change only in the file of the function that it is asked for.
    changed = [source.stat().st_mtime for source in sorted(agents.rglob("*.py"))]
    identity = (agents, changed, version("numba"), sys.version)
    return cache_folder() / "kernels" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
