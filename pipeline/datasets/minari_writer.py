"""Writes played episodes as a Minari dataset."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from replayflow.pipeline.datasets.minari_env import spec_of
from replayflow.pipeline.datasets.minari_folder import (
    PREFIX,
    folder_of,
    holds_dataset,
    is_dataset_id,
    load_minari,
    refuse_sets,
)
from replayflow.pipeline.datasets.minari_secrets import STARRED, without_secrets
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.npz import check_npz_output
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.nesting import ARRAY_SPACES
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.files import check_unused


def names_a_dataset(out: Path) -> bool:
    """Whether `--out` names a Minari dataset, as `minari:ID` or a folder, and not a file."""
    return str(out).startswith(PREFIX) or not out.suffix


def check_destination(out: Path, force: bool) -> None:
    """Refuses a place that episodes cannot be written to. `force` allows one with recorded data."""
    if not names_a_dataset(out):
        check_npz_output(out, force)
        return
    _dataset_id(out)
    folder = folder_of(out)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not holds_dataset(folder):
        raise InputError(f"{folder} exists already, and is no Minari dataset. Choose another name.")
    if not force:
        check_unused(folder)


def write_minari(
    out: Path, record: Record, stepper: Stepper, rounds: Iterable[Rows], force: bool = False
) -> None:
    """Writes `rounds`, each the steps of whole episodes. The dataset appears whole or not at all.

    `force` replaces a dataset's `data` folder, and leaves the files beside that alone.
    """
    refuse_sets(record.spaces)
    minari, folder, dataset_id = load_minari(), folder_of(out), _dataset_id(out)
    spec, starred = without_secrets(spec_of(record.recipe))
    try:
        check_destination(out, force)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Minari passes over hidden folders when it lists datasets.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as drafts:
            (draft := Path(drafts).resolve() / "dataset").mkdir()
            storage = load_minari("minari.dataset.minari_storage").MinariStorage.new(
                draft / "data",
                _arrays_of(stepper.env.single_observation_space),
                stepper.env.single_action_space,
                spec,
                jpeg_encoding=False,
            )
            storage.update_metadata(
                {
                    "dataset_id": dataset_id,
                    "minari_version": minari.__version__,
                    "algorithm_name": f"replayflow {record.config.agent.kind}".split("/")[0],
                    "description": f"Greedy episodes of the run {record.name}.",
                    **({STARRED: starred} if starred else {}),
                }
            )
            for steps in rounds:
                storage.update_episodes(_episodes(steps, stepper.spaces))
            check_destination(out, force)  # Another command may have written it meanwhile.
            if holds_dataset(folder):
                (folder / "data").replace(draft / "replaced")
                (draft / "data").replace(folder / "data")
            else:
                draft.replace(folder)
        namespaces, namespace = load_minari("minari.namespace"), dataset_id.rpartition("/")[0]
        if namespace and namespace not in namespaces.list_local_namespaces():
            namespaces.create_namespace(namespace)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from None


def _dataset_id(out: Path) -> str:
    """The id for a dataset at `out`. A name without a version gets `-v0`."""
    name = str(out).removeprefix(PREFIX) if str(out).startswith(PREFIX) else out.name
    if not (is_dataset_id(name) or is_dataset_id(name := f"{name}-v0")):
        raise InputError(f"{out}: a Minari dataset's name has only letters, digits, '_' and '-'.")
    return name


def _episodes(steps: Rows, spaces: Spaces) -> Iterator[Any]:
    """Splits the steps of whole episodes into Minari's buffers."""
    buffer = load_minari("minari.data_collector").EpisodeBuffer
    stops = np.flatnonzero(steps["terminated"] | steps["truncated"]) + 1
    for start, stop in zip([0, *stops], stops, strict=False):
        own = {name: values[start:stop] for name, values in steps.items()}
        seen = {
            p.name: np.concatenate([own[p.name], own[f"next_{p.name}"][-1:]]) for p in spaces.parts
        }
        yield buffer(
            observations=spaces.nest(seen),
            actions=spaces.actions.nest(own),
            rewards=own["reward"],
            terminations=own["terminated"],
            truncations=own["truncated"],
            infos={INFO_MASK: seen[INFO_MASK].astype(np.int8)} if INFO_MASK in seen else {},
        )


def _arrays_of(space: Any) -> Any:
    """`space` without the text under `env.aux_keys`, which no step keeps."""
    if isinstance(space, gymnasium.spaces.Dict):
        inner = [(key, _arrays_of(member)) for key, member in space.spaces.items()]
        kept = [(key, member) for key, member in inner if member is not None]
        return gymnasium.spaces.Dict(kept) if kept else None
    if isinstance(space, gymnasium.spaces.Tuple):
        members = list(map(_arrays_of, space.spaces))
        if any(member is None for member in members):
            raise InputError(
                "A Minari dataset cannot leave out a Tuple's text. Write an .npz file."
            )
        return gymnasium.spaces.Tuple(members)
    return space if isinstance(space, ARRAY_SPACES) else None
