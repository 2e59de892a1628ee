"""Estimates a stored run's return when the user asks, from its held-out episodes or from a file."""

import warnings

import torch

from replayflow.pipeline.config import LIVES, changed
from replayflow.pipeline.datasets.held_out import LEAST_EPISODES, Split, obstacle
from replayflow.pipeline.datasets.minari_folder import anchored_source
from replayflow.pipeline.datasets.sources import open_recorded
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import Estimate
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.roles.estimate.estimator import Estimator
from replayflow.pipeline.roles.evaluate.conditions import Changes
from replayflow.pipeline.roles.evaluate.weights import load_model, policy_record
from replayflow.pipeline.runs.held_out import count_episodes, read_held_out
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run


def estimate(run: Run, which: str | int, data: str | None, changes: Changes = ()) -> Estimate:
    """Estimates the return of the checkpoint `which`. `changes` may say how to read `data`."""
    run.require_single()
    record = _reading(policy_record(run), changes, data)
    if lack := obstacle(record.config, record.spaces):
        raise InputError(f"`estimate` cannot take {lack}. Evaluate {run.name!r} in a simulator.")
    source, held_out = data and anchored_source(data), read_held_out(run)
    if held_out and source in (None, run.config.preload):
        episodes = held_out.judging
    elif source:
        episodes = _episodes_in(source, record)
    else:
        raise InputError(
            f"The run {run.name!r} has held no episodes out. Give some that it has not learned "
            "from, with --data FILE."
        )
    if data and source == run.config.preload:
        warnings.warn(
            f"{run.name!r} has learned from {data}, so "
            + (
                "only its held-out episodes count." if held_out else "the estimate may be too high."
            ),
            stacklevel=2,
        )
    torch.set_num_threads(1)
    model = load_model(run, which)
    return Estimator(model.spaces, episodes).estimate(model)


def _reading(record: Record, changes: Changes, data: str | None) -> Record:
    """`record` with `changes` to the settings by which a table is read."""
    config = changed(record.config, changes)
    for key in LIVES:
        if config.get(key) != record.config.get(key) and not (data and key.startswith("data.")):
            raise InputError(f"An estimate cannot change {key}. With --data, it may set data.*.")
    return record.model_copy(update={"config": config})


def _episodes_in(source: str, record: Record) -> Rows:
    """The episodes of `source`, or of a large one an even sample."""
    dataset = open_recorded(
        source, record.model_copy(update={"spaces": record.spaces.for_new_logs()})
    )
    if lack := obstacle(record.config, record.spaces, dataset):
        raise InputError(f"{source}: `estimate` cannot take {lack}.")
    split = Split(dataset, record.spaces, choosing=0, judging=1)
    for block in dataset.blocks():
        split.training_steps(block)
    episodes = split.held_out().judging
    if (count := count_episodes(episodes)) < LEAST_EPISODES:
        raise InputError(
            f"An estimate takes {LEAST_EPISODES} episodes or more; {source} has {count}."
        )
    return episodes
