"""A trained policy: to act with, to evaluate, to export."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from replayflow.pipeline.config import LIVES, Life, changed, settings_with
from replayflow.pipeline.config.evaluation import with_room_for_episodes
from replayflow.pipeline.config.merging import same
from replayflow.pipeline.config.references import map_references
from replayflow.pipeline.config.values import Count
from replayflow.pipeline.datasets.checks import step_fields
from replayflow.pipeline.datasets.minari_writer import (
    check_destination,
    names_a_dataset,
    write_minari,
)
from replayflow.pipeline.envs.check.checks import blaming, check_for_evaluation
from replayflow.pipeline.envs.seeding import Stream, derive_seed, own_globals
from replayflow.pipeline.envs.stepping import Episode
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.model.exporting import export_policy
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.model.recurrent_state import State, after_action, recall, state_width
from replayflow.pipeline.progress.metrics import Summary, summarize
from replayflow.pipeline.replay.npz import write_npz
from replayflow.pipeline.replay.schema import Field, Rows
from replayflow.pipeline.roles.evaluate.origin import origin_of
from replayflow.pipeline.roles.evaluate.playing import Observer, Player, Recorder
from replayflow.pipeline.roles.evaluate.video import filming, with_rendering
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.snapshots import nearest_snapshot
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.spaces.arrays import checked_array
from replayflow.pipeline.spaces.masks import INFO_MASK, flat_mask
from replayflow.pipeline.spaces.spaces import Observations
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import anchored

Which = Literal["best", "last"] | int
"""A number asks for the snapshot nearest to that step."""
_WHICH: TypeAdapter[Which] = TypeAdapter(Literal["best", "last"] | Count)

_FREE_IN_EVALUATION = (
    *(key for key in settings_with(Life.FREE | Life.TASK) if key.startswith("env.")),
    "eval.max_episode_steps",
)


class Policy:
    """The greedy policy of a run. It needs no connection once it is loaded."""

    def __init__(self, record: Record, weights: bytes) -> None:
        self._record, self._model = record, _build_model(record, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is built anew from its settings and weights, as each of a run's roles is."""
        return Policy, (self._record, self._model.dump_weights())

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The action for one observation as the environment gives it, or the actions for a batch.

        `action_mask` is for an environment that gives its mask outside the observation, as in
        `info["action_mask"]` or `action_masks()`. For a batch, it has one for each observation.
        """
        if self._record.config.agent.memory:
            raise InputError(
                "act: this policy has memory, so call `action, state = policy.step(obs, state)`, "
                "with a state of None at an episode's start."
            )
        return self._answer("act", obs, None, action_mask)[0]

    def step(self, obs: Any, state: Any = None, action_mask: Any = None) -> tuple[Any, Any]:
        """As `act`, with the state to pass in at the next step. It is None at an episode's start,
        and stays None without memory. In a batch, a row of zeros starts that instance anew."""
        return self._answer("step", obs, state, action_mask)

    def _answer(self, call: str, obs: Any, state: Any, action_mask: Any) -> tuple[Any, Any]:
        model, actions = self._model, self._model.spaces.actions
        parts, count = self._read(call, obs, action_mask)
        recalled, state = recall(model, parts, self._read_state(state, count))
        named = actions.flatten(model.act(recalled))
        state = None if state is None else after_action(state, actions, named)
        if count is not None:
            return actions.nest(named), state
        action = actions.nest({name: values[0] for name, values in named.items()})
        return action, None if state is None else state[0]

    def _read(self, call: str, obs: Any, action_mask: Any) -> tuple[Observations, int | None]:
        """A batch, and its size. That is None if `obs` was one observation."""
        spaces = self._model.spaces
        given = {part.name: part.find(obs, call) for part in spaces.inputs}
        first = next(part for part in spaces.inputs if part.name != INFO_MASK)
        shape = np.shape(given[first.name])
        count = shape[0] if len(shape) > len(first.shape) else None
        if spaces.mask == INFO_MASK:
            if action_mask is None:
                raise InputError(
                    f"{call}: this environment masks actions, so pass action_mask=, from "
                    "info['action_mask'], action_masks() or wherever the environment gives it."
                )
            each, what = [action_mask] if count is None else action_mask, f"{call}: action_mask"
            flags = np.array([flat_mask(spaces.actions, one, what) for one in each])
            given[INFO_MASK] = flags[0] if count is None else flags
        elif action_mask is not None:
            raise InputError(f"{call}: this run's environment gives no info['action_mask'].")
        parts = {part.name: part.batch(given[part.name], count, call) for part in spaces.inputs}
        return parts if count is not None else {k: v[None] for k, v in parts.items()}, count

    def _read_state(self, state: Any, count: int | None) -> State | None:
        if state is None or not (memory := self._record.config.agent.memory):
            return None
        shape = (state_width(memory, self._model.spaces.actions),)
        return checked_array(state, shape, "float32", "step: state", count).reshape(-1, *shape)


def load_policy(
    run: str, checkpoint: Which = "best", *, url: str | None = None, home: Folder | None = None
) -> Policy:
    """The policy of a run: its best evaluated weights, its last, or a snapshot."""
    with Workspace(url, home) as workspace:
        found = Run.open(workspace.store, run)
        return Policy(_record_in_use(found), _weights(found, checkpoint).data)


def load_model(run: Run, which: str | int) -> Model:
    return _build_model(_record_in_use(run), _weights(run, which).data)


def export(run: Run, which: str | int, path: Path) -> Path:
    """Returns the file that describes the export."""
    weights = _weights(run, which)
    model = _build_model(_record_in_use(run), weights.data)
    return export_policy(model, path, origin_of(run, weights))


def _weights(run: Run, which: str | int) -> checkpoints.Weights:
    """Until an evaluation on the run's present task, the last weights stand in for the best."""
    try:
        which = _WHICH.validate_python(which)
    except ValidationError:
        raise InputError(
            f"The checkpoint is 'best', 'last' or a number of steps; got {which!r}."
        ) from None
    run.require_single()
    if isinstance(which, int):
        return nearest_snapshot(run, which)
    has_best = which == "best" and checkpoints.best_score(run) is not None
    weights = checkpoints.best_weights(run) if has_best else checkpoints.newest_weights(run)
    if weights is None:
        raise InputError(f"The run {run.name!r} has no weights yet.")
    return weights


