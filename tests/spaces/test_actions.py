"""Every kind of action space, and its masks."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st

from replayflow import FunctionEnv, load_policy
from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from replayflow.pipeline.model.model import example_inputs
from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.masks import flat_mask
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.commands import ROOT
from tests.support.models import build

LEAVES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 5], [-2, 9]]),
    spaces.MultiBinary((2, 2)),
    spaces.Box(-2, 3, (2,), np.int8),
    spaces.Box(0, 1000, (), np.int32),
    spaces.Box(0.1, 0.7, (1, 2), np.float64),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@given(SPACES)
def test_actions_lie_in_their_space_and_come_back_from_the_agents_form(space):
    actions = Actions.model_validate_json(Actions.of(space).model_dump_json())
    drawn = actions.random(20, None, np.random.default_rng(0))
    assert all(one in space for one in iterate(batch_space(space, 20), drawn))
    named = actions.flatten(drawn)
    again = actions.flatten(actions.to_env(actions.to_agent(named)))
    for part in actions.parts:
        assert again[part.name].dtype == part.dtype
        assert again[part.name] == pytest.approx(named[part.name], abs=1e-6)


def test_a_wide_integer_box_is_rounded_with_equal_shares_for_its_ends():
    actions = Actions.of(spaces.Box(10, 49, (), np.int64))
    values = actions.to_env(np.linspace(-1, 1, 4001)[:, None])
    assert not actions.discrete
    assert np.bincount(values - 10) == pytest.approx([100] * 40, abs=1)


JOINT = spaces.Dict(
    dials=spaces.MultiDiscrete([3, 2], start=[1, 0]),
    switches=spaces.MultiBinary(3),
    mode=spaces.Discrete(2),
)
MASK = {
    "dials": (np.int8([0, 1, 1]), np.int8([1, 0])),
    "switches": np.int8([0, 1, 2]),
    "mode": None,
}


def test_a_mask_allows_what_gymnasiums_sample_does():
    def seen(samples):
        return {str(spaces.flatten(JOINT, one)) for one in samples}

    actions, _ = Actions.of(JOINT), JOINT.seed(0)
    legal = np.tile(flat_mask(actions, MASK, "mask"), (300, 1))
    ours = iterate(batch_space(JOINT, 300), actions.random(300, legal, np.random.default_rng(0)))
    expected = seen(JOINT.sample(MASK) for _ in range(300))
    assert seen(ours) == expected and len(expected) == 8


def test_a_mask_in_the_observation_reads_like_one_in_info():
    pieces = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)])
    mask = spaces.Dict(dials=pieces, switches=spaces.MultiDiscrete([3] * 3))
    found = Spaces.of(spaces.Dict(action_mask=mask), JOINT)
    obs = {k: v[None] for k, v in found.flatten({"action_mask": MASK}, None, "").items()}
    assert found.legal(obs, np)[0].tolist() == flat_mask(found.actions, MASK, "").tolist()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"dials": ([1, 1], [1, 1, 1])}, r"mask.dials has shape \(2, 3\); expected shape \(3, 2\)"),
        ({"switches": [0, 1, 3]}, "mask.switches is 3.0; expected 0, 1 or 2"),
        ({"mode": [1, 0.5]}, "mask.mode is 0.5; expected 0 or 1"),
        ({"modes": [1, 0]}, "mask has the key 'modes'"),
    ],
)
def test_a_wrong_mask_is_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        flat_mask(Actions.of(JOINT), MASK | wrong, "mask")


class Panel(gymnasium.Env):
    """Dial 3 and the free switch earn 1 each, and so does a level of 8. Masks forbid the rest."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, mixed=False):
        level = {"level": spaces.Box(0, 10, (1,))} if mixed else {}
        self.action_space = spaces.Dict({**JOINT, **level})

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5]), {"action_mask": MASK}

    def step(self, action):
        assert action in self.action_space
        assert action["dials"].tolist() in ([2, 0], [3, 0])
        assert action["switches"][:2].tolist() == [0, 1]
        level = 1 - abs(action.get("level", [8])[0] - 8) / 4
        reward = int(action["dials"][0] == 3) + int(action["switches"][2]) + level
        return np.float32([0.5]), reward, True, False, {}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"agent.kind": f"{ROOT}/examples/quantile_dqn.py:QuantileDQN"},
        {"env.kwargs.mixed": True},
        {"env.kwargs.mixed": True, "agent.kind": "sac"},
    ],
    ids=["fused", "own-agent", "mixed-td3", "mixed-sac"],
)
def test_a_masked_joint_action_is_learned(trainer, url, name, settings):
    quicker = {"learn.samples_per_insert": 12, "learn.lr": 0.01, "agent.hidden": [32]}
    (result,) = trainer(Panel, settings | quicker).train()
    assert result.eval_return > 2.7
    action = load_policy(name, url=url).act([0.5], action_mask=MASK)
    assert (action["dials"].tolist(), action["switches"].tolist()) == ([3, 0], [0, 1, 1])


