"""Makes and plans environments as a run does, but stores no run."""

import textwrap

import numpy as np

from replayflow import Config
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay.schema import join


def started(env, settings=(), num_envs=2):
    """A stepper of new instances of `env`."""
    return start(Recipe.of(Config.load(env=env, set=dict(settings))), num_envs, seed=0)


def planned(env, settings=(), local=True):
    """The record of a run of `env`, which has passed the checks at a run's start."""
    return plan(Config.load(env=env, set=dict(settings)), local=local)


def idle(stepper):
    """Takes the action 0 in every instance."""
    return stepper.step(np.zeros(stepper.num_envs, int))


def written(file, source):
    """Writes `source` as a file of the user's, in which the basic simulators are at hand."""
    file.parent.mkdir(exist_ok=True)
    file.write_text("from tests.support.simulators.basic import *\n" + textwrap.dedent(source))
    return file


def rows_from(adder, take_step, steps, flush_every):
    """All the rows that `adder` makes until the first instance has taken `steps` real steps."""
    parts, done = [], 0
    while done < steps:
        adder.push(step := take_step())
        done += step.valid[0]
        if done % flush_every == 0:
            parts.append(adder.take())
    adder.cut_off()
    return join([part for part in [*parts, adder.take()] if part])
