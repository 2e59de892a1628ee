"""Finds and opens a Minari dataset. Minari is an extra, so it is imported only here, on use."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from replayflow.pipeline.errors import InputError, describe
from replayflow.pipeline.spaces.spaces import Spaces

PREFIX = "minari:"
_METADATA = "metadata.json"


def is_minari(source: str | Path) -> bool:
    """Whether a source of data is a Minari dataset's id or folder, and not an `.npz` file."""
    return str(source).startswith(PREFIX) or Path(source).is_dir()


def anchored_source(source: str) -> str:
    """`source` in a form that means the same from any folder."""
    return source if source.startswith(PREFIX) else str(Path(source).expanduser().resolve())


def load_minari(module: str = "minari") -> Any:
    """Imports one of Minari's modules, or says which extra to install."""
    try:
        importlib.import_module("minari.dataset._storages").get_minari_storage("hdf5")
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Minari datasets need the minari extra: pip install 'minari[hdf5]' pillow ({error})"
        ) from None


def folder_of(source: str | Path) -> Path:
    """The dataset's own folder, whether it exists or not."""
    if not str(source).startswith(PREFIX):
        return Path(source)
    dataset_id = str(source).removeprefix(PREFIX)
    if not is_dataset_id(dataset_id):
        raise InputError(f"{source}: a Minari id is NAME-v0, or NAMESPACE/NAME-v0.")
    with reading(source):
        return Path(load_minari("minari.storage").get_dataset_path(dataset_id))


def is_dataset_id(text: str) -> bool:
    """Whether `text` is a Minari id with its version."""
    match = load_minari("minari.dataset.minari_dataset").DATASET_ID_RE.fullmatch(text)
    return bool(match and match["version"])


def holds_dataset(folder: Path) -> bool:
    """Whether `folder` is a dataset's own.

    It reads the metadata, since any project may have a file `data/metadata.json`.
    """
    try:
        metadata = json.loads((folder / "data" / _METADATA).read_bytes())
        return {"total_episodes", "total_steps"} <= set(metadata)
    except (OSError, ValueError, TypeError):
        return False


def refuse_sets(spaces: Spaces) -> None:
    """Refuses an observation with a set, for which Minari has no space."""
    if spaces.sets:
        name = spaces.sets[0].name
        raise InputError(f"A Minari dataset cannot hold the set {name}. Use an .npz file.")


def open_dataset(source: str) -> Any:
    """Opens `source` as a `minari.MinariDataset`. Nothing is downloaded."""
    folder = folder_of(source)
    data = folder if (folder / _METADATA).is_file() else folder / "data"
    if not (data / _METADATA).is_file():
        raise InputError(
            f"There is no dataset at {folder}. `minari list local` shows those on this machine, "
            f"and `minari download {source.removeprefix(PREFIX)}` fetches a published one."
            if source.startswith(PREFIX)
            else f"{folder} is a folder, but no Minari dataset: it has no data/{_METADATA}."
        )
    with reading(source):
        return load_minari().MinariDataset(data)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turns any error inside it into an `InputError` about `what`.

    Minari and the libraries of its formats raise errors of every kind for a damaged file.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {what}: {describe(error)}") from error
