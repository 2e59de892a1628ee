"""Trains the defaults on environments with several agents: two teams, and two games."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from pettingzoo.classic.tictactoe.tictactoe import raw_env

from benchmarks.training.cases import Case, compare, run_cases
from replayflow import load_policy
from replayflow.pipeline.roles.evaluate.policy import Policy

WEIGHTS = {"best": "trial", "last": "trial@last"}
PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
"""The direction of each of `simple_spread`'s actions."""


def nearest_site(obs: Any) -> int:
    """The rovers' rule in `simple_spread`: it pushes towards the nearest site, and brakes in time.

    An agent that coasts goes on for 0.4 times its velocity, and one push moves it 0.2 further.
    """
    sites = obs[4:10].reshape(3, 2)
    left = sites[np.linalg.norm(sites, axis=1).argmin()] - 0.4 * obs[:2]
    return int(np.linalg.norm(left - 0.2 * PUSHES, axis=1).argmin())


def lines_lost(home: str) -> dict[str, float]:
    """The share of all lines of tic-tac-toe that the weights lose, from their worse side."""

    def results(game: Any, policy: Policy, side: str) -> Iterator[float]:
        if game.terminations[side]:
            yield game.rewards[side]
            return
        obs, is_own = game.observe(game.agent_selection), game.agent_selection == side
        for move in [policy.act(obs)] if is_own else np.flatnonzero(obs["action_mask"]):
            (after := copy.deepcopy(game)).step(move)
            yield from results(after, policy, side)

    (game := raw_env()).reset()
    policies = {key: load_policy("trial", key, home=home) for key in WEIGHTS}
    return {
        key: max(float(np.mean([one < 0 for one in results(game, policy, s)])) for s in game.agents)
        for key, policy in policies.items()
    }


def games_won(home: str) -> dict[str, float]:
    """The share of its games of Connect Four that the weights win against the example's player."""
    scores = compare(home, WEIGHTS, "--set", "eval.opponent=examples/connect_four.py:tactician")
    return {key: score["info"]["game.wins"]["share"] for key, score in scores.items()}


ROVERS = Case("examples/rovers.py:Rovers", 500_000, title="Rovers", rule="examples/rovers.py:rule")
SPREAD = Case(
    "mpe2.simple_spread.simple_spread:parallel_env",
    500_000,
    title="simple_spread",
    rule="benchmarks.training.agents:nearest_site",
)
TIC_TAC_TOE = Case(
    "pettingzoo.classic.tictactoe.tictactoe:env", 200_000, title="Tic-tac-toe", measure=lines_lost
)
CONNECT_FOUR = Case(
    "examples/connect_four.py:env", 800_000, title="Connect Four", measure=games_won
)
CASES = [ROVERS, SPREAD, TIC_TAC_TOE, CONNECT_FOUR]


def main() -> None:
    run_cases("agents", __doc__, CASES)


if __name__ == "__main__":
    main()
