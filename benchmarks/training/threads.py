"""Measures an offline run's updates a second, for each count of `learn.threads`."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.training.rates import in_rounds, measure, parser_for
from benchmarks.training.tables import print_table, spread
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
    arguments = parser_for(__doc__).parse_args()
    counts = [2**power for power in range(usable_cores().bit_length())]
    results = in_rounds(arguments, ENVS, lambda agent, seed: compare(agent, seed, counts))

    def row(agent: str, count: int) -> tuple[object, ...]:
        own, single = ([one[str(n)] for one in results[agent]] for n in (count, 1))
        rates = [one["updates_per_second"] for one in own]
        ratios = (rate / one["updates_per_second"] for rate, one in zip(rates, single, strict=True))
        cores = median(one["cores"] for one in own)
        return agent, count, spread(rates, ".0f"), spread(ratios, ".2f"), f"{cores:.1f}"

    print_table(
        ("Agent", "Threads", "Updates a second", "Against one", "Cores in use"),
        (row(agent, count) for agent in ENVS for count in counts),
    )


if __name__ == "__main__":
    main()
