"""An agent with memory, from its sequences to its exports."""

import json
import pickle
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from replayflow import Actor, Config, ExternalEnv, Trainer, load_policy
from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.evaluate.exporting import export
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.roles.evaluate.playing import open_env
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.commands import ROOT
from tests.support.models import stacked
from tests.support.probes import stored_rows
from tests.support.simulators.basic import Counting, Masked

MEMORY = {"agent.memory": 8, "agent.hidden": [16], "replay.sequence": 4, "learn.batch_size": 8}
ROBOT = ExternalEnv(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3, start=1))


class Cue(Counting):
    """Shows a sign, then nothing. Naming that sign at the third step earns 1."""

    observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, **arguments):
        super().reset(**arguments)
        self.cue = self.np_random.integers(2)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.count += 1
        ended = self.count == 3
        return np.zeros(1, np.float32), float(ended and action == self.cue), ended, False, {}


class Everything(Counting):
    """Has a picture, a key named like the state, and actions of each kind."""

    observation_space = spaces.Dict(
        state=spaces.Discrete(3, start=1), picture=spaces.Box(0, 255, (8, 8), np.uint8)
    )
    action_space = spaces.Dict(
        gear=spaces.MultiDiscrete([2, 3], start=[1, 5]), stock=spaces.Box(0, 40, (1,), np.int32)
    )

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), *super().step(action)[1:]


def planned(env, settings=()):
    return plan(Config.load(env=env, set=MEMORY | dict(settings)), local=True)


def played(record, policy, steps=7):
    """The steps of two instances, what the policy was given at each, and their rows."""
    states, history = RecurrentStates(record.spaces.actions), []
    with closing(open_env(record, 2, 0)) as stepper, record.open_adder(None) as adder:
        for _ in range(steps):
            seen = states.see(policy, stepper.obs)
            states.follow(step := stepper.step(policy.act(seen)))
            adder.push(step)
            history.append((step, seen))
        adder.cut_off()
        return history, adder.take()


AGENTS = [
    (Masked, {}),
    ("Pendulum-v1", {"agent.kind": "sac", "env.max_episode_steps": 5}),
    (Everything, {"agent.kind": "td3", "env.kwargs.length": 5}),
]


@pytest.mark.parametrize(("env", "settings"), AGENTS)
def test_the_learner_sees_in_a_row_what_the_collector_saw(env, settings):
    record = planned(env, settings)
    model = build_model(record.config, record.spaces)
    history, rows = played(record, model)
    (batch,) = model._batcher.batches(rows, len(rows["length"])).transitions()
    learned = batch.obs.parts["obs"].detach().numpy()
    acted = np.concatenate([seen["features"][step.valid] for step, seen in history])
    close = np.abs(learned[:, None] - acted).max(axis=2) < 1e-5
    assert close.any(axis=0).all() and close.any(axis=1).all()


@pytest.mark.parametrize(("env", "settings"), AGENTS)
def test_padding_changes_no_update_and_a_checkpoint_holds_the_memorys_optimizer(env, settings):
    record = planned(env, settings)
    first, second = (build_model(record.config, record.spaces) for _ in range(2))
    _, rows = played(record, first)
    spoiled = {name: values.copy() for name, values in rows.items()}
    for row, length in enumerate(rows["length"]):
        spoiled["reward"][row, length:] = 99
        for part in record.spaces.parts:
            spoiled[part.name][row, length + 1 :] = 1
    weights, before = np.ones((1, len(rows["length"])), np.float32), first.dump_weights()
    lstm = first.networks.memory.lstm.weight_hh_l0.detach().clone()
    first.learn(stacked(rows), weights)
    assert first.dump_weights() != before and not torch.equal(
        first.networks.memory.lstm.weight_hh_l0, lstm
    )
    second.load_weights(first.dump_weights())
    second.load_training(first.dump_training())
    for model, batch in ((first, rows), (second, spoiled)):
        torch.manual_seed(0)
        model.learn(stacked(batch), weights)
    assert first.dump_weights() == second.dump_weights()


