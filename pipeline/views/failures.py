"""Finds, in the text of a run's error, what a reader wants first: the exception and its place."""

import re
from typing import NamedTuple, Self

from replayflow.pipeline.usercode.loading import is_users_file
from replayflow.pipeline.views.text import harmless

# A frame is as `traceback` prints it, with its line of source, or as `faulthandler` does.
_FRAME = re.compile(r'^  File "(.+)", line (\d+),? in (.+)(?:\n    (.+))?', re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):\n"
_MOST_LINES = 12


class Failure(NamedTuple):
    """An error as it is shown. None of its texts holds a secret."""

    cause: str
    """The exception with all of its message, or else the error's own opening lines."""
    place: str | None
    """The innermost frame in the user's code, with its line of source."""
    text: str

    @classmethod
    def of(cls, error: str) -> Self:
        text = harmless(error).strip()
        _, has_traceback, last = text.rpartition(_TRACEBACK)
        frames = [found for found in _FRAME.finditer(last) if is_users_file(found[1])]
        if has_traceback:
            cause = re.sub(r"\A(?: .*\n)*", "", last)
        else:
            cause, frames = _FRAME.split(text)[0], frames[::-1]  # Here the innermost is first.
        place = None
        if frames:
            file, number, function, source = frames[-1].groups()
            place = f"{file}, line {number}, in {function}" + (f": {source}" if source else "")
        return cls("\n".join(cause.strip().split("\n")[:_MOST_LINES]), place, text)

    @property
    def headline(self) -> str:
        """The first line of the cause, for a table."""
        return self.cause.partition("\n")[0][:200]
