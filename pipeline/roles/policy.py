"""A trained policy: to act with, to evaluate, to export."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from pipeline.agents.model import Model
from pipeline.envs.spaces import INFO_MASK
from pipeline.envs.stepping import Episode
from pipeline.envs.transitions import Rows
from pipeline.errors import InputError
from pipeline.progress.metrics import Summary, summarize
from pipeline.replay.npz import write_npz
from pipeline.replay.schema import read_schema
from pipeline.roles.playing import Player, Recorder
from pipeline.runs import checkpoints
from pipeline.runs.run import Run
from pipeline.services.workspace import Folder, Workspace

Which = Literal["best", "last"]


class Policy:
    """The greedy policy of a run. It needs no connection once it is loaded."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def act(self, obs: Any, action_mask: ArrayLike | None = None) -> Any:
        """The action for one observation as the environment gives it, or the actions for a batch.

        `action_mask` is `info["action_mask"]`, for an environment that has one there.
        """
        spaces = self._model.spaces
        given = {part.name: part.find(obs, "act") for part in spaces.inputs}
        first = next(part for part in spaces.inputs if part.name != INFO_MASK)
        shape = np.shape(given[first.name])
        count = shape[0] if len(shape) > len(first.shape) else None
        if spaces.mask == INFO_MASK:
            if action_mask is None:
                raise InputError(
                    "act: this environment masks actions, so pass info['action_mask']."
                )
            given[INFO_MASK] = action_mask
        elif action_mask is not None:
            raise InputError("act: this run's environment gives no info['action_mask'].")
        parts = {part.name: part.batch(given[part.name], count, "act") for part in spaces.inputs}
        if count is not None:
            return self._model.act(parts)
        return self._model.act({name: values[None] for name, values in parts.items()})[0]


def load_policy(
    run: str, checkpoint: Which = "best", *, url: str | None = None, home: Folder | None = None
) -> Policy:
    """The policy of a run: its best evaluated weights, or its last."""
    with Workspace(url, home) as workspace:
        return Policy(load_model(Run.open(workspace.store, run), checkpoint))


def load_model(run: Run, which: str) -> Model:
    """Before the first evaluation, the last weights stand in for the best."""
    if which not in ("best", "last"):
        raise InputError(f"The checkpoint is 'best' or 'last'; got {which!r}.")
    run.require_single()
    weights = (which == "best" and checkpoints.best_weights(run)) or checkpoints.newest_weights(run)
    if weights is None:
        raise InputError(f"The run {run.name!r} has no weights yet.")
    run.record.find_users_code()
    model = Model(run.config, run.record.spaces)
    model.load_weights(weights.data)
    return model


def evaluate(run: Run, which: str, episodes: int, seed: int, out: Path | None = None) -> Summary:
    """Plays greedy episodes, on seeds apart from training's. `out` gets their steps."""
    torch.set_num_threads(run.config.learn.threads)
    model = load_model(run, which)
    with closing(Player(run.record, episodes)) as player:
        if out is None:
            return summarize(player.play(model, seed))
        played: list[Episode] = []

        def rounds(recorder: Recorder) -> Iterator[Rows]:
            for batch in player.rounds(model, seed, recorder):
                played.extend(batch)
                yield recorder.take()

        schema = run.record.spaces.row_schema()
        del schema["discount"]
        schema |= {"terminated": ((), "bool"), "truncated": ((), "bool"), "episode": ((), "int64")}
        write_npz(out, read_schema(schema), rounds(Recorder()))
    return summarize(played)
