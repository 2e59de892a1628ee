"""Turns settings files and `--set` words into nested dictionaries."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.config import limits
from pipeline.config.values import Grouped, is_grouped, read_float
from pipeline.errors import InputError

_BOOLEAN = re.compile(r"(?i:true|false)\b")


def read_file(path: Path) -> dict[str, Any]:
    """The settings in a TOML, YAML or JSON file."""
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
    return tree or {}


def read_assignment(word: str) -> dict[str, Any]:
    """The setting in one `KEY=VALUE`. The value is TOML, else YAML, else plain text."""
    key, equals, text = (part.strip() for part in word.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, as in learn.lr=3e-4; got {word!r}.")
    value: Any = text
    try:
        value = _toml(f"value = {text}")["value"]
    except RecursionError:
        raise _too_deep(key) from None
    except ValueError:
        if text.lower() in ("null", "none"):
            value = None
        elif text.startswith(("[", "{")):
            try:
                value = _yaml(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"--set {key}: {error}") from None
    _check_size(value, key)
    # TOML reads 2026-01-01 as a date, which no setting is.
    return {key: value if isinstance(value, int | float | str | list | dict | None) else text}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.SETTINGS_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if len(data) > limits.SETTINGS_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.SETTINGS_FILE_BYTES:,} bytes.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\r\n?", "\n", text)
    raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def _lower_boolean(text: str, position: int) -> str | None:
    """Mends a `True` or `FALSE` at the place where a parser stopped."""
    found = _BOOLEAN.match(text, position)
    if found is None or found[0].islower():
        return None
    return text[:position] + found[0].lower() + text[found.end() :]


def _toml(text: str) -> Any:
    while True:
        try:
            return tomllib.loads(text, parse_float=read_float)
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"at line (\d+), column (\d+)", str(error))
            if place is None:
                raise
            lines, row = text.split("\n"), int(place[1]) - 1
            mended = _lower_boolean(lines[row], int(place[2]) - 1)
            if mended is None:
                raise ValueError(f"{error}: {lines[row].strip()[:80]}") from None
            text = "\n".join([*lines[:row], mended, *lines[row + 1 :]])


def _json(text: str) -> Any:
    while True:
        try:
            return json.loads(text, object_pairs_hook=_without_repeats, parse_float=read_float)
        except json.JSONDecodeError as error:
            at = error.pos
            if re.fullmatch(r"\d_\d", text[max(at - 1, 0) : at + 2]):
                text = text[:at] + text[at + 1 :]
            elif (mended := _lower_boolean(text, at)) is not None:
                text = mended
            else:
                raise


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice.")
        table[key] = value
    return table


def _yaml(text: str) -> Any:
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
    """Counts values as if YAML aliases were written out, since they can multiply without end."""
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