def _build_model(record: Record, weights: bytes) -> Model:
    record.find_users_code()
    with WorkingFolder(record.working_folder):  # The agent's file may be the simulator's.
        model = torch_model(record.config, record.spaces)
    model.load_weights(weights)
    return model


def _record_in_use(run: Run) -> Record:
    """The policy of an `ExternalEnv` takes masks only if an actor has given one."""
    is_unmasked = run.record.has_optional_masks and not run.state().masked
    spaces = run.record.spaces.without_info_mask() if is_unmasked else run.record.spaces
    return run.record.model_copy(update={"spaces": spaces})


def evaluate(
    run: Run,
    which: str | int,
    episodes: int,
    seed: int,
    out: Path | None = None,
    changes: Mapping[str, Any] | Iterable[str] = (),
    video: Path | None = None,
    force: bool = False,
) -> Summary:
    """Plays greedy episodes, on seeds apart from training's. `out` gets their steps and
    `video` their frames. `changes` are laid over the environment's settings. `force` lets
    `out` replace recorded data."""
    if episodes < 1:
        raise InputError(f"An evaluation needs 1 episode or more; got {episodes}.")
    if out is not None:
        check_destination(out, force)
    record = _for_evaluation(_record_in_use(run), changes)
    if not run.record.has_simulator and record.config.env.id == run.config.env.id:
        raise InputError(
            f"The run {run.name!r} has an ExternalEnv, which only an Actor can step. "
            "Name a simulator to score it in, with --set env.id=ENV."
        )
    torch.set_num_threads(run.config.learn.threads)
    # A simulator may draw while it is imported or made.
    making_seed = derive_seed(seed, Stream.EVALUATE)
    with own_globals(making_seed):
        model = load_model(run, which)
    if record.config.env.check and record.config.env != _for_evaluation(run.record, ()).config.env:
        check_for_evaluation(record.config, record.recipe, episodes)
    with own_globals(making_seed), blaming("making the environment"):
        player = Player(record if video is None else with_rendering(record), episodes)
    with closing(player), ExitStack() as stack:
        film = stack.enter_context(filming(player.instances(), video)) if video else lambda *_: None
        played = (
            player.play(model, seed, film)
            if out is None
            else _record(player, model, seed, out, film, record, force)
        )
    if note := player.note():
        warnings.warn(note, stacklevel=2)
    return summarize(played)


def _for_evaluation(record: Record, changes: Mapping[str, Any] | Iterable[str]) -> Record:
    record = record.for_evaluation()
    before = record.config
    after = with_room_for_episodes(changed(before, changes), before)
    for key in LIVES:
        if key not in _FREE_IN_EVALUATION and not same(before.get(key), after.get(key)):
            raise InputError(
                f"An evaluation cannot change {key}. It may set: {', '.join(_FREE_IN_EVALUATION)}."
            )
    return record.model_copy(update={"config": changed(after, map_references(after, anchored))})


def _record(
    player: Player, model: Model, seed: int, out: Path, film: Observer, record: Record, force: bool
) -> list[Episode]:
    played: list[Episode] = []

    def rounds(recorder: Recorder) -> Iterator[Rows]:
        def observe(*seen: Any) -> None:
            recorder(*seen)
            film(*seen)

        for batch in player.rounds(model, seed, observe):
            played.extend(batch)
            yield recorder.take()

    if names_a_dataset(out):
        write_minari(out, record, player.instances(), rounds(Recorder()), force)
    else:
        fields = step_fields(model.spaces) | {"episode": Field((), "int64")}
        write_npz(out, fields, rounds(Recorder()), force)
    return played
