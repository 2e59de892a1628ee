"""Double DQN on CartPole in a loop of your own, with only `Replay` from replayflow."""

import copy
import tempfile

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from replayflow import Replay

SCHEMA = {
    "obs": ((4,), "float32"),
    "action": ((), "int64"),
    "reward": ((), "float32"),
    "next_obs": ((4,), "float32"),
    "discount": ((), "float32"),
}
GAMMA, EPSILON, WARM_UP_STEPS, MOST_STEPS, GOAL = 0.99, 0.05, 1_000, 50_000, 400


def train(replay: Replay) -> None:
    """Steps CartPole and learns from `replay` in turn, until ten episodes average `GOAL`."""
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)
    q = nn.Sequential(
        *(nn.Linear(4, 64), nn.LayerNorm(64), nn.ReLU()),
        *(nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()),
        nn.Linear(64, 2),
    )
    target = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), 1e-3, fused=True)
    batches = replay.stream(128, beta=0.4)
    obs, _ = env.reset(seed=0)
    returns = [0.0]

    for step in range(1, MOST_STEPS + 1):
        explore = step < WARM_UP_STEPS or rng.random() < EPSILON
        action = int(rng.integers(2) if explore else q(torch.from_numpy(obs)).argmax())
        next_obs, reward, terminated, truncated, _ = env.step(action)
        row = {"obs": obs, "action": action, "reward": float(reward), "next_obs": next_obs}
        # With no priority given, a row gets a current maximum, so it is soon sampled.
        replay.add({**row, "discount": 0.0 if terminated else GAMMA})
        obs = next_obs
        returns[-1] += float(reward)
        if terminated or truncated:
            recent = np.mean(returns[-10:])
            if len(returns) % 20 == 0 or recent >= GOAL:
                print(f"step {step:>6,}: mean return {recent:.0f}")
            if recent >= GOAL:
                return
            obs, _ = env.reset()
            returns.append(0.0)
        if step < WARM_UP_STEPS:
            continue

        batch = next(batches)
        rows = {name: torch.from_numpy(values) for name, values in batch.data.items()}
        with torch.no_grad():
            best = q(rows["next_obs"]).argmax(1, keepdim=True)
            later = target(rows["next_obs"]).gather(1, best)[:, 0]
        wanted = rows["reward"] + rows["discount"] * later
        got = q(rows["obs"]).gather(1, rows["action"][:, None])[:, 0]
        losses = nn.functional.huber_loss(got, wanted, reduction="none")
        optimizer.zero_grad()
        (torch.from_numpy(batch.weights) * losses).mean().backward()
        optimizer.step()
        replay.update_priorities(batch.keys, (got - wanted).detach().abs().numpy() + 1e-3)
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), q.parameters(), strict=True):
                slow.lerp_(fast, 0.02)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # Give a lasting home or a `url`, and other processes can `Replay.open("cartpole")`.
    with (
        tempfile.TemporaryDirectory() as home,
        Replay.create("cartpole", SCHEMA, capacity=MOST_STEPS, home=home) as replay,
    ):
        train(replay)
