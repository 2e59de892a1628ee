"""The returns and the results of episodes with several agents."""

from contextlib import closing

import pytest

from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.roles.evaluate.conditions import record_to_score
from replayflow.pipeline.roles.evaluate.controllers import Random
from replayflow.pipeline.roles.evaluate.playing import Player
from tests.support.instances import planned
from tests.support.simulators.agents import Nim, Shifts


def played(env, settings):
    with closing(Player(planned(env, settings), 2)) as player:
        return player.play(Random(), range(4))


def results(episodes):
    return {tuple(one.info_sums[name] for name in GAME_RESULTS) for one in episodes}


def test_a_player_that_leaves_early_is_held_against_the_others_whole_returns():
    # It earns 23 to 25, while the others have 3 and 22 by then, and 10 and 69 or more in the end.
    assert results(played(Shifts, {"env.agents": "a1", "env.game": True})) == {(0, 0, 1)}


def test_a_game_that_is_cut_off_is_judged_as_it_stands():
    assert results(played(Nim, {"env.kwargs.pile": 8, "eval.max_episode_steps": 1})) == {(0, 1, 0)}


class Returning(Shifts):
    """Agent 1 comes back after the third move. Every action earns 1."""

    def step(self, actions):
        obs, _, terminations, truncations, infos = super().step(actions)
        if self.moves == 3:
            self.agents = sorted([*self.agents, "a1"])
            obs = self.observe(self.agents)
        return obs, dict.fromkeys(actions, 1), terminations, truncations, infos


def test_an_agent_that_comes_back_keeps_its_later_rewards():
    episodes = played(Returning, {"env.agents": "a1", "env.others": "random"})
    assert {(one.total_reward, one.length) for one in episodes} == {(3, 3)}


@pytest.mark.parametrize(
    ("env", "change", "message"),
    [
        (Shifts, "eval.opponent=random", "eval.opponent has nobody to play"),
        (Shifts, "env.agents=[a1]", "Nobody plays a0, a2"),
        (Nim, "eval.opponent=self", "against itself says nothing"),
    ],
)
def test_an_evaluation_refuses_what_training_would(env, change, message):
    with pytest.raises(ValueError, match=message):
        record_to_score(planned(env), [change], 2)
