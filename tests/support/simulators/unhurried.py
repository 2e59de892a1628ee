"""A slowed CartPole, so that a run without end does not take every core from the other tests."""

import time

import gymnasium


class Unhurried(gymnasium.Wrapper):
    def __init__(self, seconds):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._seconds = seconds

    def step(self, action):
        time.sleep(self._seconds)
        return self.env.step(action)


def make(seconds=0.001):
    return Unhurried(seconds)
