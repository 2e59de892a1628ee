"""Stable-Baselines3 as a command. It prints its progress as `replayflow train --json` does.

`zoo` trains with RL Zoo's settings for the task until an evaluation reaches the target.
`matched` trains without evaluations, with the settings that `replayflow config --json` printed.
"""

import argparse
import json
import time

import torch
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv

EPISODES = 20
REPORT_STEPS = 500
# A lander that hovers takes half a minute to evaluate, which would triple the race's length. So a
# few episodes come first, and the evaluation is left at those if they average less than this.
HOPELESS_BELOW = {"LunarLander-v3": 100}
FIRST_EPISODES = 4

_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
_SLOW_DQN = _WIDE | {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "train_freq": 4,
    "gradient_steps": -1,
    "target_update_interval": 250,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
_CARTPOLE_DQN = _WIDE | {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "train_freq": 256,
    "gradient_steps": 128,
    "target_update_interval": 10,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
# Each task has RL Zoo's algorithm, settings and steps, and then our steps between evaluations.
ZOO = {
    "CartPole-v1": (DQN, _CARTPOLE_DQN, 50_000, 1000),
    "Acrobot-v1": (DQN, _SLOW_DQN, 100_000, 2000),
    "LunarLander-v3": (DQN, _SLOW_DQN, 100_000, 2000),
    "Pendulum-v1": (SAC, {"learning_rate": 1e-3}, 20_000, 250),
}


class Every(BaseCallback):
    """Calls `go_on` after each `steps` environment steps, and stops training if it says no."""

    def __init__(self, steps, go_on):
        super().__init__()
        self._steps, self._go_on, self._due = steps, go_on, steps

    def _on_step(self):
        if self.num_timesteps < self._due:
            return True
        self._due += self._steps
        return self._go_on()


def report(model, **fields):
    """Prints one line of progress, and returns True so that training goes on."""
    print(json.dumps({"env_steps": model.num_timesteps, **fields}), flush=True)
    return True


def zoo(env_id, seed, target):
    """Trains with RL Zoo's settings until an evaluation reaches `target`."""
    algorithm, settings, steps, every = ZOO[env_id]
    model = algorithm("MlpPolicy", env_id, seed=seed, device="cpu", **settings)
    started = time.monotonic()
    on_all_cores = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    placing = on_all_cores if env_id in HOPELESS_BELOW else {}
    many, few = (
        make_vec_env(env_id, n, seed=n * 10**6 + seed * n, **placing)
        for n in (EPISODES, FIRST_EPISODES)
    )
    score, evaluating_seconds = None, time.monotonic() - started

    def play(env):
        return float(evaluate_policy(model, env, env.num_envs)[0])

    def is_short_of_target():
        nonlocal score, evaluating_seconds
        started = time.monotonic()
        if env_id not in HOPELESS_BELOW or (score := play(few)) >= HOPELESS_BELOW[env_id]:
            score = play(many)
        evaluating_seconds += time.monotonic() - started
        report(model, eval_return=score, evaluating_seconds=evaluating_seconds)
        return score < target

    model.learn(steps, Every(every, is_short_of_target))
    report(model, result={"reached_target": score >= target, "eval_return": score})


def matched(config):
    """Trains with our settings. Having no LayerNorm and no priorities, it does less work."""
    agent, collect, learn = config["agent"], config["collect"], config["learn"]
    instances = collect["collectors"] * collect["num_envs"]
    vector_steps = 8
    model = {"dqn": DQN, "td3": TD3}[agent["kind"]](
        "MlpPolicy",
        make_vec_env(config["env"]["id"], instances),
        policy_kwargs={"net_arch": agent["hidden"]},
        n_steps=agent["n_step"],
        learning_rate=learn["lr"],
        batch_size=learn["batch_size"],
        buffer_size=config["replay"]["capacity"],
        learning_starts=learn["start_rows"],
        train_freq=vector_steps,
        gradient_steps=round(
            vector_steps * instances * learn["samples_per_insert"] / learn["batch_size"]
        ),
        seed=config["seed"],
        device="cpu",
    )
    model.learn(config["steps"], Every(REPORT_STEPS, lambda: report(model)))
    report(model, result={"reached_target": False, "eval_return": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("zoo")
    mode.add_argument("env_id", choices=ZOO)
    mode.add_argument("seed", type=int)
    mode.add_argument("target", type=float)
    mode.set_defaults(train=zoo)
    mode = modes.add_parser("matched")
    mode.add_argument("config", type=json.loads)
    mode.set_defaults(train=matched)
    arguments = vars(parser.parse_args())
    torch.set_num_threads(arguments.pop("threads"))
    arguments.pop("train")(**arguments)


if __name__ == "__main__":
    main()
