"""What the tests of faults look at in a run."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.checkpoints import load_checkpoint
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from tests.support.commands import QUICK_FLAGS, UNHURRIED, read_until

FAULTY = f"{Path(__file__).parent}/simulators/faulty.py:Faulty"

ENDLESS = 10**9


def stored_rows(store, name):
    """Every row, oldest first, with its priority."""
    found = blocks(Table.open(store, name))
    return join([{**rows, "priority": priorities} for rows, priorities in found])


def checkpoint_tensors(store, name):
    checkpoint = load_checkpoint(Run.open(store, name))
    weights, training = map(safetensors.numpy.load, (checkpoint.weights.data, checkpoint.training))
    return {f"weights.{key}": value for key, value in weights.items()} | training


def checkpoint_steps(store, name):
    return load_checkpoint(Run.open(store, name)).weights.learner_steps


def assert_stopped_with_a_checkpoint(store, name):
    event = latest_event(Run.open(store, name))
    assert event.state == "stopped", event.error
    assert checkpoint_steps(store, name) == event.learner_steps > 0


def same_arrays(ours, theirs):
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


def until_learning(job):
    event = next(event for event in job if event.learner_steps > 0 or event.ended)
    assert not event.ended, event.error
    return event


def start_learning(command, name, *words, steps=ENDLESS):
    """Starts `train`, and returns its process and an event once the learner has made updates."""
    flags = ("--run", name, "--steps", steps, "--json", *QUICK_FLAGS, *words)
    process = command.start("train", UNHURRIED, *flags)
    return process, read_until(process, lambda event: event["learner_steps"] > 0)
