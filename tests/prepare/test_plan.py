"""Planning a run from its settings and its environment."""

import numpy as np
from gymnasium import spaces

from replayflow import Config
from replayflow.pipeline.prepare.plan import plan
from tests.support.simulators.basic import Counting


class Camera(Counting):
    observation_space = spaces.Box(0, 255, (64, 64), np.uint8)

    def reset(self, **arguments):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0, False, False, {}


def planned(env, **settings):
    return plan(Config.load(env=env, **settings)).config


def test_large_images_have_defaults_of_their_own_which_a_setting_overrides():
    learn = planned(Camera, learn={"batch_size": 128}).learn
    assert (learn.batch_size, learn.samples_per_insert) == (128, 6)
    assert planned("CartPole-v1").learn.samples_per_insert == 16


def test_box_actions_have_defaults_of_their_own_which_a_setting_overrides():
    config = planned("Pendulum-v1", learn={"batch_size": 256})
    assert (config.learn.batch_size, config.learn.samples_per_insert) == (256, 32)
    assert (config.collect.num_envs, planned("CartPole-v1").collect.num_envs) == (8, 16)


def test_large_images_get_a_slow_target_unless_one_is_given():
    assert planned(Camera).agent.kwargs["target_rate"] == 0.02
    given = {"Target_Rate": 0.5}
    assert planned(Camera, agent={"kwargs": given}).agent.kwargs["target_rate"] == 0.5


def test_a_step_budget_is_added_only_where_nothing_else_is_sure_to_end_the_run():
    limits = [{}, {"target_return": 1}, {"max_time": 1}, {"learner_steps": 1}]
    assert [planned("CartPole-v1", **one).steps for one in limits] == [10**5, 10**6, None, None]
