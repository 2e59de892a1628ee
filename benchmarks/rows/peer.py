"""Trains Stable-Baselines3's SAC with hindsight, until an evaluation reaches a success rate.

It takes the sizes of its networks and batches from what `replayflow config --json` printed, and its
settings for hindsight from RL Zoo. Its evaluations are left out of its time.
"""

import argparse
import json
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC, HerReplayBuffer

from benchmarks.training.peer import EPISODES, Every


def success_rate(model, envs, seed):
    """The share of successes in the first episode of each of `envs`."""
    obs, _ = envs.reset(seed=seed)
    outcomes = np.full(envs.num_envs, np.nan)
    while np.isnan(outcomes).any():
        obs, _, terminated, truncated, info = envs.step(model.predict(obs, deterministic=True)[0])
        if (ended := (terminated | truncated) & np.isnan(outcomes)).any():
            outcomes[ended] = info["success"][ended]
    return outcomes.mean()


def train(config, target, every):
    """Trains with an evaluation `every` so many steps, and returns the score and the cost."""
    env_id, seed = config["env"]["id"], config["seed"]
    model = SAC(
        "MultiInputPolicy",
        gymnasium.make(env_id),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4, "goal_selection_strategy": "future"},
        policy_kwargs={"net_arch": config["agent"]["hidden"]},
        batch_size=config["learn"]["batch_size"],
        learning_rate=1e-3,
        gamma=0.95,
        learning_starts=1000,
        buffer_size=config["steps"],
        seed=seed,
        device="cpu",
    )
    began, score = time.process_time(), 0.0
    envs = gymnasium.make_vec(env_id, EPISODES, "sync")
    evaluating = time.process_time() - began

    def is_short_of_target():
        nonlocal score, evaluating
        began = time.process_time()
        score = success_rate(model, envs, seed * 10**6 + model.num_timesteps)
        evaluating += time.process_time() - began
        return score < target

    model.learn(config["steps"], Every(every, is_short_of_target))
    spent = {"env_steps": model.num_timesteps, "cpu_seconds": time.process_time() - evaluating}
    return {"score": score, **spent, "passed": spent if score >= target else None}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=json.loads)
    parser.add_argument("target", type=float)
    parser.add_argument("every", type=int)
    torch.set_num_threads(1)
    print(json.dumps(train(**vars(parser.parse_args()))))
