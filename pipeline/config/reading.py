"""Turns settings files and `--set` words into nested dictionaries."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from replayflow.pipeline.config import limits
from replayflow.pipeline.config.moves import with_paths_moved
from replayflow.pipeline.config.values import NULL, Grouped, is_grouped, read_float, with_nulls
from replayflow.pipeline.errors import InputError

_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1252")

# These patterns find the words to rewrite before a standard parser runs, and skip strings and
# comments. No alternative can fail once it has begun, so a scan takes linear time whatever is left
# unclosed.
_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.?)*+"?)|(?i:true|false)\b|(?<=\d)_(?=\d)')
_TOML_TOKEN = re.compile(
    r"""
    "{3} (?:[^\\]|\\.?)*? (?:"{3,5}|\Z) | '{3} .*? (?:'{3,5}|\Z)
    | " (?:[^"\\\n]|\\.?)*+ "? | ' [^'\n]*+ '? | \# [^\n]*+
    | (?P<word> (?i:true|false|null|none) (?! [\w-] | [ \t]*+[=.] ) ) | [\w-]++
    | [][{}=\n]
    """,
    re.VERBOSE | re.DOTALL,
)


def read_file(path: Path) -> dict[str, Any]:
    """Reads the settings in a TOML, YAML or JSON file, without checking their keys or values."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path}: a settings file ends in .toml, .yaml, .yml or .json.")
    text = _read_text(path)
    try:
        tree = parse(text) if text.strip() else None
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        hint = " The file has no-break spaces: use plain ones." if "\xa0" in text else ""
        raise InputError(f"{path}: {error}{hint}") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: expected keys with values, got a {type(tree).__name__}.")
    _check_size(tree, path)
    return with_paths_moved(tree or {}, text, path)


def read_assignment(word: str) -> dict[str, Any]:
    """Reads one `KEY=VALUE` word. The value is read as TOML, else as YAML, else as plain text."""
    key, equals, text = (part.strip() for part in word.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, as in learn.lr=3e-4; got {word!r}.")
    value: Any = text
    try:
        value = _toml(f"value = {text}")["value"]
    except RecursionError:
        raise _too_deep(key) from None
    except ValueError:
        if text.startswith(("[", "{")):
            try:
                value = _yaml(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"--set {key}: {error}") from None
            _check_size(value, key)
            if _has_assignment_as_key(value):
                raise InputError(
                    f'--set {key}: put text in quotes, as in {{mode = "fast"}}, or write '
                    f"{{mode: fast}}; got {text!r}."
                ) from None
    _check_size(value, key)
    # TOML reads 2026-01-01 as a date, which no setting is.
    return {key: value if isinstance(value, int | float | str | list | dict | None) else text}


def _has_assignment_as_key(value: Any) -> bool:
    """Whether YAML has read a faulty TOML table, such as `{a=b}`, as the key `a=b` alone."""
    if isinstance(value, dict):
        pairs = value.items()
        return any(("=" in str(k) and v is None) or _has_assignment_as_key(v) for k, v in pairs)
    return isinstance(value, list) and any(map(_has_assignment_as_key, value))


def _read_text(path: Path) -> str:
    """Reads a settings file in any encoding that the docs allow, with Unix line ends."""
    from bs4.dammit import UnicodeDammit

    try:
        with path.open("rb") as file:
            data = file.read(limits.SETTINGS_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if len(data) > limits.SETTINGS_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.SETTINGS_FILE_BYTES:,} bytes.")
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # The library takes an empty text for a failure.
    read = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, guessed = read.unicode_markup, read.original_encoding not in _ENCODINGS
    if text is None or guessed or read.contains_replacement_characters or "\0" in text:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _toml(text: str) -> Any:
    """Reads TOML in which a value may also be `True` or `null`. Keys are left as they are."""
    in_value, depth = False, 0

    def standard(token: re.Match[str]) -> str:
        nonlocal in_value, depth
        word = token[0]
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        if word in ("=", "\n") and depth == 0:
            in_value = word == "="
        if not (in_value and token["word"]):
            return word
        return word.lower() if word.lower() in ("true", "false") else f'"{NULL}"'

    try:
        return with_nulls(tomllib.loads(_TOML_TOKEN.sub(standard, text), parse_float=read_float))
    except tomllib.TOMLDecodeError as error:
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            raise ValueError(f"{error}: {line.strip()[:80]}") from None
        raise


def _json(text: str) -> Any:
    """Reads JSON in which `True` may stand for `true`, and `100_000` for `100000`."""
    standard = _JSON_TOKEN.sub(lambda token: token["string"] or token[0].lower().strip("_"), text)
    return json.loads(standard, object_pairs_hook=_without_repeats, parse_float=read_float)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice.")
        table[key] = value
    return table


def _yaml(text: str) -> Any:
    """Reads YAML 1.2, and marks a float that is written like 100.000 as `Grouped`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class Constructor(SafeConstructor):
        def construct_float(self, node: Any) -> float:
            value: float = self.construct_yaml_float(node)
            return Grouped(value) if is_grouped(node.value) else value

    Constructor.add_constructor("tag:yaml.org,2002:float", Constructor.construct_float)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor

    # YAML 1.2, unlike 1.1, reads 1e-3 as a number, 010 as ten and 1:30 as text.
    try:
        return yaml.load(text)
    except (YAMLError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        raise ValueError(f"{problem} (at line {mark.line + 1})" if mark else problem) from None


def _check_size(tree: Any, source: object) -> None:
    """Refuses settings that are nested too deeply or hold too many values.

    Values are counted as if YAML's aliases were written out, since those can multiply without end.
    """
    pending, count = [(tree, 0)], 0
    while pending:
        node, depth = pending.pop()
        if depth > limits.SETTINGS_NESTING:
            raise _too_deep(source)
        if isinstance(node, dict | list):
            count += len(node)
            if count > limits.SETTINGS_VALUES:
                raise InputError(
                    f"{source} is over the limit of {limits.SETTINGS_VALUES:,} values."
                )
            children = node.values() if isinstance(node, dict) else node
            pending += [(child, depth + 1) for child in children]


def _too_deep(source: object) -> InputError:
    return InputError(f"{source} is nested past the limit of {limits.SETTINGS_NESTING} levels.")


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": _toml,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
}
