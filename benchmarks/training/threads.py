"""Measures an offline run's updates a second, for each count of `learn.threads`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.training.rates import in_rounds, measure
from replayflow.pipeline.services.cores import usable_cores

ROWS, UPDATES = 100_000, 3000
SETTINGS = ("agent.hidden=[256, 256]", "learn.batch_size=256", "collect.collectors=0")
ENVS = {"TD3": "Pendulum-v1", "DQN": "Acrobot-v1"}


def write_rows(file: Path, agent: str) -> None:
    """Writes random steps that fit the spaces of the agent's environment."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.uniform(-1, 1, (2, ROWS, 3 if agent == "TD3" else 6))
    action = rng.uniform(-2, 2, (ROWS, 1)) if agent == "TD3" else rng.integers(3, size=ROWS)
    ends = np.zeros(ROWS, bool)
    np.savez(file, obs=obs, action=action, reward=obs[:, 0], next_obs=next_obs, terminated=ends)


def compare(agent: str, seed: int, counts: list[int]) -> dict:
    with TemporaryDirectory() as folder:
        write_rows(file := Path(folder, "rows.npz"), agent)
        flags = [word for one in (*SETTINGS, "env.check=false") for word in ("--set", one)]
        arguments = (ENVS[agent], "--local", "--preload", file, "--seed", seed, *flags)
        limit = ("--learner-steps", 100 * UPDATES)
        return {
            str(count): measure((*arguments, *limit, "--set", f"learn.threads={count}"), UPDATES)
            for count in counts
        }


def main() -> None:
    counts = [2**power for power in range(usable_cores().bit_length())]
    in_rounds("threads", __doc__, ENVS, lambda agent, seed: compare(agent, seed, counts))


if __name__ == "__main__":
    main()
