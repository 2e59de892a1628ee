"""What is made of an environment with several agents at a run's start, and what is refused."""

import numpy as np
import pytest

from replayflow import validate_env
from replayflow.pipeline.envs.worlds.facts import judge
from tests.support.commands import ROOT
from tests.support.instances import planned
from tests.support.simulators.agents import Foreman, Nim, Pennies, Shifts

PARTNERS = {"env.agents": "x", "env.others": "random", "eval.opponent": "random"}
PARTNERS |= {"env.kwargs.prizes": [1, 1]}


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Nim, {}, (True, "self", "random")),
        (Nim, {"env.kwargs.prizes": [1, 1]}, (False, None, None)),
        (Nim, {"env.game": False}, (False, None, None)),
        (Nim, {"env.agents": ["o"], "env.others": "random"}, (True, "random", "random")),
        (Nim, PARTNERS, (False, "random", "random")),
        (Pennies, {}, (True, "self", "random")),
        (Shifts, {}, (False, None, None)),
        (Shifts, {"env.agents": ["a0"], "env.others": "self"}, (False, "self", "random")),
        (Foreman, {"env.agents": ["a1", "a2"], "env.others": "random"}, (False, "random", None)),
    ],
)
def test_opponents_play_themselves_and_a_team_does_not(env, settings, expected):
    config = planned(env, settings).config
    assert (config.env.game, config.env.others, config.eval.opponent) == expected
    assert bool(config.learn.snapshot_every) == (config.env.others == "self")


@pytest.mark.parametrize(("prizes", "is_game"), [([0, 0], True), ([1, 0], True), ([2, 1], False)])
def test_a_guess_comes_with_a_warning(prizes, is_game):
    with pytest.warns(UserWarning, match="If they are a team, set env.game=false"):
        assert planned(Nim, {"env.kwargs.prizes": prizes}).config.env.game == is_game


@pytest.mark.parametrize(
    ("returns", "is_duel", "rivalry"),
    [
        ([[0.9, -1.1], [-1.1, 0.9], [-0.2, -0.2]], True, "likely opponents"),
        ([[-3, -5], [-4, -1]], True, "likely a team"),
        ([[2, -1, -1], [0, 0, 0]], False, "opponents"),
        ([[1, 0], [0, 1]], False, "separate"),
        ([[0, 0]], False, "likely a team"),
        ([[2, 2], [0, 0]], True, "one team"),
    ],
)
def test_rivalry_is_judged_by_the_returns(returns, is_duel, rivalry):
    assert judge(np.array(returns, float), is_duel) == rivalry


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Foreman, {}, r"(?s)a0: .*Discrete\(3\).*a1, a2: .*env.agents=\[a1, a2\].*env.others"),
        (Foreman, {"env.agents": ["a0"]}, "Nobody plays a1, a2"),
        (Foreman, {"env.agents": ["a0"], "env.others": "self"}, "cannot play a1, a2"),
        (Shifts, {"env.agents": ["a3"]}, "no agent 'a3'.* a0, a1, a2"),
        (Shifts, {"env.others": "random"}, "env.others has nobody to play"),
        (Shifts, {"eval.opponent": "random"}, "eval.opponent has nobody to play"),
        (Shifts, {"replay.hindsight": 4}, "replay.hindsight=4 cannot apply.*PettingZoo"),
        (Shifts, {"env.wrappers": ["gymnasium.wrappers:ClipAction"]}, "is PettingZoo's"),
        (Nim, {"eval.opponent": "self"}, "against itself says nothing"),
        (Nim, {"learn.snapshot_every": None}, "needs learn.snapshot_every"),
        ("CartPole-v1", {"env.others": "random"}, "env.others applies only to a PettingZoo"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(env, settings, message):
    with pytest.raises(ValueError, match=message):
        planned(env, settings)


def test_one_simulator_cannot_have_two_opponents():
    with pytest.raises(ValueError, match=r"eval\.opponent would need another"):
        planned("tests.support.simulators.agents:Nim", {"env.exclusive": "machine"})


class Vanishing(Shifts):
    def step(self, actions):
        obs, rewards, terminations, *rest = super().step(actions)
        return obs, rewards, dict.fromkeys(terminations, False), *rest


class Unpaid(Shifts):
    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, {}, *rest


class OldStyle(Shifts):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class Undead(Nim):
    def _was_dead_step(self, action):
        pass


class Sharing(Shifts):
    clock = [0]  # noqa: RUF012
    moves = property(lambda self: self.clock[0], lambda self, now: self.clock.insert(0, now % 5))

    def step(self, actions):
        self.moves += 1
        flags = dict.fromkeys(self.agents, False)
        return self.observe(self.agents), flags, flags, flags, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Vanishing, "'a1' has left env.agents, but is neither terminated nor truncated"),
        (Unpaid, "the reward of 'a0' is None"),
        (OldStyle, "reset must return observations, infos"),
        (Undead, r"step\(None\) has not removed"),
        (Sharing, "instances share state"),
    ],
)
def test_a_fault_of_the_environment_is_named(env, message):
    with pytest.raises(ValueError, match=message):
        validate_env(env)


@pytest.mark.parametrize(
    ("env", "gamma"),
    [
        (Nim, 0.8),
        (f"{ROOT}/examples/rovers.py:Rovers", 0.9),
        (Shifts, 0.99),  # An agent terminates, so a skilled one's episodes may be longer.
    ],
)
def test_the_horizon_follows_an_episodes_length_where_that_is_known(env, gamma):
    assert planned(env).config.agent.gamma == gamma
