"""What an evaluation measures beside the return: value estimates and random actions."""

import numpy as np
import pytest

from replayflow import Config
from replayflow.pipeline.roles.evaluate.value_estimates import ValueEstimates
from replayflow.pipeline.runs import evaluations
from replayflow.pipeline.runs.run import Run
from tests.support.simulators.basic import Counting, Levers
from tests.support.steps import step_of


class Maze(Counting):
    """Ends only after 30 times the same action, which random ones all but never are."""

    def reset(self, **arguments):
        vars(self).pop("last", None)
        return super().reset(**arguments)

    def step(self, action):
        self.count = self.count + 1 if action == getattr(self, "last", action) else 0
        self.last = action
        return np.zeros(1, np.float32), -1.0, self.count >= 30, False, {}


def test_a_value_is_compared_with_the_discounted_return_that_followed():
    model = type("Model", (), {"values": staticmethod(lambda obs: obs["obs"])})
    estimates = ValueEstimates(
        model, Config.load(agent={"gamma": 0.5}, eval={"max_episode_steps": 2})
    )
    estimates.see(step_of([10, 20], reward=(1, 2), terminated=(1, 0)), np.array([True, True]))
    estimates.see(step_of([0, 8], reward=(99, 4), truncated=(0, 1)), np.array([False, True]))
    assert estimates.means() == {"value": 15, "discounted_return": (1 + (2 + 4 / 2 + 8 / 4)) / 2}


def test_values_are_in_the_rewards_own_units(trainer, store, name):
    settings = {"agent.gamma": 0.5, "learn.lr": 0.01, "learn.samples_per_insert": 16}
    trainer(Levers, settings | {"env.kwargs.pays": [5000, 5000]}).train()
    last = evaluations.read_evaluations(Run.open(store, name))[-1]
    assert last.discounted_return == pytest.approx(10_000, rel=0.01)
    assert last.value == pytest.approx(10_000, rel=0.2)


def test_random_actions_that_never_end_an_episode_are_given_up_on(trainer):
    *_, last = trainer(Maze, {"steps": 300}).train_async()
    assert (last.state, last.eval_return, last.random_return) == ("finished", -30, None)
