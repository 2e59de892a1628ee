"""Times the double integrator as a `FunctionEnv`, against single copies in a `SyncVectorEnv`."""

import time
import timeit
from functools import partial

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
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


def measure(count: int, seed: int) -> Line:
    """The steps that each kind of environment takes in a CPU second, with `count` instances."""
    envs = {
        "FunctionEnv": double_integrator.make(count),
        "SyncVectorEnv": SyncVectorEnv([lambda: TimeLimit(PlainDoubleIntegrator(), 500)] * count),
    }
    actions, rates = np.random.default_rng(0).uniform(-1, 1, (count, 1)).astype(np.float32), {}
    for name, env in envs.items():
        env.reset(seed=seed)
        seconds = timeit.timeit(partial(env.step, actions), timer=time.thread_time, number=STEPS)
        rates[name] = round(count * STEPS / seconds)
    return rates


def main() -> None:
    parser = parser_for(__doc__, seeds=5)
    parser.add_argument("--instances", type=int, default=128)
    options = parser.parse_args()
    for seed in range(1, options.seeds + 1):
        count = options.instances
        options.journal.once(partial(measure, count, seed), instances=count, seed=seed)
    print_tables("function_env", options.journal)


if __name__ == "__main__":
    main()
