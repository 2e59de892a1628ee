"""Writes settings as files that `--config` reads back to the same values."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from replayflow.pipeline.config.moves import header
from replayflow.pipeline.config.settings import Config
from replayflow.pipeline.config.values import without_nulls
from replayflow.pipeline.errors import InputError

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def write_file(path: Path, config: Config, without: set[str]) -> None:
    """Writes the given settings to a YAML file, except for the top-level keys in `without`."""
    yaml = YAML()
    # Unescaped, U+0085 would be read back as a line break.
    yaml.allow_unicode = False
    try:
        with path.open("w", encoding="utf-8") as file:
            file.write(header(path))
            yaml.dump(config.model_dump(mode="json", exclude_unset=True, exclude=without), file)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def as_toml(
    config: Config, ascii_only: bool = False, origins: Mapping[str, str] | None = None
) -> str:
    """Every setting as TOML text. One that is None is left out, unless it was given as null.

    With `origins`, a comment after each value says where it came from. With `ascii_only`, every
    other character is escaped.
    """

    def comment(key: str) -> str:
        if origins is None:
            return ""
        inner = {
            k.removeprefix(f"{key}."): why for k, why in origins.items() if k.startswith(f"{key}.")
        }
        listed = "; ".join(f"{_inline(name)}: {why}" for name, why in inner.items())
        return f"  # {listed or origins.get(key, 'the default')}"

    def lines(settings: dict[str, Any], prefix: str) -> list[str]:
        return [
            f"{key} = {_inline(without_nulls(value))}{comment(prefix + key)}"
            for key, value in settings.items()
            if value is not None or config.gives(prefix + key)
        ]

    def escaped(match: re.Match[str]) -> str:
        return match[0] if match[0].isprintable() and not ascii_only else f"\\U{ord(match[0]):08x}"

    tree = config.model_dump()
    sections = {key: tree.pop(key) for key in list(tree) if isinstance(tree[key], dict)}
    text = lines(tree, "")
    for name, section in sections.items():
        text += ["", f"[{name}]", *lines(section, f"{name}.")]
    # Such characters stand only between quotes, where TOML takes an escape.
    return re.sub(r"[^\0-~]", escaped, "\n".join(text))


def _inline(value: Any) -> str:
    """Formats a TOML value on one line.

    TOML libraries write a nested table as a section, after its parent's other keys. That would
    change the order of a dictionary's keys, which a simulator may depend on.
    """
    if isinstance(value, dict):
        pairs = [
            f"{key if _BARE_KEY.fullmatch(key) else _inline(key)} = {_inline(inner)}"
            for key, inner in value.items()
        ]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
