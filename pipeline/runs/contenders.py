"""Stores the few weights that have scored best on a run's common episodes, for its play-off.

Invariant: all stored contenders have played the same episodes.
"""

import json
from collections.abc import Collection, Sequence

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.run import Run

_EPISODES, _DATA = "episodes:", "data:"


def save_contender(run: Run, weights: Weights, episodes: Sequence[Episode]) -> None:
    """Adds `weights` with their episodes, in one step."""
    fields = {_EPISODES: json.dumps(episodes), _DATA: weights.data}
    words = (word for kind, value in fields.items() for word in (kind + weights.version, value))
    run.write("HSET", run.keys.contenders, *words)


def read_contenders(run: Run) -> dict[str, list[Episode]]:
    """Returns each contender's episodes by its version, the newest weights first."""
    fields = [field.decode() for field in run.store.call("HKEYS", run.keys.contenders)]
    versions = [field.removeprefix(_EPISODES) for field in fields if field.startswith(_EPISODES)]
    versions.sort(key=lambda version: [*map(int, version.split(":"))][::-1], reverse=True)
    texts = run.store.values(run.keys.contenders, [_EPISODES + one for one in versions])
    return {
        version: [Episode(*entry) for entry in json.loads(text)]
        for version, text in zip(versions, texts, strict=True)
        if text
    }


def contender_weights(run: Run, version: str) -> Weights:
    """Returns the weights of the contender `version`."""
    data = run.store.call("HGET", run.keys.contenders, _DATA + version)
    return Weights.read(run, version.encode(), data)


def drop_contenders(run: Run, versions: Collection[str]) -> None:
    """Deletes the contenders of these versions."""
    if fields := [kind + version for version in versions for kind in (_EPISODES, _DATA)]:
        run.write("HDEL", run.keys.contenders, *fields)


def clear_contenders(run: Run) -> None:
    """Deletes all contenders, and the average of recent weights."""
    for key in (run.keys.contenders, run.keys.average):
        run.write("DEL", key)
