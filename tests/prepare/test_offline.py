"""A run without new rows stays near its data, and lets go of it as its own rows come."""

import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Config, ExternalEnv, Job, load_policy
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.run import Run
from tests.support.commands import ROOT
from tests.support.simulators.basic import Counting

OFFLINE = {"collect.collectors": 0, "steps": None, "learner_steps": 300, "eval.episodes": 0}
OWN_AGENT = f"{ROOT}/examples/quantile_dqn.py:QuantileDQN"
CHOICE, CONTINUOUS = spaces.Discrete(3), spaces.Box(-1, 1, (1,))


class Costly(Counting):
    """One step. Action 0 costs 1, action 1 is free, and action 2 costs 5."""

    action_space = CHOICE

    def step(self, action):
        return np.zeros(1, np.float32), (-1.0, 0.0, -5.0)[action], True, False, {}


def recorded(folder, actions, reward=-1.0):
    """200 episodes of one step. Untried actions look better, since a new network gives about 0."""
    obs = np.zeros((200, 1))
    arrays = {"reward": np.zeros(200) + reward, "terminated": np.ones(200), **actions}
    np.savez(folder / "logs.npz", obs=obs, next_obs=obs, episode=np.arange(200), **arrays)
    return OFFLINE | {"preload": folder / "logs.npz", "learn.lr": 0.02}


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (CHOICE, {}),
        (CHOICE, {"agent.memory": 4}),
        (CONTINUOUS, {"agent.kind": "sac"}),
        (CONTINUOUS, {"agent.kind": "td3"}),
        (spaces.Tuple([CHOICE, CONTINUOUS]), {}),
    ],
    ids=["dqn", "memory", "sac", "td3", "mixed"],
)
def test_the_policy_stays_near_the_data_only_with_the_correction(
    trainer, name, url, tmp_path, space, settings
):
    continuous = np.linspace(-0.1, 0.1, 200)
    parts = {"action": np.zeros(200) if space == CHOICE else continuous}
    if isinstance(space, spaces.Tuple):
        parts = {"action.0": np.zeros(200), "action.1": continuous}
    # Within the data, more is better.
    rewards = np.resize([-0.75, -1.25, -1.25, -0.75], 200) + (space != CHOICE) * 0.05 * continuous
    settings = recorded(tmp_path, parts, rewards) | settings
    env, distances = ExternalEnv(Counting.observation_space, space), []
    for run, asked in ((name, {}), (f"{name}2", {"agent.offline": False})):
        trainer(env, settings | asked, run=run).train()
        action, _ = load_policy(run, url=url, home=tmp_path).step(np.float32([0]), None)
        distances.append(np.abs(np.hstack([*action] if len(parts) > 1 else [action])).max())
    assert distances[0] < 0.3 and distances[1] > 0.6


def test_online_it_keeps_the_data_and_passes_it_once_the_weight_has_faded(
    trainer, store, name, url, tmp_path
):
    trainer(Costly, recorded(tmp_path, {"action": np.zeros(200)})).train()
    online = {"steps": 1500, "learn.samples_per_insert": 8, "eval.episodes": 0}
    fading = {"agent.imitation": {"start": 5, "end": 0, "steps": 500}}
    for run, weight, action in ((f"{name}2", {"agent.imitation": 50}, 0), (f"{name}3", fading, 1)):
        with pytest.warns(UserWarning, match=r"replay\.demo_share: 0\.0 there, 0\.5 here"):
            trainer(Costly, online | weight | {"from_run": name}, run=run).train()
        assert load_policy(run, url=url, home=tmp_path).act(np.float32([0])) == action
        assert Table.open(store, run).demos().counters().size == 200
    *_, last = Job.attach(f"{name}2", url=url, home=tmp_path)
    assert "conservative_loss" in last.learner

    trainer(Costly, {"from_run": f"{name}3", "steps": 1}, run=f"{name}4").train()
    assert Run.open(store, f"{name}4").config.agent.imitation == 0


def test_a_weight_that_was_constant_offline_fades_online(trainer, new_run, name, tmp_path):
    offline = recorded(tmp_path, {"action": np.zeros(200)})
    trainer(Costly, offline | {"agent.imitation": 2, "learner_steps": 1}).train()
    with pytest.warns(UserWarning, match="replay.priority: false there, true here"):
        weight = new_run({"from_run": name}, Costly, f"{name}2").config.agent.imitation
    assert (weight.at(0, None), weight.at(50_000, None)) == (2, 0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [(OFFLINE, True), ({}, False), (OFFLINE | {"agent.kind": OWN_AGENT}, False)],
)
def test_it_is_on_for_a_built_in_agent_that_expects_no_rows(settings, expected):
    config = Config.load(env="CartPole-v1", preload="logs.npz", set=settings)
    assert plan(config).config.agent.offline is expected


@pytest.mark.parametrize(("key", "value"), [("agent.offline", True), ("agent.imitation", 2)])
def test_it_is_refused_for_your_own_agent(key, value):
    with pytest.raises(ValueError, match=f"{key} changes the loss of dqn"):
        plan(Config.load(env="CartPole-v1", set={"agent.kind": OWN_AGENT, key: value}))
