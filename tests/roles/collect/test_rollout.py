"""A rollout by itself, with no run and no Redis, on values worked out on paper."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.roles.collect.rollout import Behaviour, Rollout
from replayflow.pipeline.rows.n_step import NStep
from tests.support.simulators.basic import Counting, Masked

EXPLORING = Behaviour(np.float32([0.25, 0.75]), warming_up=False, run_steps=0)


class Parity:
    """Takes the action 1 at an odd count, and 0 at an even one."""

    def __init__(self):
        self.explorations = []

    def act(self, obs, exploration):
        self.explorations.append(exploration.tolist())
        return obs["obs"][:, 0].astype(int) % 2


class Summing(Parity):
    """Has memory. Its state is the sum of the episode's observations, then the last action."""

    def __init__(self):
        super().__init__()
        self.states = []

    def recall(self, obs, state):
        state = np.zeros((2, 3), np.float32) if state is None else state.copy()
        self.states.append(state[1].tolist())
        state[:, 0] += obs["obs"][:, 0]
        return obs, state


def count_reached(obs, action, next_obs, info):
    return next_obs


class Loop:
    """A rollout in two instances, whose episodes pay 1, 2, 4 and so on.

    The first terminates after 2 steps and the second is truncated after 4. Rows have 2 steps, and
    gamma is 0.5.
    """

    def __init__(self, policy, env=Counting, mode="Disabled", search_steps=0):
        makers = [lambda: env(2, True), lambda: env(4, False)]
        self.stepper = Stepper(SyncVectorEnv(makers, autoreset_mode=mode), EnvSettings(), 0)
        spaces, rng = self.stepper.spaces, np.random.default_rng(0)
        metrics = CustomMetrics([f"{__name__}:count_reached"], spaces)
        self.rollout = Rollout(policy, spaces, 2, NStep(0.5, 2), metrics, rng, search_steps)

    def play(self, steps, behaviour=EXPLORING):
        actions = []
        for _ in range(steps):
            actions.append(self.rollout.choose(self.stepper.obs, behaviour))
            self.rollout.observe(self.stepper.step(actions[-1]))
        return np.array(actions)


def listed(block):
    """Returns (obs, action, reward, next_obs, discount) for each row."""
    columns = ("obs", "action", "reward", "next_obs", "discount")
    return list(zip(*(block.rows[name].ravel().tolist() for name in columns), strict=True))


def test_a_block_holds_the_rows_steps_episodes_and_measurements_of_its_steps():
    loop = Loop(policy := Parity())
    loop.play(3)
    assert loop.rollout.ready_rows == 4
    block = loop.rollout.take()
    assert listed(block) == [
        *[(0, 0, 1 + 2 / 2, 2, 0), (1, 1, 2, 2, 0)],
        *[(0, 0, 1 + 2 / 2, 2, 0.25), (1, 1, 2 + 4 / 2, 3, 0.25)],
    ]
    assert (block.env_steps, block.episodes) == (6, [Episode(1 + 2, 2, None)])
    assert block.metrics == {"count_reached": ((1 + 2 + 1) + (1 + 2 + 3), 6)}
    measured = [block.reading[key] for key in ("reward_min", "reward_max", "exploration")]
    assert measured == [1, 4, 0.5]
    assert policy.explorations == [[0.25, 0.75]] * 3


def test_a_cut_off_gives_the_open_rows_as_truncated_and_no_step_counts_twice():
    loop = Loop(Parity())
    loop.play(3)
    loop.rollout.take()
    loop.rollout.cut_off()
    block = loop.rollout.take()
    assert listed(block) == [(0, 0, 1, 1, 0.5), (2, 0, 4, 3, 0.5)]
    assert (block.env_steps, block.episodes) == (0, [])


def test_a_step_that_only_resets_an_instance_is_not_counted():
    loop = Loop(Parity(), mode="NextStep")
    loop.play(3)
    assert loop.rollout.take().env_steps == 2 + 3


def test_the_warm_up_takes_legal_random_actions_and_reports_no_exploration():
    loop = Loop(policy := Parity(), Masked)
    actions = loop.play(20, EXPLORING._replace(warming_up=True))
    assert set(actions.ravel()) == {10, 12}
    assert policy.explorations == [] and "exploration" not in loop.rollout.take().reading


def test_the_recurrent_state_runs_through_an_episode_and_ends_with_it():
    loop = Loop(policy := Summing())
    loop.play(6)
    episode = [[0, 0, 0], [0, 1, 0], [0 + 1, 0, 1], [0 + 1 + 2, 1, 0]]
    assert policy.states == episode + episode[:2]
    loop.rollout.cut_off()
    loop.play(1)
    assert policy.states[-1] == [0, 0, 0]


@pytest.mark.parametrize(
    ("search_steps", "run_steps", "holds"), [(0, 0, False), (100, 0, True), (100, 100, False)]
)
def test_random_actions_are_held_only_within_the_search(search_steps, run_steps, holds):
    loop = Loop(Parity(), search_steps=search_steps)
    behaviour = EXPLORING._replace(run_steps=run_steps)
    # The policy itself takes the action 0 at an episode's start.
    assert np.any([loop.rollout.choose(loop.stepper.obs, behaviour) for _ in range(300)]) == holds
