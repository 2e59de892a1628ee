"""Trains RLtools' default SAC on Pendulum, under the Python of an environment that has RLtools.

It prints its result as `replayflow train --json` does. Its own evaluations are off, and the clock
stops for ours.
"""

import json
import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium.wrappers import RescaleAction
from rltools import SAC

EPISODES, EVERY, MOST_STEPS = 20, 250, 20_000


def make_env():
    return RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def score(state, env):
    total = 0.0
    for _ in range(EPISODES):
        (obs, _), ended = env.reset(), False
        while not ended:
            obs, reward, _, ended, _ = env.step(state.action(obs))
            total += float(reward)
    return total / EPISODES


def main(seed, target):
    results = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # What RLtools prints goes to standard error.

    def seeded_env():
        env = make_env()
        env.reset(seed=seed)
        return env

    state = SAC(seeded_env, enable_evaluation=False, STEP_LIMIT=MOST_STEPS).State(seed)
    with open("/proc/self/maps") as libraries:  # noqa: PTH123
        if "libmkl" not in libraries.read():
            raise SystemExit("RLtools has not loaded MKL, without which it is much slower.")
    env, seconds = make_env(), 0.0
    env.reset(seed=10**6 + seed)
    steps, mean = 0, -np.inf
    while mean < target and steps < MOST_STEPS:
        started = time.perf_counter()
        for _ in range(EVERY):
            state.step()
        seconds += time.perf_counter() - started
        steps, mean = steps + EVERY, score(state, env)
    result = {"reached_target": mean >= target, "eval_return": mean}
    print(
        json.dumps({"env_steps": steps, "training_seconds": seconds, "result": result}),
        file=results,
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
