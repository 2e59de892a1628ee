"""Makes environments as a run does, with no run."""

import textwrap

import numpy as np

from replayflow import Config
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.prepare.plan import plan


def started(env, settings=(), num_envs=2):
    return start(Recipe.of(Config.load(env=env, set=dict(settings))), num_envs, seed=0)


def planned(env, settings=(), local=True):
    return plan(Config.load(env=env, set=dict(settings)), local=local)


def idle(stepper):
    return stepper.step(np.zeros(stepper.num_envs, int))


def written(file, source):
    file.parent.mkdir(exist_ok=True)
    file.write_text("from tests.support.simulators.basic import *\n" + textwrap.dedent(source))
    return file
