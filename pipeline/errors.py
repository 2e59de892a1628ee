"""The errors that reach users, and helpers that word their messages."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class InputError(ValueError):
    """Something that the user gave is wrong, so trying again cannot help."""


class NoRoomError(InputError):
    """What was asked for would fit into Redis, but other data takes up too much of it now."""


class SimulatorError(RuntimeError):
    """A simulator in a process of its own has raised, or that process has ended or hangs."""


class StoreError(RuntimeError):
    """Redis cannot serve the run. The message gives the remedy."""


class DiskFullError(StoreError):
    """Redis cannot write its files. It still answers reads, but cannot store this error."""


class SupersededError(RuntimeError):
    """The run was deleted or taken over, so this process may no longer write to it."""


class RunFailedError(RuntimeError):
    """Raised when a run has failed. The message holds the traceback of the process that failed.

    Its attribute `results` has the `Result` of each run that ended, whether it failed or not.
    """

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)
        """The result of each run that ended, including those that did not fail."""


def diverged(what: str) -> InputError:
    """The error to raise when `what`, a number in learning, is no longer finite."""
    return InputError(
        f"Learning diverged: {what} is not finite. The last checkpoint is untouched. "
        "Lower learn.lr, or scale the observations and rewards."
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the one of `known` nearest to `name`, or "" if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def describe(error: BaseException) -> str:
    """The type and the message of an exception that came out of someone else's code."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
