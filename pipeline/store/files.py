"""Checks where a user's output file is to go, and writes it whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from replayflow.pipeline.errors import InputError


def check_output(path: Path, *suffixes: str) -> None:
    """Refuses a folder, or a name without one of `suffixes`, before any work is spent on it."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: expected a file name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder; expected a file name.")


def check_unused(path: Path) -> None:
    """Refuses to overwrite recorded data, which may be the only copy."""
    if path.exists():
        raise InputError(
            f"{path} exists already. Choose another name, or replace it with --force "
            "(force=True in Python)."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields the path of a draft, which replaces `path` in one step unless an error is raised."""
    draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
