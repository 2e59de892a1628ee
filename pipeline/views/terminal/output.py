"""Keeps a command's results on standard output, and everything else on standard error."""

import json
import os
import sys
from typing import IO, Any

from pydantic import BaseModel

from replayflow.pipeline.views.text import harmless


class Output:
    """The only writer of a command's standard output.

    From when it is made, whatever else prints there, such as a simulator, goes to standard error.
    """

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        sys.stdout.flush()
        self.stream: IO[str] = os.fdopen(os.dup(1), "w", 1, sys.stdout.encoding, "replace")
        os.dup2(2, 1)

    def result(self, data: BaseModel | dict[str, Any] | None, text: str | None) -> None:
        """Prints `data` as a line of JSON under `--json`, and else `text`, unless that is None."""
        if not self.as_json:
            if text is not None:
                print(text, file=self.stream)
        elif data is not None:
            tree = data.model_dump(mode="json") if isinstance(data, BaseModel) else data
            print(json.dumps(tree), file=self.stream)

    def say(self, text: str) -> None:
        """Prints words for people. Under `--json` they go to standard error."""
        print(harmless(text), file=sys.stderr if self.as_json else self.stream)
