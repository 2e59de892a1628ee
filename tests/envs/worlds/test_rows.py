"""The rows of environments with several agents, against those worked out on paper."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.utils import parallel_to_aec

from replayflow.pipeline.model.recurrent_state import STATE, RecurrentStates
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.roles.collect.rollout import Behaviour, Rollout
from replayflow.pipeline.roles.evaluate.others import find_others
from replayflow.pipeline.roles.evaluate.playing import open_env
from tests.support.instances import idle, planned, started
from tests.support.simulators.agents import Nim, Shifts

TAKE_ONE = "tests.support.simulators.agents:take_one"
BOTH_SIDES = {"env.game": False, "env.kwargs": {"pile": 5, "toll": 0.25}}


class Idle:
    """A policy that always takes the action 0."""

    def act(self, obs, exploration):
        return np.zeros(len(exploration), int)


def collected(env, changes, steps, num_envs=1, policy=None):
    """The block that a collector would send after `steps` steps of the action 0."""
    record = planned(env, {"agent.gamma": 0.5, "agent.n_step": 1, "env.check": False} | changes)
    others, rng = find_others(record.config.env.others, None), np.random.default_rng(0)
    with (
        closing(open_env(record, num_envs, 0, others=others)) as stepper,
        record.open_adder(rng, stepper) as adder,
    ):
        metrics = CustomMetrics(record.config.metrics.custom, record.spaces)
        rollout = Rollout(policy or Idle(), record.spaces, num_envs, adder, metrics, rng)
        behaviour = Behaviour(np.zeros(num_envs, np.float32), False, 0)
        for _ in range(steps):
            rollout.observe(stepper.step(rollout.choose(stepper.obs, behaviour)))
        return rollout.take()


def table(block):
    fields = (block.rows[name].tolist() for name in ("obs", "reward", "next_obs", "discount"))
    return sorted(zip(*fields, strict=True))


def test_a_move_runs_to_the_same_players_next_turn_and_the_loser_gets_its_last_reward():
    # The piles are 5 (x), 4 (o), 3 (x), 2 (o), 1 (x). o's toll for x's first move precedes its own.
    block = collected(Nim, BOTH_SIDES, steps=5)
    assert table(block) == [
        (1, 1.0, 0, 0.0),
        (2, -0.75, 0, 0.0),
        (3, 0.25, 1, 0.5),
        (4, 0.25, 2, 0.5),
        (5, 0.25, 3, 0.5),
    ]
    (episode,) = block.episodes
    assert (episode.total_reward, episode.length, block.env_steps) == ((1.5 - 0.25) / 2, 5, 5)


def test_a_return_of_two_steps_sums_one_players_own_rewards():
    assert table(collected(Nim, BOTH_SIDES | {"agent.n_step": 2}, steps=5)) == [
        (1, 1.0, 0, 0.0),
        (2, -0.75, 0, 0.0),
        (3, 0.25 + 0.5, 0, 0.0),
        (4, 0.25 - 0.375, 0, 0.0),
        (5, 0.25 + 0.125, 1, 0.25),
    ]


def test_a_game_seats_the_policy_on_each_side_in_turn_and_the_opponent_gives_no_rows():
    block = collected(Nim, {"env.kwargs.pile": 5, "env.others": TAKE_ONE}, steps=5)
    assert block.rows["obs"].tolist() == [5, 3, 1, 4, 2]
    assert block.rows["reward"].tolist() == [0, 0, 1, 0, -1]
    assert [(one.total_reward, one.length) for one in block.episodes] == [(1, 3), (-1, 2)]


def test_an_episode_that_ends_before_the_policys_turn_counts_and_gives_no_row():
    block = collected(Nim, {"env.kwargs.pile": 1, "env.others": TAKE_ONE}, steps=4)
    assert [one.total_reward for one in block.episodes] == [1, -1, 1, -1]
    assert table(block) == [(1, 1.0, 0, 0.0)] * 2


SHIFT_ROWS = [
    *(([0, t], t + 1, [0, t + 1], 0.5) for t in range(4)),  # It is truncated, so it bootstraps.
    ([1, 0], 11, [1, 1], 0.5),
    ([1, 1], 12, [1, 2], 0.0),
    *(([2, t], 21 + t, [2, t + 1], 0.5) for t in (1, 2, 3)),
]


@pytest.mark.parametrize("changes", [{}, {"env.exclusive": "process"}])
def test_an_agent_that_leaves_early_ends_its_own_episode_and_one_that_joins_begins_its_own(changes):
    block = collected("tests.support.simulators.agents:Shifts", changes, steps=9)
    assert table(block) == SHIFT_ROWS
    assert [(one.total_reward, one.length) for one in block.episodes] == [((10 + 23 + 69) / 3, 9)]


class Steady(Shifts):
    """PettingZoo's conversion wants a reward for the agent that joins."""

    render_mode = None

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, dict.fromkeys(obs, 0) | rewards, *rest


