"""The fused path is held to the torch one."""

from operator import methodcaller

import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium import spaces as gym_spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from replayflow import Config, RunFailedError, Trainer
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.model.fused import FusedBackend
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.commands import ROOT
from tests.support.models import batch_for, build, build_kind, fit, stacked
from tests.support.probes import checkpoint_tensors, same_arrays

KINDS = ["dqn", "td3", "sac"]
NETWORKS = [*((kind, "flat") for kind in KINDS), *(("dqn", x) for x in ("grid", "set", "picks"))]
COMPILING = [HealthCheck.too_slow]  # The first model with a set compiles its kernels.
AGENT_KWARGS = {
    "dqn": st.fixed_dictionaries({"dueling": st.booleans()}),
    "td3": st.fixed_dictionaries({"policy_delay": st.integers(1, 3)}),
    "sac": st.fixed_dictionaries(
        {
            "temperature": st.sampled_from([0.01, 1.0]),
            "actor_every": st.integers(1, 3),
            "pessimism": st.sampled_from([0, 0.5, 1]),
            "entropy_fall": st.sampled_from([0, 9]),
        }
    ),
}
HEADS = st.fixed_dictionaries(
    {"huber_width": st.sampled_from([1, 2.5]), "heteroscedastic": st.booleans()}
)


@st.composite
def problems(draw, kind, encoder, threads=1):
    """A torch model and a fused one, at weights that are no longer the initial ones."""
    size = draw(st.integers(1, 5))
    observation = {"state": gym_spaces.Box(-9, 9, draw(st.sampled_from([(), (3,), (2, 5)])))}
    if draw(st.booleans()):
        observation |= {"mode": gym_spaces.Discrete(3, start=2), "on": gym_spaces.MultiBinary(2)}
    action = gym_spaces.Box(1, 4, (size,))
    if kind == "dqn":
        joint = gym_spaces.Dict(a=gym_spaces.MultiDiscrete([size, 2]), b=gym_spaces.MultiBinary(3))
        action, size = draw(
            st.sampled_from([(gym_spaces.Discrete(size, start=4), size), (joint, size + 8)])
        )
        if encoder == "picks":
            action, size = gym_spaces.Discrete(5, start=4), 5
        if draw(st.booleans()):
            observation["action_mask"] = gym_spaces.MultiBinary(size)
    if encoder == "grid":
        shapes = st.lists(st.sampled_from([(8, 10, 3), (2, 9, 8)]), min_size=1, max_size=2)
        for key, shape in zip(("z", "b"), draw(shapes), strict=False):
            observation[key] = gym_spaces.Dict(on=gym_spaces.MultiBinary(shape))
    if encoder in ("set", "picks"):
        member = gym_spaces.Box(-9, 9, draw(st.sampled_from([(), (3,), (2, 2)])))
        observation = {"jobs": gym_spaces.Sequence(member)} | draw(
            st.sampled_from([{}, observation])
        )
    env = EnvSettings(max_set_size=5, picks="jobs" if encoder == "picks" else None)
    spaces = Spaces.of(gym_spaces.Dict(observation), action, env)
    config = Config.load(
        agent={
            "kind": kind,
            "kwargs": draw(AGENT_KWARGS[kind]) | draw(HEADS),
            "filters": 3 * (encoder == "grid"),
            "hidden": draw(st.lists(st.sampled_from([3, 7, 17, 33]), max_size=3)),
        },
        env={"normalize_obs": draw(st.booleans())},
        learn={"threads": threads, "lr": {"start": 2e-3, "end": 0, "steps": 4}},
    )
    oracle, fused = Model(config, spaces), Model(config, spaces, backend=FusedBackend)
    torch.manual_seed(0)
    with torch.no_grad():
        # This is far enough for bounds and clamps to be met.
        for parameter in oracle.networks.parameters():
            parameter += 0.4 * torch.randn_like(parameter)
    rows, rng = draw(st.sampled_from([2, 9, 31, 67, 130])), np.random.default_rng(size)
    fit(oracle, random_batch(spaces, 50, rng))
    fused.load_weights(oracle.dump_weights())
    return oracle, fused, lambda: random_batch(spaces, rows, rng)


