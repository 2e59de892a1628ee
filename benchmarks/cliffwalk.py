"""Compares prioritized with uniform sampling from a `Replay`, on Blind Cliffwalk.

The task is that of Schaul et al. 2016, "Prioritized Experience Replay". Of n states in a row, only
the last pays, and one wrong action ends the episode. The replay holds every action sequence, so a
single row among 2^(n+1) - 2 has a reward.
"""

import itertools
import tempfile
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow import Replay
from replayflow.pipeline.services.workspace import Workspace

SCHEMA = {"state": ((), "int64"), "action": ((), "int64")}
ALPHAS = {"uniform": 0.0, "prioritized": 1.0}
STEP_SIZE, TARGET_ERROR, LEAST_PRIORITY = 0.25, 1e-3, 1e-4


def right_action(state: int) -> int:
    return state % 2


def experience(n: int) -> NDArray[np.int64]:
    """The (state, action) pairs of all 2^n action sequences."""
    steps = []
    for actions in itertools.product((0, 1), repeat=n):
        for state, action in enumerate(actions):
            steps.append((state, action))
            if action != right_action(state):
                break
    return np.array(steps)


def updates_to_learn(replay: Replay, n: int, rng: np.random.Generator) -> int:
    """Counts the one-row updates until Q-learning is within `TARGET_ERROR` of the true values."""
    gamma = 1 - 1 / n
    true_q = np.zeros((n, 2))
    for state in range(n):
        true_q[state, right_action(state)] = gamma ** (n - 1 - state)
    states, actions = rng.permutation(experience(n)).T
    replay.add({"state": states, "action": actions})

    weights, bias, updates = rng.normal(0, 0.1, (n, 2)), rng.normal(0, 0.1), 0
    while np.mean((weights + bias - true_q) ** 2) >= TARGET_ERROR:
        batch = replay.sample(1)
        state, action = batch.data["state"].item(), batch.data["action"].item()
        if action != right_action(state):
            target = 0.0
        elif state == n - 1:
            target = 1.0
        else:
            target = gamma * (weights[state + 1].max() + bias)
        error = target - (weights[state, action] + bias)
        weights[state, action] += STEP_SIZE * error
        bias += STEP_SIZE * error
        replay.update_priorities(batch.keys, abs(error) + LEAST_PRIORITY)
        updates += 1
    return updates


def trial(url: str, n: int, alpha: float, seed: int) -> Line:
    """Counts the updates that one seed needs for `n` states, on a new replay."""
    name, rows = f"cliff-{n}-{alpha}-{seed}", 2 ** (n + 1) - 2
    with Replay.create(name, SCHEMA, capacity=rows, alpha=alpha, url=url, seed=seed) as replay:
        return {"updates": updates_to_learn(replay, n, np.random.default_rng([n, seed]))}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[6, 8, 10])
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Workspace(home=home, create=True) as workspace:
        for n, draws, seed in itertools.product(options.sizes, ALPHAS, range(options.seeds)):
            measure = partial(trial, workspace.store.url, n, ALPHAS[draws], seed)
            options.journal.once(measure, states=n, draws=draws, seed=seed)
    print_tables("cliffwalk", options.journal)


if __name__ == "__main__":
    main()
