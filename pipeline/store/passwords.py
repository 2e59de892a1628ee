"""Keeps passwords, tokens and keys out of everything that is shown or shared.

A secret is recognized in three ways: by its name, such as `api_key`; by its form, such as a URL's
password or a JSON web token; or by being the value of a secret setting that this process has seen.
"""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

URL_VARIABLE = "REPLAYFLOW_REDIS_URL"
STARS = "***"

# Each pattern matches one form of secret, and has the secret itself in a group of that name.
_FORMS = tuple(
    re.compile(pattern)
    for pattern in (
        # Text that is just a URL has no words around it, so there a password may hold spaces too.
        r"\A(?:--redis=)?[\w+.:-]+://[^:/]*:(?P<secret>.*)@",
        # A password goes up to the last @, since people leave an @ or a / in one unescaped. The
        # rest of the word is consumed even where no @ follows, so that no text is searched twice.
        r"://[^\s:/]*:(?:(?P<secret>\S*)@)?\S*",
        r"(?i)\b(?:rediss?|https?|wss?|nats)://(?P<secret>[^\s:/@?]+)@",
        r"(?<![^\s'\"=])[\w.-]+:(?P<secret>[^\s@/:]+)@(?:tcp\(|[\w.-]+(?::\d|/))",
        r"(?i)\bbearer (?P<secret>(?=[a-z]*[^a-z\s])[\w.~+/=-]{8,})",
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<secret>.+?)(?=-----END|\Z)",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]+)",
        r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?:AKIA|ASIA)[A-Z0-9]{16}"
        r"|(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{16,}"
        r"|(?:hf|pnu|pnb|npm)_[A-Za-z0-9]{20,})",
    )
)
# This matches a name before its value, as in a query, a connection string, a repr, JSON, a header
# or a command line.
_NAME = re.compile(
    r"(?<![\w.-])(?:(?P<flag>--[\w-]+) +(?!-)|(?P<header>[\w.-]+): +"
    r"|(?P<name>[\w.-]+)(?:=(?!=)|['\"]: *| = (?=['\"])))"
)
_VALUE = re.compile(
    r"b?'(?P<single>[^'\n]*)|\"(?P<double>[^\"\n]*)|\{(?P<braced>[^}\n]*)"
    r"|[\[(](?P<listed>[^\])\n]*)"
    r"|(?:(?:Bearer|Basic|Token) )?(?P<bare>[^\s&;'\"]{0,4096}[^\s&;'\",)}\]])"
)
_HEADER = re.compile(r"(?i)authorization|cookie|x-[\w-]+|api-key")
_NUMBER = re.compile(r"-?\d+(\.\d+)?|True|False|None|true|false|null")
_SHORTEST_KNOWN = 6
"""The shortest secret that is starred out wherever it occurs. A shorter one would spoil innocent
text."""

_known: frozenset[str] = frozenset()


def remember_secrets(settings: Any) -> None:
    """Makes `redact` star out the secret values of `settings` from now on, in any text.

    A simulator's error or output may quote such a value with nothing around it that marks it.
    """
    global _known
    found: list[str] = []
    _redacted(settings, "", False, found)
    spellings = {
        spelling
        for secret in found
        for spelling in (*secret.splitlines(), unquote(secret), repr(secret)[1:-1])
    }
    _known |= {one for one in spellings if len(one) >= _SHORTEST_KNOWN and STARS not in one}


