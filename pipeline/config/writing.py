"""Writes settings as a file that `--config` reads."""

from pathlib import Path

from ruamel.yaml import YAML

from pipeline.config.settings import Config
from pipeline.errors import InputError


def write_file(path: Path, config: Config, without: set[str]) -> None:
    """Those that were given, as YAML, since TOML has no null."""
    try:
        YAML().dump(config.model_dump(mode="json", exclude_unset=True, exclude=without), path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
