"""Scores a stored run when the user asks, and saves the steps or a video of its episodes."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from replayflow.pipeline.datasets.checks import step_fields
from replayflow.pipeline.datasets.minari_writer import (
    check_destination,
    names_a_dataset,
    write_minari,
)
from replayflow.pipeline.envs.check.checks import blaming
from replayflow.pipeline.envs.seeding import Stream, derive_seed, episode_seeds, own_globals
from replayflow.pipeline.envs.steps import Episode, Mask, Seat, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import library_threads
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.scores import Score, score_of
from replayflow.pipeline.replay.npz import write_npz
from replayflow.pipeline.replay.schema import Field, Rows, join
from replayflow.pipeline.roles.evaluate.conditions import Changes, record_to_score
from replayflow.pipeline.roles.evaluate.controllers import Greedy
from replayflow.pipeline.roles.evaluate.others import find_opponent
from replayflow.pipeline.roles.evaluate.playing import Observer, Player, cut_off_note, ignore
from replayflow.pipeline.roles.evaluate.video import filming, with_rendering
from replayflow.pipeline.roles.evaluate.weights import (
    load_model,
    policy_record,
)
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run


def evaluate(
    run: Run,
    which: str | int,
    episodes: int,
    seed: int,
    out: Path | None = None,
    changes: Changes = (),
    video: Path | None = None,
    force: bool = False,
) -> Score:
    """Plays greedy episodes with the checkpoint `which`, on seeds apart from training's.

    `changes` are laid over the environment's settings. `out` gets the episodes' steps, and `video`
    their frames. `force` lets `out` replace recorded data.
    """
    if episodes < 1:
        raise InputError(f"An evaluation needs 1 episode or more; got {episodes}.")
    if out is not None:
        check_destination(out, force)
    record = record_to_score(policy_record(run), changes, episodes)
    torch.set_num_threads(library_threads(run.config, run.record.spaces))
    # A simulator may draw random numbers while it is imported or made.
    making_seed = derive_seed(seed, Stream.EVALUATE)
    with own_globals(making_seed):
        model = load_model(run, which)
    with own_globals(making_seed), blaming("making the environment"):
        filmed = record if video is None else with_rendering(record)
        player = Player(filmed, episodes, others=find_opponent(record, run.store))
    with closing(player), ExitStack() as stack:
        film = stack.enter_context(filming(player.instances(), video)) if video else ignore
        seeds = episode_seeds(episodes, seed, Stream.EVALUATE)
        played = (
            player.play(Greedy(model), seeds, film)
            if out is None
            else _play_and_save(player, model, seeds, out, film, record, force)
        )
    if note := cut_off_note(played):
        warnings.warn(note, stacklevel=2)
    return score_of(played)


def _play_and_save(
    player: Player,
    model: Model,
    seeds: range,
    out: Path,
    film: Observer,
    record: Record,
    force: bool,
) -> list[Episode]:
    """Plays the episodes, and writes their steps round by round to a `.npz` or a Minari dataset."""
    played: list[Episode] = []

    def rounds(recorder: _Recorder) -> Iterator[Rows]:
        def observe(*seen: Any) -> None:
            recorder(*seen)
            film(*seen)

        for own in player.rounds(seeds):
            played.extend(player.play(Greedy(model), own, observe))
            if recorder.has_steps:
                yield recorder.take()

    if names_a_dataset(out):
        write_minari(out, record, player.instances(), rounds(_Recorder()), force)
    else:
        fields = step_fields(record.spaces) | {"episode": Field((), "int64")}
        write_npz(out, fields, rounds(_Recorder()), force)
    return played


class _Recorder:
    """A player's observer that keeps the steps of one round, to give them back by episode.

    In a world, each agent's steps are an episode of their own.
    """

    def __init__(self) -> None:
        self._steps: list[Rows] = []
        self._episodes: dict[Seat, int] = {}
        """The number of each seat's episode in this round."""
        self._episodes_before = 0

    @property
    def has_steps(self) -> bool:
        return bool(self._episodes)

    def __call__(self, step: Step, playing: Mask) -> None:
        if (own := step.transitions) is None:
            return
        seats = own.seats or [(instance, None) for instance in range(len(playing))]
        places = [place for place, (instance, _) in enumerate(seats) if playing[instance]]
        numbers = [self._episodes.setdefault(seats[p], len(self._episodes)) for p in places]
        rows = {
            **own.obs,
            **{f"next_{name}": values for name, values in own.next_obs.items()},
            **own.action,
            **{name: getattr(own, name) for name in ("reward", "terminated", "truncated")},
        }
        rows = {name: values[places] for name, values in rows.items()}
        self._steps.append(rows | {"episode": self._episodes_before + np.array(numbers, np.int64)})

    def take(self) -> Rows:
        """Returns the round's steps, one episode after another."""
        rows, self._steps, self._episodes = join(self._steps), [], {}
        order = rows["episode"].argsort(kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
        # An episode that was cut off ends in a truncation too.
        rows["truncated"] |= (np.diff(rows["episode"], append=-1) != 0) & ~rows["terminated"]
        self._episodes_before = int(rows["episode"][-1]) + 1
        return rows
