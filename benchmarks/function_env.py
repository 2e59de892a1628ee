"""Times the double integrator as a `FunctionEnv`, against single copies in a `SyncVectorEnv`."""

import argparse
import time
import timeit
from functools import partial
from statistics import median

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from replayflow.pipeline.envs.make.double_integrator import double_integrator

STEPS = 1000


class PlainDoubleIntegrator(gymnasium.Env):
    """The same task, written as one would for a single instance."""

    observation_space = double_integrator.observation_space
    action_space = double_integrator.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = float(self.np_random.choice([-4, 4])), 0.0
        return np.array([self.position, self.velocity], np.float32), {}

    def step(self, action):
        self.position += 0.1 * self.velocity
        self.velocity += 0.1 * min(max(float(action[0]), -1), 1)
        obs = np.array([self.position, self.velocity], np.float32)
        return obs, 1 / (abs(self.position) + 1), False, False, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=128)
    count = parser.parse_args().instances
    envs = {
        "FunctionEnv": double_integrator.make(count),
        "SyncVectorEnv": SyncVectorEnv([lambda: TimeLimit(PlainDoubleIntegrator(), 500)] * count),
    }
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 1)).astype(np.float32)
    rates = {name: [] for name in envs}
    for repeat in range(5):
        for name, env in envs.items():
            env.reset(seed=repeat)
            seconds = timeit.timeit(
                partial(env.step, actions), timer=time.thread_time, number=STEPS
            )
            rates[name].append(count * STEPS / seconds)
    for name, measured in rates.items():
        print(f"{name:14} {median(measured):12,.0f} steps/s")
    print(f"ratio {median(rates['FunctionEnv']) / median(rates['SyncVectorEnv']):.1f}")


if __name__ == "__main__":
    main()
