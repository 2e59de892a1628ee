"""Scores a stored run when the user asks, and saves the steps or a video of its episodes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from replayflow.pipeline.config import LIVES, Life, changed, settings_with
from replayflow.pipeline.config.evaluation import with_room_for_episodes
from replayflow.pipeline.config.layering import same
from replayflow.pipeline.config.references import map_references
from replayflow.pipeline.datasets.checks import step_fields
from replayflow.pipeline.datasets.minari_writer import (
    check_destination,
    names_a_dataset,
    write_minari,
)
from replayflow.pipeline.envs.check.checks import blaming, check_for_evaluation
from replayflow.pipeline.envs.seeding import Stream, derive_seed, own_globals
from replayflow.pipeline.envs.stepping import Episode, Mask, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.scores import Summary, summarize
from replayflow.pipeline.replay.npz import write_npz
from replayflow.pipeline.replay.schema import Field, Rows, join
from replayflow.pipeline.roles.evaluate.playing import Observer, Player
from replayflow.pipeline.roles.evaluate.video import filming, with_rendering
from replayflow.pipeline.roles.evaluate.weights import (
    load_model,
    policy_record,
)
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.usercode.loading import anchored

_FREE_IN_EVALUATION = (
    *(key for key in settings_with(Life.FREE | Life.TASK) if key.startswith("env.")),
    "eval.max_episode_steps",
)
"""The settings that an evaluation may change, since the weights do not depend on them."""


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
    """Plays greedy episodes with the checkpoint `which`, on seeds apart from training's.

    `changes` are laid over the environment's settings. `out` gets the episodes' steps, and `video`
    their frames. `force` lets `out` replace recorded data.
    """
    if episodes < 1:
        raise InputError(f"An evaluation needs 1 episode or more; got {episodes}.")
    if out is not None:
        check_destination(out, force)
    record = _for_evaluation(policy_record(run), changes)
    if not run.record.has_simulator and record.config.env.id == run.config.env.id:
        raise InputError(
            f"The run {run.name!r} has an ExternalEnv, which only an Actor can step. "
            "Name a simulator to score it in, with --set env.id=ENV."
        )
    torch.set_num_threads(run.config.learn.threads)
    # A simulator may draw random numbers while it is imported or made.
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
            else _play_and_save(player, model, seed, out, film, record, force)
        )
    if note := player.note():
        warnings.warn(note, stacklevel=2)
    return summarize(played)


def _for_evaluation(record: Record, changes: Mapping[str, Any] | Iterable[str]) -> Record:
    """Returns `record` with the environment of its evaluations, and `changes` laid over that."""
    record = record.for_evaluation()
    before = record.config
    after = with_room_for_episodes(changed(before, changes), before)
    for key in LIVES:
        if key not in _FREE_IN_EVALUATION and not same(before.get(key), after.get(key)):
            raise InputError(
                f"An evaluation cannot change {key}. It may set: {', '.join(_FREE_IN_EVALUATION)}."
            )
    return record.model_copy(update={"config": changed(after, map_references(after, anchored))})


def _play_and_save(
    player: Player, model: Model, seed: int, out: Path, film: Observer, record: Record, force: bool
) -> list[Episode]:
    """Plays the episodes, and writes their steps round by round to a `.npz` or a Minari dataset."""
    played: list[Episode] = []

    def rounds(recorder: _Recorder) -> Iterator[Rows]:
        def observe(*seen: Any) -> None:
            recorder(*seen)
            film(*seen)

        for batch in player.rounds(model, seed, observe):
            played.extend(batch)
            yield recorder.take()

    if names_a_dataset(out):
        write_minari(out, record, player.instances(), rounds(_Recorder()), force)
    else:
        fields = step_fields(model.spaces) | {"episode": Field((), "int64")}
        write_npz(out, fields, rounds(_Recorder()), force)
    return played


class _Recorder:
    """A player's observer that keeps the steps of one round, to give them back by episode."""

    def __init__(self) -> None:
        self._steps: list[Rows] = []
        self._episodes_before = 0

    def __call__(self, step: Step, playing: Mask) -> None:
        rows = {
            **step.obs,
            **{f"next_{name}": values for name, values in step.next_obs.items()},
            **step.action,
            **{name: getattr(step, name) for name in ("reward", "terminated", "truncated")},
            "episode": self._episodes_before + np.arange(len(playing)),
        }
        self._steps.append({name: values[playing] for name, values in rows.items()})

    def take(self) -> Rows:
        """Returns the round's steps, one episode after another."""
        rows, self._steps = join(self._steps), []
        order = rows["episode"].argsort(kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
        # An episode that was cut off ends in a truncation too.
        rows["truncated"] |= (np.diff(rows["episode"], append=-1) != 0) & ~rows["terminated"]
        self._episodes_before = int(rows["episode"][-1]) + 1
        return rows