def random_batch(spaces, count, rng):
    rows = {}
    for name, (shape, dtype) in spaces.row_schema().items():
        values = rng.normal(0, 2, (count, *shape))
        rows[name] = (values > 0 if name.endswith((".on", "mask")) else values).astype(dtype)
        if name.endswith("jobs"):
            is_member = rng.random((count, 5, 1)) < rng.random((count, 1, 1))
            rows[name][..., 0] = 1
            rows[name] *= is_member
        if name.endswith("mode"):
            rows[name] = rng.integers(2, 5, count)
        if name.endswith("mask"):
            offsets = spaces.actions.offsets
            rows[name][:, offsets] |= ~np.logical_or.reduceat(rows[name], offsets, axis=1)
    for prefix in ("", "next_") if spaces.actions.picks and spaces.mask else ():
        # Some member has to be allowed.
        first = rows[f"{prefix}obs.jobs"][..., 0].argmax(axis=1)
        rows[f"{prefix}obs.action_mask"][np.arange(count), first] = 1
    rows |= spaces.actions.flatten(spaces.actions.random(count, spaces.legal(rows, np), rng))
    return rows | {"discount": rng.choice(np.float32([0, 0.9, 0.99]), count)}


def on_both(models, call):
    results = []
    for model in models:
        torch.manual_seed(1)
        results.append(call(model))
    return results