def test_an_episode_begins_with_no_state():
    record = planned(Counting)
    history, _ = played(record, build_model(record.config, record.spaces))
    is_blank = [step.state is None or not step.state.any() for step, _ in history]
    assert is_blank == [True, False, False] * 2 + [True]


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_carries_the_state_as_the_model_does(suffix, tmp_path):
    record = planned(Everything)
    model = build_model(record.config, record.spaces)
    about = json.loads(export_policy(model, tmp_path / f"policy{suffix}").read_text())
    assert about["inputs"]["state"] == {"shape": ["batch", 2 * 8 + 5 + 1], "dtype": "float32"}
    assert "obs.state" in about["inputs"] and about["outputs"][-1]["name"] == "next_state"
    exported = ExportedPolicy(tmp_path / f"policy{suffix}", record.spaces)
    (first, _), (second, _) = played(record, model, 2)[0]
    assert exported.recall(first.obs, None)[1] == pytest.approx(second.state, abs=1e-5)
    action = exported.act(exported.recall(second.obs, second.state)[0])
    assert action["gear"].tolist() == second.action["action.gear"].tolist()


def test_a_cue_is_remembered_across_a_resume_and_in_every_way_to_act(
    trainer, store, name, tmp_path
):
    settings = MEMORY | {"steps": 400, "learn.samples_per_insert": 3, "learn.lr": 0.01}
    trainer(Cue, settings).train()
    (result,) = Trainer.resume(name, steps=1200, url=store.url, home=tmp_path).result()
    assert result.learner_steps == (result.env_steps - 200) * 3 // (8 * 3)
    run = Run.open(store, name)
    assert evaluate(run, "last", 20, 0).return_mean == 1

    policy = pickle.loads(pickle.dumps(load_policy(name, "last", url=store.url)))
    export(run, "last", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state, alone, feed = None, None, {"state": np.zeros((2, 18), np.float32)}
    for obs in np.float32([[[-1], [1]], [[0], [0]], [[0], [0]]]):
        actions, state = policy.step(obs, state)
        action, alone = policy.step(obs[1], alone)
        exported, feed["state"] = session.run(["action", "next_state"], feed | {"obs": obs})
    assert actions.tolist() == exported.tolist() == [0, 1] and action == 1
    with pytest.raises(ValueError, match=r"policy\.step"):
        policy.act([0])
    with pytest.raises(ValueError, match="state has shape"):
        policy.step([0], state)

    export_replay(Table.open(store, name), tmp_path / "rows.npz")
    assert np.load(tmp_path / "rows.npz")["length"].sum() == result.env_steps


def test_a_policy_without_memory_steps_too(new_run):
    run = new_run()
    with closing(Worker(run, WorkerId("learner"))):
        policy, obs = load_policy(run.name, url=run.store.url), np.ones(4)
    assert policy.step(obs, None) == (policy.act(obs), None)


def test_an_actor_remembers_the_action_that_was_taken_within_one_episode(new_run):
    alone = {"collect.collectors": 0, "eval.episodes": 0}
    run = new_run(MEMORY | alone, ROBOT, local=False)
    with Actor.join(run.name, url=run.store.url) as actor:
        for taken in (1, 3):
            actor.begin([0])
            for count in range(1, 6):
                actor.step([count], 0, taken=taken)
    state = stored_rows(run.store, run.name)["state"]
    assert state[:, -3:].tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert state[:, :-3].any(axis=1).tolist() == [False, True, False, True]


def test_the_sizes_of_rows_and_batches_follow_from_what_is_given():
    def sizes(**replay):
        given = Config.load(env="CartPole-v1", agent={"memory": 8}, replay=replay)
        config = plan(given, local=True).config
        return config.replay.sequence, config.replay.burn_in, config.replay.capacity

    assert sizes(sequence=40) == (40, 10, 50_000)
    assert sizes(burn_in=40, capacity=2000) == (80, 40, 2000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.memory": 0}, "apply only with agent.memory"),
        ({"replay.burn_in": 3}, "more than half of replay.sequence"),
        ({"learn.backend": "fused"}, "cannot take agent.memory"),
        ({"agent.kind": f"{ROOT}/examples/quantile_dqn.py:QuantileDQN"}, "your own agent.kind"),
    ],
)
def test_what_memory_cannot_do_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        planned("CartPole-v1", settings)