def test_joint_actions_go_out_to_files_and_come_back(trainer, store, name, tmp_path):
    mixed = {"env.kwargs.mixed": True, "steps": 300}
    trainer(Panel, mixed).train()
    rows = export_replay(Table.open(store, name), tmp_path / "rows.npz")
    evaluate(Run.open(store, name), "last", 5, 0, tmp_path / "played.npz")
    for file, count in (("rows", rows), ("played", 5)):
        offline = {"collect.collectors": 0, "steps": None, "learner_steps": 2}
        preload = {"preload": tmp_path / f"{file}.npz"}
        trainer(Panel, mixed | offline | preload, run=f"{name}-{file}").train()
        assert Table.open(store, f"{name}-{file}").counters().size == count
    arrays = dict(np.load(tmp_path / "rows.npz"))
    arrays["action.switches"][7, 0] = 1
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=r"action\.switches is 1 in row 7; expected one that"):
        trainer(Panel, mixed | {"preload": tmp_path / "bad.npz"}, run=f"{name}-bad").train()


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_gives_every_part_of_the_action(tmp_path, suffix):
    model = build(Panel, {"env.kwargs.mixed": True})
    export_policy(model, tmp_path / f"policy{suffix}")
    obs = example_inputs(model.spaces, 9)
    obs["action_mask"][:] = flat_mask(model.spaces.actions, MASK, "")
    exported = ExportedPolicy(tmp_path / f"policy{suffix}", model.spaces).act(obs)
    for key, values in model.act(obs).items():
        assert exported[key] == pytest.approx(values, abs=1e-4)


def dials(choices):
    def masks(count):
        return {"action_mask": tuple(np.tile(np.arange(n) == 1, (count, 1)) for n in choices)}

    return FunctionEnv(
        spaces.Box(0, 1, (1,)),
        spaces.MultiDiscrete(choices),
        setup=lambda info: np.zeros((info.num_envs, 1), np.float32),
        reset=lambda obs, mask: (obs[mask], obs, masks(mask.sum())),
        step=lambda obs, action: (
            obs,
            (action == 1).mean(axis=1),
            obs[:, 0] > 0,
            obs,
            masks(len(obs)),
        ),
        max_episode_steps=4,
    )


def test_a_vector_environments_tuple_of_masks_holds(trainer):
    (result,) = trainer(dials, {"env.kwargs.choices": [3, 5], "steps": 300}).train()
    assert result.eval_return == 4


def test_the_networks_grow_with_the_sum_of_the_parts():
    many, one = (build(dials, {"env.kwargs.choices": sizes}) for sizes in ([5] * 20, [100]))
    assert len(many.dump_weights()) == len(one.dump_weights())


def test_a_dict_of_actions_with_numbers_for_keys_is_refused():
    numbered = spaces.Dict({0: spaces.Discrete(2), 1: spaces.Discrete(3)})
    with pytest.raises(ValueError, match=r"action\.0 is a Dict with the key 0.*Tuple"):
        Actions.of(spaces.Tuple([numbered]))
