"""A copy of highway-env's `parking-v0` without the pandas calls that take most of a step's time."""

import gymnasium
import numpy as np
from highway_env.envs.common.observation import KinematicsGoalObservation
from highway_env.envs.parking_env import ParkingEnv


class _QuickObservation(KinematicsGoalObservation):
    def observe(self):
        if not self.observer_vehicle:
            return super().observe()
        own, goal = (
            np.array([thing.to_dict()[name] for name in self.features]) / self.scales
            for thing in (self.observer_vehicle, self.observer_vehicle.goal)
        )
        return {"observation": own, "achieved_goal": own.copy(), "desired_goal": goal}


class QuickParking(ParkingEnv):
    """`parking-v0`, with observations that numpy alone builds."""

    def define_spaces(self):
        super().define_spaces()
        quick = _QuickObservation(self, **self.config["observation"])
        self.observation_type = self.observation_type_parking = quick


def check(steps=100):
    """Asserts that the quick copy gives the same steps as the original."""
    ours, theirs = QuickParking(), gymnasium.make("parking-v0")
    ours.reset(seed=0), theirs.reset(seed=0), theirs.action_space.seed(0)
    for _ in range(steps):
        action = theirs.action_space.sample()
        np.testing.assert_equal(ours.step(action)[:4], theirs.step(action)[:4])
