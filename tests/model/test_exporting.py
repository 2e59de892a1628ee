"""Exported policies act as the live one does."""

import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from gymnasium import spaces

from replayflow import Config
from replayflow.pipeline.model.exporting import export_policy, input_names
from replayflow.pipeline.model.formats import check_policy_file
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.roles.evaluate.playing import open_env
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.commands import ROOT
from tests.support.simulators.basic import Masked, Pairs, Sampled

CONSUMER = """
import json, sys
import numpy as np

def act(inputs):
    if sys.argv[1].endswith(".onnx"):
        import onnxruntime
        return onnxruntime.InferenceSession(sys.argv[1]).run(["action"], inputs)[0].tolist()
    import torch
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    argument = tensors["obs"] if list(tensors) == ["obs"] else tensors
    return torch.export.load(sys.argv[1]).module()(argument).tolist()

about = json.load(open("policy.json"))
given = about["example"]["inputs"]
example = {key: np.array(given[key], about["inputs"][key]["dtype"]) for key in given}
actions = act(dict(np.load("inputs.npz")))
loaded = sorted({"pipeline", "replayflow", "torch"} & set(sys.modules))
print(json.dumps([actions, act(example), loaded]))
"""


@pytest.mark.parametrize(
    ("env", "settings", "suffixes"),
    [
        (Sampled, {"env.normalize_obs": True, "agent.kind": "sac"}, ["pt2", "onnx"]),
        (Masked, {}, ["onnx"]),
        (Pairs, {}, ["onnx"]),
        (f"{ROOT}/examples/catch.py:env", {}, ["pt2"]),
    ],
)
def test_an_export_gives_the_live_policys_actions_without_replayflow(
    trainer, store, name, tmp_path, env, settings, suffixes
):
    trainer(env, {"steps": 400, **settings}).train()
    run = Run.open(store, name)
    model, stepper = load_model(run, "best"), open_env(run.record, 9, seed=1)
    obs = stepper.step(stepper.random_actions(np.random.default_rng(0))).next_obs
    names = input_names(model.spaces)
    np.savez(tmp_path / "inputs.npz", **{key: obs[part] for part, key in names.items()})
    for suffix in suffixes:
        about = json.loads(export_policy(model, tmp_path / f"policy.{suffix}").read_text())
        command = [sys.executable, "-c", CONSUMER, f"policy.{suffix}"]
        output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
        actions, example, loaded = json.loads(output)
        assert np.allclose(actions, model.act(obs), atol=1e-4)
        assert np.allclose(example, about["example"]["output"], atol=1e-4)
        assert loaded == (["torch"] if suffix == "pt2" else [])
        assert "aux" not in about["inputs"] and about["torch"] == version("torch")


def test_an_export_does_not_replace_a_settings_file_of_the_same_stem(tmp_path):
    (tmp_path / "cartpole.json").write_text('{"seed": 1}')
    with pytest.raises(ValueError, match=r"would replace .*cartpole\.json"):
        check_policy_file(tmp_path / "cartpole.pt2")


@pytest.mark.parametrize(
    ("action", "mask"),
    [
        (spaces.Discrete(3), spaces.MultiBinary(3)),
        (spaces.Discrete(3), spaces.Box(0, 1, (3,), np.uint8)),
        (spaces.MultiBinary(3), spaces.Box(0, 2, (3,), np.int8)),
    ],
)
def test_an_onnx_export_compares_only_types_that_the_oldest_runtime_can(action, mask, tmp_path):
    """onnxruntime 1.20 has Equal for bool, int32, int64, float and double."""
    observation = spaces.Dict(kind=spaces.MultiDiscrete([2, 3], np.int8), action_mask=mask)
    model = Model(Config.load(agent={"kind": "dqn", "hidden": []}), Spaces.of(observation, action))
    export_policy(model, tmp_path / "policy.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "policy.onnx")).graph
    types = {one.name: one.type.tensor_type.elem_type for one in (*graph.input, *graph.value_info)}
    compared = {types[node.input[0]] for node in graph.node if node.op_type == "Equal"}
    assert compared == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