def assert_close(ours, theirs, share=2e-4):
    """Within a share of the array's largest value, since sums are taken in another order."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max() + 1e-6)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize(("kind", "encoder"), NETWORKS)
@settings(max_examples=25, phases=[Phase.generate], suppress_health_check=COMPILING)
@given(data=st.data())
def test_updates_match_torchs(kind, encoder, threads, data):
    *models, new_batch = data.draw(problems(kind, encoder, threads))
    imitates = data.draw(st.booleans())
    for height in (1, 2, 3):
        stack = stacked(*(new_batch() for _ in range(height)))
        weights = np.random.default_rng(0).random(stack["reward"].shape, np.float32)
        imitation = np.arange(weights.shape[1], dtype=np.float32) % 3 if imitates else None
        learn = methodcaller("learn", stack, weights, height - 1, imitation)
        (expected, metrics), (priorities, ours) = on_both(models, learn)
        assert_close(priorities, expected, 2e-3)
        assert ours == pytest.approx(metrics, rel=2e-3, abs=1e-3)
        # Adam's first moments are the gradients, averaged over the updates so far.
        oracle, fused = (safetensors.numpy.load(model.dump_training()) for model in models)
        assert fused.keys() == oracle.keys()
        for name in oracle:
            assert_close(fused[name], oracle[name], 2e-4 if height == 1 else 5e-3)
    # Adam turns a gradient that is only rounding into a step of lr, so a few weights may differ.
    oracle, fused = (safetensors.numpy.load(model.dump_weights()) for model in models)
    gaps = np.concatenate([np.abs(1.0 * fused[name] - oracle[name]) for name in oracle], axis=None)
    assert np.quantile(gaps, 0.9) < 2e-5 and gaps.max() < 0.02


@pytest.mark.parametrize(("kind", "encoder"), NETWORKS)
@settings(max_examples=15, phases=[Phase.generate], suppress_health_check=COMPILING)
@given(data=st.data())
def test_actions_and_initial_priorities_match_torchs(kind, encoder, data):
    *models, new_batch = data.draw(problems(kind, encoder))
    rows, actions = new_batch(), models[0].spaces.actions
    exploration = np.linspace(0, 1, len(rows["reward"]), dtype=np.float32)
    for call in (
        lambda model: actions.to_agent(actions.flatten(model.act(rows))),
        lambda model: actions.to_agent(actions.flatten(model.act(rows, exploration))),
        lambda model: model.priorities(rows),
    ):
        expected, got = on_both(models, call)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert_close(got, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backends", [("fused", "torch"), ("torch", "fused")])
def test_a_checkpoint_of_one_path_goes_on_on_the_other(kind, backends):
    first, second = (build_kind(kind, backend) for backend in backends)
    stack, weights = stacked(*[batch_for(first)] * 3), np.ones((3, 8), np.float32)
    first.learn(stack, weights)
    second.load_weights(first.dump_weights())
    second.load_training(first.dump_training())
    on_both((first, second), lambda model: model.learn(stack, weights))
    (expected, _), (got, _) = on_both((first, second), lambda model: model.learn(stack, weights))
    assert_close(got, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("field", "value"), [("obs", np.nan), ("obs", 1e25), ("reward", np.inf)])
@pytest.mark.parametrize(("threads", "row"), [(1, 3), (3, 3), (3, 47)])
def test_a_nan_or_an_overflow_is_a_clear_failure(kind, field, value, threads, row):
    model = build_kind(kind, "fused", {"env.normalize_obs": False, "learn.threads": threads})
    rows = batch_for(model, 48)
    rows[field][row] = value
    with pytest.raises(ValueError, match="Learning diverged"):
        model.learn(stacked(rows, rows), np.ones((2, 48), np.float32))


def test_an_overflow_in_acting_or_an_action_outside_the_space_is_an_error():
    model = build("CartPole-v1", {"learn.backend": "fused", "env.normalize_obs": False})
    rows = batch_for(model)
    with pytest.raises(ValueError, match="Learning diverged"):
        model.act({"obs": rows["obs"] * 1e25})
    for action in (-1, 2):
        with pytest.raises(ValueError, match="outside the action space"):
            model.priorities({**rows, "action": np.full(8, action)})


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_default_dtype_does_not_matter(kind):
    torch.set_default_dtype(torch.float64)
    try:
        model = build_kind(kind, "fused")
        rows = batch_for(model)
        model.act(rows, np.ones(8, np.float32))
        priorities, _ = model.learn(stacked(rows, rows), np.ones((2, 8), np.float32))
    finally:
        torch.set_default_dtype(torch.float32)
    assert priorities.dtype == np.float32 and priorities.any()


def test_weights_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="do not fit the agent"):
        build_kind("dqn", "fused").load_weights(build_kind("td3", "fused").dump_weights())


class HostReads(TorchDispatchMode):
    """Counts the calls that make the host wait for a device's value."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.ops.aten._local_scalar_dense.default
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", KINDS)
def test_the_torch_path_reads_no_value_back_between_a_stacks_updates(kind):
    model, counts = build_kind(kind, "torch"), []
    for height in (2, 2, 8):
        with HostReads() as reads:
            model.learn(stacked(*[batch_for(model)] * height), np.ones((height, 8), np.float32))
        counts.append(reads.count)
    assert counts[1] == counts[2] > 0


@pytest.mark.parametrize(
    ("env", "settings", "obstacle"),
    [
        (f"{ROOT}/examples/catch.py:env", {}, "the image obs"),
        ("CartPole-v1", {"agent.network": lambda shape: torch.nn.Flatten()}, "agent.network"),
        ("CartPole-v1", {"agent.kind": f"{ROOT}/examples/quantile_dqn.py:QuantileDQN"}, "kind"),
    ],
)
def test_where_it_does_not_apply_auto_takes_torch_and_fused_is_refused(env, settings, obstacle):
    assert build(env, settings | {"learn.backend": "auto"}).backend == "torch"
    with pytest.raises(ValueError, match=f"fused cannot take .*{obstacle}"):
        build(env, settings | {"learn.backend": "fused"})


def test_an_overflow_fails_the_run_and_leaves_a_clean_checkpoint(trainer, store, name, tmp_path):
    trainer(settings={"steps": 400, "env.normalize_obs": False}).train()
    before, table = checkpoint_tensors(store, name), Table.open(store, name)
    rows = table.sample(8, 0, None).data
    table.add({**rows, "obs": rows["obs"] * 1e30}, 1e6)
    with pytest.raises(RunFailedError, match="Learning diverged"):
        Trainer.resume(name, steps=2000, url=store.url, home=tmp_path).result()
    assert same_arrays(checkpoint_tensors(store, name), before)
