"""The search for sparse rewards, and excursions, which both hold random actions."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

from replayflow.pipeline.roles.collect.holding import Excursions, RewardSearch
from replayflow.pipeline.spaces.spaces import Spaces

COUNT, BOX = 4, gym_spaces.Box(-2, 2, (1,))


def search_in(action_space, observation_space=BOX, steps=1000):
    spaces = Spaces.of(observation_space, action_space)
    return RewardSearch(spaces, COUNT, steps, np.random.default_rng(0))


def steered(search, run_steps=0, times=4000):
    """Returns what the search makes of the action 0, in the shape (times, instances)."""
    own = np.zeros((COUNT, 1), np.float32)
    return np.array([search.steer(own, {}, run_steps)[:, 0] for _ in range(times)])


def test_instances_hold_actions_for_their_share_of_the_steps_which_fades():
    actions = steered(search_in(BOX))
    assert (actions != 0).mean(axis=0) == pytest.approx([0.64, 0.36, 0.16, 0.04], abs=0.07)
    held = actions[:-1] != 0
    assert (actions[1:] == actions[:-1])[held].mean() > 0.85
    assert np.abs(actions).max() == 2 and (np.abs(actions[:-1][held]) == 2).mean() > 0.5
    assert (steered(search_in(BOX), 500)[:, 0] != 0).mean() == pytest.approx(0.32, abs=0.07)
    assert not steered(search_in(BOX), 1000, 100).any()


@pytest.mark.parametrize(
    ("reward", "terminated", "goes_on"),
    [(-1, False, True), (1e-9, False, False), (-1, True, False)],
)
def test_it_ends_once_rewards_or_terminations_have_been_found(reward, terminated, goes_on):
    search, ones = search_in(BOX), np.ones(COUNT, bool)
    for _ in range(5):
        assert steered(search, times=100).any()
        search.see(SimpleNamespace(valid=ones, terminated=ones & terminated, reward=ones * reward))
    assert steered(search, times=100).any() == goes_on


@pytest.mark.parametrize(("tells_states_apart", "goes_on"), [(False, True), (True, False)])
def test_it_ends_on_dense_costs_but_not_on_the_cost_of_an_action(tells_states_apart, goes_on):
    search, ones = search_in(BOX), np.ones(COUNT, bool)
    for state in range(200):
        reward = -(steered(search, times=1)[0] ** 2) - state * tells_states_apart
        search.see(SimpleNamespace(valid=ones, terminated=~ones, reward=reward))
    assert steered(search, times=100).any() == goes_on


def test_a_held_action_is_dropped_when_it_becomes_illegal():
    action = gym_spaces.Dict(choice=gym_spaces.Discrete(3, start=5), force=BOX)
    search = search_in(action, gym_spaces.Dict(x=BOX, action_mask=gym_spaces.MultiBinary(3)))
    rng, choices = np.random.default_rng(1), []
    own = {"choice": np.full(COUNT, 5), "force": np.zeros((COUNT, 1), np.float32)}
    for _ in range(300):
        mask = rng.random((COUNT, 3)) < [1, 0.8, 0.8]
        choices.append(search.steer(own, {"obs.action_mask": mask}, 0)["choice"])
        assert mask[np.arange(COUNT), choices[-1] - 5].all()
    assert set(np.ravel(choices)) == {5, 6, 7}


def excursions_from(own, action_space, run_steps, times=20_000):
    """Returns what excursions make of the action `own`, at each of so many steps."""
    actions = Spaces.of(BOX, action_space).actions
    excursions = Excursions(actions, COUNT, 0.15, np.random.default_rng(0))
    return [excursions.steer(own, run_steps) for _ in range(times)]


def test_an_excursion_holds_one_element_anywhere_in_its_range_for_the_given_share():
    own, space = np.full((COUNT, 3), 5, np.float32), gym_spaces.Box(2, 8, (3,))
    actions = np.array(excursions_from(own, space, 25_000))
    is_held = actions != 5
    assert is_held.sum(axis=2).max() == 1
    assert is_held.any(axis=2).mean(axis=0) == pytest.approx([0.32, 0.18, 0.08, 0.02], abs=0.025)
    assert is_held.mean(axis=(0, 1)) == pytest.approx([0.05] * 3, abs=0.01)
    assert np.quantile(actions[is_held], [0, 0.25, 1]) == pytest.approx([2, 3.5, 8], abs=0.2)
    assert (actions[1:] == actions[:-1])[is_held[:-1]].mean() > 0.8
    assert (own == 5).all()


def test_a_run_begins_without_excursions():
    assert not np.any(excursions_from(np.zeros((COUNT, 1), np.float32), BOX, 24_999, 200))


def test_an_excursion_leaves_the_discrete_parts_alone():
    space = gym_spaces.Dict(choice=gym_spaces.Discrete(3, start=5), force=BOX)
    own = {"choice": np.full(COUNT, 6), "force": np.zeros((COUNT, 1), np.float32)}
    actions = excursions_from(own, space, 25_000, 200)
    assert np.any([action["force"] for action in actions])
    assert all((action["choice"] == 6).all() for action in actions)
