"""The gauges that sum up a collector's steps and a learner's updates."""

import numpy as np
from gymnasium import spaces

from replayflow.pipeline.progress.gauges import StepGauges, UpdateGauges
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.steps import step_of


def test_the_spread_of_observations_and_actions_and_the_range_of_rewards():
    box = spaces.Box(np.float32([0, 5]), np.float32([10, 5]))
    gauges = StepGauges(Spaces.of(spaces.Box(-999, 999, (2,)), box), 2)
    gauges.see(
        step_of([[-501, 1], [-499, 7]], [[10, 5], [5, 5]], (-3, 9), valid=(1, 0)), np.ones(2)
    )
    assert gauges.reading() == {
        "observations": {"obs": {"offset": 500, "std_min": 1, "std_max": 3}},
        "actions": {"action": {"std": 0.5, "at_bounds": 0.5}},
        "reward_min": -3,
        "reward_max": -3,
        "exploration": 1,
    }
    gauges.see(step_of([[0, 0], [0, 0]], reward=(0, 2)), None)
    assert gauges.reading() is None and gauges.reading()["reward_max"] == 2


def test_an_agents_figures_are_means_over_updates_not_over_stacks():
    gauges = UpdateGauges()
    for loss, updates in ((1.0, 3), (5.0, 1)):
        gauges.see(
            {"loss": loss}, np.ones((updates, 2)), np.zeros((updates, 2), np.int64), np.ones(2)
        )
    assert gauges.reading(0)["loss"] == 2 == gauges.reading(0)["learner"]["loss"]
