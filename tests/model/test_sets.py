"""Policies over sets ignore their order and their padding, wherever they run."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.model.exporting import export_policy
from replayflow.pipeline.roles.evaluate.policy import Policy
from tests.support.instances import planned
from tests.support.simulators.sets import Auction

SLOTS = 6
PICKS, CONTINUOUS = {"env.picks": "lots"}, {"env.kwargs.continuous": True}


def untrained(own):
    record = planned(Auction, {"env.max_set_size": SLOTS, "agent.hidden": [16]} | own)
    return record, torch_model(record.config, record.spaces)


@pytest.fixture(scope="module", params=[PICKS, CONTINUOUS], ids=["picks", "continuous"])
def players(request, tmp_path_factory):
    """The model, its `Policy`, and its two exports as functions of their inputs."""
    record, model = untrained(request.param)
    folder = tmp_path_factory.mktemp("exports")
    export_policy(model, folder / "policy.onnx")
    about = json.loads(export_policy(model, folder / "policy.pt2").read_text())
    assert {name: one["shape"][1:] for name, one in about["inputs"].items()} == {
        "budget": [1],
        "lots": [SLOTS, 2],
        "lots.mask": [SLOTS],
    }
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    module = torch.export.load(folder / "policy.pt2").module()
    exports = (
        lambda inputs: session.run(["action"], inputs)[0],
        lambda inputs: module({k: torch.from_numpy(v) for k, v in inputs.items()}).detach().numpy(),
    )
    return model, Policy(record, model.dump_weights()), exports


@settings(max_examples=30)
@given(size=st.integers(0, SLOTS), slots=st.permutations(range(SLOTS)), seed=st.integers(0, 99))
def test_values_move_with_their_members(players, size, slots, seed):
    model, policy, exports = players
    lots, budget = np.float32(np.random.default_rng(seed).normal(size=(size, 2))), np.float32([0.5])
    order = np.argsort(slots[:size]).astype(int)
    usual, shuffled = (policy.act({"lots": one, "budget": budget}) for one in (lots, lots[order]))
    # An export's members may lie in any slots, and its padding may hold anything.
    padded = np.full((1, SLOTS, 2), np.nan, np.float32)
    padded[0, slots[:size]] = lots
    inputs = {"budget": budget[None], "lots": padded, "lots.mask": ~np.isnan(padded[..., 0])}
    exported = [export(inputs)[0] for export in exports]
    if not model.spaces.actions.picks:
        np.testing.assert_allclose([shuffled, *exported], [usual] * 3, atol=1e-5)
    elif size == 0:
        assert [usual, shuffled, *exported] == [0] * 4
    else:
        assert (order[shuffled], *exported) == (usual, slots[usual], slots[usual])
        batch = {"lots": [lots, lots[order]], "budget": [budget] * 2}
        seen = model.networks.preprocess.to_device(model.spaces.flatten(batch, 2, ""))
        values = model.agent.q(model.networks.preprocess.on_device(seen))[:, :size, 0].detach()
        np.testing.assert_allclose(values[0, order], values[1], atol=1e-5)


def test_a_policy_takes_batches_and_sets_of_any_size(players):
    _, policy, _ = players
    rng, budget = np.random.default_rng(0), np.float32([0.5])
    sets = [(), *(rng.normal(size=(size, 2)) for size in (1, 5, 200))]
    each = [policy.act({"lots": one, "budget": budget}) for one in sets]
    np.testing.assert_allclose(policy.act({"lots": sets, "budget": [budget] * 4}), each, atol=1e-5)


@pytest.mark.parametrize("place", ["info", "obs"])
def test_a_mask_may_name_any_member_of_a_larger_set(place):
    record, model = untrained(PICKS | {"env.kwargs.mask": place, "env.max_set_size": 4})
    obs, mask = {"lots": np.ones((40, 2)), "budget": [0.5]}, np.arange(40) == 37
    arguments = (obs, mask) if place == "info" else (obs | {"action_mask": mask},)
    assert Policy(record, model.dump_weights()).act(*arguments) == 37


def test_members_share_statistics_that_leave_the_padding_out():
    _, model = untrained(PICKS)
    batch = {"lots": [[[1001, 0]], [], [[1003, 0], [1005, 6]]], "budget": [[0], [1], [0.5]]}
    rows = model.spaces.flatten(batch, 3, "")
    model.fit_observations(rows, {name: np.ptp(one, axis=0) for name, one in rows.items()})
    step = model.networks.preprocess.standardized["obs.lots"]
    assert step.mean.tolist() == [1003, 2]
    assert not step(torch.from_numpy(rows["obs.lots"]))[1].any()
