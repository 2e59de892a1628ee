"""Where the compiled kernels are kept. Asking whether they are needs neither numba nor torch."""

import fcntl
import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.services.redis_binary import cache_folder

_COMPLETE = "complete"


def announce_compilation() -> None:
    """For the command that starts a run, whose roles compile where the user cannot see them."""
    if not (_folder() / _COMPLETE).exists():
        print("Compiling the fused learner. This takes some seconds, once.", file=sys.stderr)


@contextmanager
def locked_cache() -> Iterator[Path]:
    """The folder, to one process at a time, so that runs which start together compile once."""
    with ExitStack() as stack:
        try:
            (folder := _folder()).mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX)
        except OSError:  # A container may have no home to write to.
            folder = Path(stack.enter_context(TemporaryDirectory()))
        yield folder


def note_compiled() -> None:
    with suppress(OSError):
        (_folder() / _COMPLETE).touch()


def _folder() -> Path:
    """Its name changes with whatever makes numba compile again."""
    source = Path(__file__).with_name("kernels.py")
    identity = (source, source.stat().st_mtime, version("numba"), sys.version)
    return cache_folder() / "kernels" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
