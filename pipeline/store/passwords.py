"""Keeps the passwords in URLs out of everything that is shown or stored."""

import os
import re
import sys
from typing import Any

URL_VARIABLE = "REPLAYFLOW_REDIS_URL"

# It takes the rest of the word even where no @ follows, so that no text is searched twice.
_USERINFO = re.compile(r"(://[^\s:/]*:)(\S*@)?(\S*)")
# Text that is just a URL has no words around it, so there a password may hold spaces too.
_ALONE = re.compile(r"\A((?:--redis=)?[\w+.:-]+://[^:/]*:).*@")
_BARE = re.compile(r"(?i)\b(rediss?://)[^\s:/@]+@")
_QUERY = re.compile(r"(?i)([?&]\w*password=)[^\s&]*")


def redact(text: str) -> str:
    """`text` with the password of every URL in it starred out."""
    text = _USERINFO.sub(_starred, _ALONE.sub(r"\1***@", text))
    return _QUERY.sub(r"\1***", _BARE.sub(r"\1***@", text))


def _starred(url: re.Match[str]) -> str:
    """Up to the last @, since people leave an @ or a / in a password unescaped."""
    return f"{url[1]}***@{url[3]}" if url[2] else url[0]


def hide_from_process_list() -> None:
    """Starts this command again with the password of `--redis URL` moved to its environment.

    Every user of a machine can read a command line, but only its owner can read an environment.
    """
    words, url = list(sys.orig_argv), None
    for index, word in enumerate(words):
        if word.startswith("--redis=") or words[index - 1] == "--redis":
            url, words[index] = word.removeprefix("--redis="), redact(word)
    if url is not None and url != redact(url):
        os.execve(sys.executable, words, {**os.environ, URL_VARIABLE: url})


def redact_within(tree: Any) -> Any:
    """`redact` for every string in nested dictionaries and lists."""
    if isinstance(tree, dict):
        return {key: redact_within(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [redact_within(value) for value in tree]
    return redact(tree) if isinstance(tree, str) else tree