def test_the_other_interface_gives_the_same_rows():
    assert table(collected(lambda: parallel_to_aec(Steady()), {}, steps=9)) == SHIFT_ROWS


@settings(max_examples=12, deadline=None, derandomize=True)
@given(n_step=st.integers(1, 4), num_envs=st.integers(1, 3), episodes=st.integers(1, 2))
def test_n_step_rows_are_those_of_each_agent_alone(n_step, num_envs, episodes):
    expected = []
    for agent in range(3):
        own = [row for row in SHIFT_ROWS if row[0][0] == agent]
        for first in range(len(own)):
            span = own[first : first + n_step]
            reward = sum(0.5**k * row[1] for k, row in enumerate(span))
            expected.append((span[0][0], reward, span[-1][2], 0.5 ** (len(span) - 1) * span[-1][3]))
    block = collected(Shifts, {"agent.n_step": n_step}, 9 * episodes, num_envs)
    assert table(block) == sorted(expected * num_envs * episodes)


def test_agents_that_do_not_learn_give_no_rows():
    block = collected(Shifts, {"env.agents": ["a1"], "env.others": TAKE_ONE}, steps=4)
    assert table(block) == sorted([row for row in SHIFT_ROWS if row[0][0] == 1] * 2)
    assert [one.total_reward for one in block.episodes] == [23, 23]


def test_a_time_limit_truncates_every_agent():
    block = collected(Shifts, {"env.max_episode_steps": 1}, steps=2)
    assert table(block) == [([0, 0], 1, [0, 1], 0.5), ([1, 0], 11, [1, 1], 0.5)]


@pytest.mark.parametrize(("mask", "field"), [("obs", "obs.action_mask"), ("info", "action_mask")])
def test_a_player_that_is_truncated_out_of_turn_is_left_a_choice(mask, field):
    kwargs = {"pile": 3, "mask": mask, "toll": 0.25}
    changes = {"env.game": False, "env.kwargs": kwargs, "env.max_episode_steps": 1}
    rows = collected(Nim, changes, steps=2).rows
    assert rows[f"next_{field}"].tolist() == [[1, 0], [1, 1]]
    assert (rows["reward"].tolist(), rows["discount"].tolist()) == ([0.25, 0], [0.5, 0.5])


class Summing(Idle):
    """Its recurrent state is the sum of all the observations that it has seen."""

    def __init__(self):
        self.seen = []

    def recall(self, obs, state):
        state = np.zeros((len(obs["obs"]), 4), np.float32) if state is None else state.copy()
        state[:, :2] += obs["obs"]
        self.seen.append(state[0, :2].tolist())
        return obs, state


def test_each_agent_has_its_own_recurrent_state():
    stepper, policy = started(Shifts, num_envs=1), Summing()
    states = RecurrentStates(stepper.spaces.actions)
    for _ in range(18):
        states.see(policy, stepper.obs)
        states.follow(idle(stepper))
    by_move = [[0, 0], [1, 0]], [[0, 1], [2, 1], [2, 1]], [[0, 3], [4, 3]], [[0, 6], [6, 6]]
    assert policy.seen == [state for move in by_move for state in move] * 2


def test_a_sequence_follows_one_agent_and_begins_with_its_state():
    memory = {"agent.memory": 1, "replay.sequence": 2, "replay.burn_in": 0}
    rows = collected(Shifts, memory, steps=9, policy=Summing()).rows
    own = rows["obs"][:, 0, 0] == 2
    assert rows["obs"][own].tolist() == [[[2, 1], [2, 2], [2, 3]], [[2, 2], [2, 3], [2, 4]]]
    assert rows[STATE][own, :2].tolist() == [[0, 0], [2, 1]]


def moves_made(obs, action, next_obs, info):
    return (next_obs - obs)[:, 1] * info["cost"] + (next_obs - obs)[:, 0]


def test_the_users_metrics_see_each_agents_own_transitions():
    block = collected(Shifts, {"metrics.custom": [moves_made]}, steps=9)
    assert block.metrics == {"moves_made": (9, 9)}
