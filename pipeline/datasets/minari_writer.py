"""Writes played episodes as a Minari dataset."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from pipeline.datasets.minari_env import spec_of
from pipeline.datasets.minari_folder import PREFIX, folder_of, is_dataset_id, load_minari
from pipeline.envs.masks import INFO_MASK
from pipeline.envs.nesting import ARRAY_SPACES
from pipeline.envs.spaces import Spaces
from pipeline.envs.stepping import Stepper
from pipeline.errors import InputError
from pipeline.replay.schema import Rows
from pipeline.runs.record import Record


def names_a_dataset(out: Path) -> bool:
    """`minari:ID`, or a folder's name."""
    return str(out).startswith(PREFIX) or not out.suffix


def write_minari(out: Path, record: Record, stepper: Stepper, rounds: Iterable[Rows]) -> None:
    """Each round has the steps of whole episodes. The dataset appears whole or not at all."""
    minari, folder = load_minari(), folder_of(out)
    dataset_id = str(out).removeprefix(PREFIX) if str(out).startswith(PREFIX) else folder.name
    if not (is_dataset_id(dataset_id) or is_dataset_id(dataset_id := f"{dataset_id}-v0")):
        raise InputError(f"{out}: a Minari dataset's name has only letters, digits, '_' and '-'.")
    try:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Remove it, or choose another name.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Minari passes over hidden folders when it lists datasets.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as drafts:
            (draft := Path(drafts).resolve() / "dataset").mkdir()
            storage = load_minari("minari.dataset.minari_storage").MinariStorage.new(
                draft / "data",
                _arrays_of(stepper.env.single_observation_space),
                stepper.env.single_action_space,
                spec_of(record.recipe),
                jpeg_encoding=False,
            )
            storage.update_metadata(
                {
                    "dataset_id": dataset_id,
                    "minari_version": minari.__version__,
                    "algorithm_name": f"replayflow {record.config.agent.kind}".split("/")[0],
                    "description": f"Greedy episodes of the run {record.name}.",
                }
            )
            for steps in rounds:
                storage.update_episodes(_episodes(steps, stepper.spaces))
            draft.replace(folder)
        namespaces, namespace = load_minari("minari.namespace"), dataset_id.rpartition("/")[0]
        if namespace and namespace not in namespaces.list_local_namespaces():
            namespaces.create_namespace(namespace)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from None


def _episodes(steps: Rows, spaces: Spaces) -> Iterator[Any]:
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