def redact(text: str) -> str:
    """`text` with every secret in it starred out."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, STARS)
    return redact_forms(text)


def redact_forms(text: str) -> str:
    """`text` with those secrets starred out that the text itself marks, by a name or a form.

    Unlike `redact`, it uses nothing that was remembered, so every process gets the same result.
    """
    return _redacted_text(text, [])


def redact_within(tree: Any) -> Any:
    """A copy of nested dictionaries and lists, with their secret values starred out."""
    return _redacted(tree, "", False, [])


def hide_from_process_list() -> None:
    """Starts this command again with the password of `--redis URL` moved to its environment.

    Every user of a machine can read a command line, but only its owner can read an environment.
    """
    words, url = list(sys.orig_argv), None
    for index, word in enumerate(words):
        if word.startswith("--redis=") or words[index - 1] == "--redis":
            url, words[index] = word.removeprefix("--redis="), redact_forms(word)
    if url is not None and url != redact_forms(url):
        os.execve(sys.executable, words, {**os.environ, URL_VARIABLE: url})


def _redacted(tree: Any, name: str, is_secret: bool, found: list[str]) -> Any:
    """A copy of `tree`, the value of `name`, with its secrets starred out and added to `found`.

    With `is_secret`, an outer name has already marked all that is in `tree` as secret.
    """
    *sections, last = name.split(".")
    is_secret |= marks_secret(last, tree) or any(marks_secret(one, {}) for one in sections)
    if isinstance(tree, dict):
        # {"name": "API_KEY", "value": ...} is how containers list their variables.
        names = {"value": tree["name"]} if "name" in tree else {}
        return {
            key: _redacted(value, str(names.get(key, key)), is_secret, found)
            for key, value in tree.items()
        }
    if isinstance(tree, list | tuple):
        return [
            _redacted(value, label, is_secret, found)
            for label, value in zip(_labels(tree, is_nested=not name), tree, strict=False)
        ]
    if is_secret and marks_secret("secret", tree):
        _redacted_text(str(tree), found)  # Of "Bearer abc", a simulator may quote only "abc".
        found.append(str(tree))
        return STARS
    return _redacted_text(tree, found) if isinstance(tree, str) else tree


def _labels(values: list[Any] | tuple[Any, ...], is_nested: bool) -> list[str]:
    """The name of each value of a list: the flag before it, the first of its pair, or ""."""
    is_pair = is_nested and len(values) == 2
    return [""] + [
        before if isinstance(before, str) and (is_pair or re.fullmatch(r"--[\w-]+", before)) else ""
        for before in values
    ]


def _redacted_text(text: str, found: list[str]) -> str:
    for form in _FORMS:
        spans = [one.span("secret") for one in form.finditer(text) if one["secret"] is not None]
        text = _starred(text, spans, found)
    return _starred(text, list(_named_secrets(text)), found)


def _named_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each value in `text` whose name marks it as a secret."""
    position = 0
    while named := _NAME.search(text, position):
        position, name = named.end(), named[str(named.lastgroup)]
        if not may_mark_secret(name):
            continue
        if not (value := _VALUE.match(text, position)) or not (kind := value.lastgroup):
            continue
        # In prose, as in "invalid token: expected a number", no value follows the colon.
        is_prose = named["header"] and not _HEADER.fullmatch(named["header"])
        if is_prose and kind == "bare" and value[kind].isalpha():
            continue
        read = _read(value[kind]) if kind == "bare" else value[kind]
        if marks_secret(name, read):
            yield value.span(kind)
            position = value.end()


def _read(word: str) -> object:
    """A stand-in for a bare word that has the word's type, for `marks_secret` to judge.

    A whole number gives 0. A fraction, a truth value or a null gives None, since it is no secret.
    """
    if not _NUMBER.fullmatch(word):
        return word
    return 0 if word.isdigit() else None


def _starred(text: str, spans: list[tuple[int, int]], found: list[str]) -> str:
    """`text` with stars in place of each span. What stood there is added to `found`."""
    found += (text[start:stop] for start, stop in spans)
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return STARS.join(text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))


_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[^A-Za-z0-9]+")
_KINDS_OF_KEY = (
    "api|access|secret|private|licen[cs]e|auth|signing|encryption|account|subscription|client|app"
    "|master|ssh|session|service|shared|consumer|admin"
)
_MARK = re.compile(
    r"(?:pass_?(?:word|wd|phrase|code)s?|secrets?|token|credentials?|authori[sz]ation"
    rf"|(?:{_KINDS_OF_KEY})_?(?:keys?|tokens)"
    r"|(?<![a-z])(?:pwd|pw|creds|o?auth|bearer|jwt|cookies?|sig|signature|webhook(?:_url)?)"
    r"|(?<![a-z])(?:^|db_|user_|smtp_|redis_|admin_)pass)(?![a-z])"
)
# These names are of something about a secret, such as its file, or of a token of a vocabulary.
_INNOCENT = re.compile(
    r"_(?:len|length|size|dim|count|limit|budget|file|path|dir|name|type|kind|mode|method|env|var"
    r"|ids|index|timeout|endpoint|(?<!webhook_)ur[il])$"
    r"|(?:^|_)(?:pad|eos|bos|unk|sep|cls|mask|start|end|stop|per|max|min|num|n)_token(?:_id)?$"
)
_RANDOM_TEXT = re.compile(r"(?=\D*\d)[A-Za-z0-9+/=-]{20,}")


def marks_secret(name: str, value: object) -> bool:
    """Whether `name` marks `value` as a secret.

    `api_key` and `dbPassword` do, while `max_tokens`, `token_file` and `aux_keys` do not. A plain
    `key` does only if its value looks random.
    """
    if isinstance(value, bool | float | None) or (isinstance(value, str) and not value):
        return False
    if not may_mark_secret(name):
        return False
    words = _words(name)
    if isinstance(value, int):  # `password=1234` is one, and `secret_doors=3` is not.
        return any(mark.end() == len(words) for mark in _MARK.finditer(words))
    is_random = isinstance(value, str) and _RANDOM_TEXT.fullmatch(value)
    return bool(_MARK.search(words) or is_random)


def may_mark_secret(name: str) -> bool:
    """Whether there is any value that `name` marks as a secret."""
    words = _words(name)
    return bool(_MARK.search(words) or words.endswith("key")) and not _INNOCENT.search(words)


def _words(name: str) -> str:
    """`name` in snake case, so that `dbPassword` and `DB-PASSWORD` both give `db_password`."""
    return "_".join(filter(None, _WORD_BREAK.split(name))).lower()
