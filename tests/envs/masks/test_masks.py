"""Masks by other libraries' conventions, and masks that leave no choice."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow import Actor, ExternalEnv, Trainer, load_policy
from replayflow.pipeline.envs.masks.forced_bits import ForcedBits
from replayflow.pipeline.roles.evaluate.exporting import export
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.migrations import upgraded_record
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.actions import Actions
from tests.support.instances import planned, started
from tests.support.probes import stored_rows
from tests.support.simulators import masked
from tests.support.simulators.masked import Jobs, Keyed, Masker, Switches, Unmasked, flattened


def random_steps(env, settings=(), count=25):
    rng = np.random.default_rng(0)
    with closing(started(env, settings)) as stepper:
        return [stepper.step(stepper.random_actions(rng)) for _ in range(count)]


def random_rewards(env, settings=()):
    return {one for step in random_steps(env, settings) for one in step.reward[step.valid]}


HONOURED = {
    "method": (Jobs, {}),
    "method-under-a-wrapper": (Jobs, {"env.wrappers": ["gymnasium.wrappers:OrderEnforcing"]}),
    "method-of-a-wrapper": (lambda: Masker(Unmasked()), {}),
    "hidden": (flattened, {}),
    "hidden-by-setting": (Keyed, {"env.wrappers": ["gymnasium.wrappers:FlattenObservation"]}),
    "plural-in-info": (lambda: Keyed("action_masks", None), {}),
    "plural-in-obs": (lambda: Keyed("action_masks"), {}),
    "tianshou": (lambda: Keyed("mask", "obs"), {}),
    "tianshou-hidden": (lambda: flattened(key="mask", beside="obs"), {}),
    "sync": (masked.in_one_process, {}),
    "sync-same-step": (lambda: masked.in_one_process(2, flattened, "SameStep"), {}),
    "async": (masked.in_workers, {}),
    "async-info": (lambda: masked.in_workers(2, lambda: Keyed("action_masks", None)), {}),
    "vector-method": (masked.BatchMasker, {}),
    "functions-hidden": (
        f"{masked.__name__}:functions",
        {"env.wrappers": ["gymnasium.wrappers.vector:FlattenObservation"]},
    ),
    "hosted": (Jobs, {"env.exclusive": "machine"}),
    "hosted-vector": (masked.BatchMasker, {"env.exclusive": "process"}),
}


@pytest.mark.parametrize(("env", "settings"), HONOURED.values(), ids=HONOURED)
def test_no_forbidden_action_is_taken(env, settings):
    assert random_rewards(env, settings) == {1}
    if "env.exclusive" not in settings:
        assert planned(env, settings).spaces.mask == "action_mask"


@pytest.mark.parametrize("env", [Jobs, flattened])
def test_a_found_mask_holds_from_collecting_to_the_export(trainer, store, name, tmp_path, env):
    (result,) = trainer(env, {"steps": 300}).train()
    assert (stored_rows(store, name)["reward"] > 0).all() and result.eval_return == 10
    obs, masks = np.zeros((6, *env().observation_space.shape), np.float32), np.eye(6, dtype=bool)
    assert load_policy(name, url=store.url).act(obs, action_mask=masks).tolist() == [*range(6)]
    if env is Jobs:
        export(Run.open(store, name), "last", tmp_path / "policy.pt2")
        inputs = {"obs": torch.tensor(obs), "action_mask": torch.tensor(masks)}
        assert torch.export.load(tmp_path / "policy.pt2").module()(inputs).tolist() == [*range(6)]


def test_a_run_that_was_stored_without_the_mask_goes_on_without(trainer, store, name, tmp_path):
    trainer(Jobs, {"steps": 300, "env.find_masks": False}).train()
    run = Run.open(store, name)
    stored = run.record.model_dump()
    del stored["config"]["env"]["find_masks"]
    stored["spaces"]["actions"]["parts"][0]["kind"] = "choices"  # As format 4 called it.
    assert Record.model_validate(upgraded_record(stored, 4)).config == run.config
    assert evaluate(run, "last", 3, 0).length_mean == 10
    (result,) = Trainer.resume(name, steps=600, url=store.url, home=tmp_path).result()
    assert result.env_steps >= 600 and "action_mask" not in stored_rows(store, name)


@pytest.mark.parametrize(
    ("space", "mask", "action"),
    [
        (spaces.MultiDiscrete([2, 3]), [False, True, True, False, False], [1, 0]),
        (spaces.MultiDiscrete([3, 3]), np.eye(3)[1:], [1, 2]),
        (spaces.MultiBinary(2), [False, True, True, False], [1, 0]),
    ],
)
def test_the_method_may_give_the_flags_of_a_joint_action_in_a_row(space, mask, action):
    class Joint(Unmasked):
        action_space = space

        def action_masks(self):
            return mask

        def pay(self, taken):
            return float(taken.tolist() == action)

    assert random_rewards(Joint) == {1}


def test_the_method_need_not_answer_after_an_episodes_end():
    class Strict(Jobs):
        def action_masks(self):
            return ([self.free] * 3)[self.time]

    steps = random_steps(Strict, {"env.max_episode_steps": 3}, count=4)
    assert [step.next_obs["action_mask"][0].sum() for step in steps] == [2, 2, 6, 2]


class Listing(Unmasked):
    def legal_actions(self):
        return np.flatnonzero(self.free).tolist()


class WithProperty(Unmasked):
    action_mask = property(lambda self: self.free)


class WithAttribute(Unmasked):
    valid_actions = (0, 2)


def test_an_attribute_that_lists_every_action_is_no_mask():
    class Constant(Unmasked):
        valid_actions = tuple(range(6))

    assert planned(Constant).spaces.mask is None


def halved():
    return gymnasium.wrappers.TransformAction(Jobs(), lambda one: 2 * one, spaces.Discrete(3))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Keyed("mask"), r"obs\['mask'\] looks like an action mask"),
        (lambda: flattened(key="avail_actions"), r"obs\['avail_actions'\] looks like"),
        (lambda: Keyed("legal_actions", None, np.flatnonzero), r"info\['legal_actions'\] looks"),
        (Listing, r"Listing.legal_actions\(\) looks like"),
        (WithProperty, r"WithProperty.action_mask looks like"),
        (WithAttribute, r"WithAttribute.valid_actions looks like"),
        (halved, r"masks the actions Discrete\(6\), which a wrapper turns into Discrete\(3\)"),
        (lambda: masked.in_workers(2, mode="SameStep"), "resets in the same step"),
        (lambda: masked.in_workers(2, flattened), r"AsyncVectorEnv hides obs\['action_mask'\]"),
    ],
)
def test_a_mask_that_cannot_be_read_is_refused_by_name(env, message):
    with pytest.raises(ValueError, match=f"{message}.*env.find_masks=false"):
        planned(env)
    assert planned(env, {"env.find_masks": False}).spaces.mask is None


@pytest.mark.parametrize(
    "kwargs",
    [
        {"key": "mask", "beside": "obs", "form": lambda free: free[:4]},
        {"key": "mask", "beside": "obs", "form": lambda free: free + 0.5},
        {"key": "mask", "beside": None, "form": np.flatnonzero},
        {"key": "valid_actions", "beside": None, "form": np.sum},
        {"key": "avail_actions", "form": lambda free: np.outer(free, [1, 1])},
    ],
)
def test_a_key_that_has_only_a_masks_name_is_left_alone(kwargs):
    assert planned(lambda: Keyed(**kwargs)).spaces.mask is None


BOTH_READINGS = r"may be turned on, give 2 \* mask.*must be on, give integers"


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("is_in_obs", [False, True])
def test_a_mask_that_forces_every_bit_is_refused_with_both_readings(dtype, is_in_obs):
    space = spaces.Box(0, 1, (4,), dtype) if is_in_obs else None
    with pytest.raises(ValueError, match=BOTH_READINGS):
        planned(lambda: Switches(lambda allowed, time: allowed.astype(dtype), space))


@pytest.mark.parametrize("space", [None, spaces.MultiDiscrete([3] * 4)])
def test_a_mask_that_forces_every_bit_in_most_steps_is_taken(space):
    record = planned(lambda: Switches(lambda allowed, time: allowed * (1 + (time == 8)), space))
    assert record.spaces.mask is not None


def test_an_external_environments_mask_needs_room_for_a_free_bit():
    def external(mask):
        return lambda: ExternalEnv(spaces.Dict(action_mask=mask), spaces.MultiBinary(4))

    offline = {"learner_steps": 1, "preload": "rows.npz"}
    for sound in (spaces.MultiDiscrete([3] * 4), spaces.MultiBinary(8), spaces.Box(0, 9, (4,))):
        assert planned(external(sound), offline).spaces.mask == "obs.action_mask"
    with pytest.raises(ValueError, match=f"no room for a 2.*{BOTH_READINGS}"):
        planned(external(spaces.MultiBinary(4)), offline)


def test_a_part_that_is_always_off_may_stand_beside_one_with_a_choice():
    actions = Actions.of(spaces.Dict(mode=spaces.Discrete(2), switch=spaces.MultiBinary(1)))
    bits = ForcedBits(actions, "mask")
    for _ in range(1000):
        bits.see(np.array([[1, 1, 1, 0]], bool))
    with pytest.raises(ValueError, match=r"mask\.switch left no bit free in 1,001 steps"):
        bits.see(np.array([[1, 1, 0, 1]], bool))


def actor_of(new_run, observation_space, action_space, name):
    env = ExternalEnv(observation_space, action_space)
    run = new_run({"collect.collectors": 0, "eval.episodes": 0}, env, name, local=False)
    return Actor.join(run.name, url=run.store.url)


def test_an_actor_reads_the_same_conventions(new_run, name):
    env = Keyed("mask", "obs")
    with actor_of(new_run, env.observation_space, env.action_space, name) as actor:
        for seed in range(20):
            assert env.pay(actor.begin(env.reset(seed=seed)[0])) == 1
    with actor_of(new_run, masked.FLAGS, env.action_space, f"{name}-info") as actor:
        for index, mask in enumerate(np.eye(6)):
            assert actor.begin(np.zeros(6), info={"action_masks": mask}) == index
        with pytest.raises(ValueError, match="looks like an action mask"):
            actor.begin(np.zeros(6), info={"legal_actions": [2, 4]})


def test_an_actor_refuses_a_mask_that_forces_every_bit(new_run, name, monkeypatch):
    monkeypatch.setattr("replayflow.pipeline.envs.masks.forced_bits._ENOUGH_MASKS", 3)
    with actor_of(new_run, masked.FLAGS, spaces.MultiBinary(2), name) as actor:

        def begin(*mask):
            return actor.begin(np.zeros(6), info={"action_mask": mask}).tolist()

        with pytest.raises(ValueError, match=BOTH_READINGS):
            begin(True, False)
        assert [begin(1, 0), begin(0, 1)] == [[1, 0], [0, 1]]
        with pytest.raises(ValueError, match=BOTH_READINGS):
            begin(1, 0)
        assert begin(1, 2)[0] == 1 and begin(1, 0) == [1, 0]
