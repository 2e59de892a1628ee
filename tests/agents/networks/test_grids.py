"""Small maps of truth values are read through filters."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow import Trainer
from replayflow.pipeline.model.backends import build_model, torch_model
from replayflow.pipeline.prepare import sizes
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.spaces import parts_of
from replayflow.pipeline.store.keys import RunKeys
from tests.support.instances import planned
from tests.support.models import batch_for, stacked
from tests.support.simulators.basic import Pairs, Sampled

GRID = spaces.MultiBinary((8, 9, 3))


def seeing(observations, actions=None):
    class Seeing(Sampled):
        def __init__(self):
            super().__init__()
            self.observation_space = deepcopy(observations)
            self.action_space = actions or spaces.Discrete(2)

    return Seeing


@pytest.mark.parametrize(
    ("space", "filters"),
    [
        (GRID, 8),
        (spaces.Box(0, 1, (12, 20, 20), bool), 12),
        (spaces.Dict(map=spaces.Box(0, 1), aux=GRID), 0),
        (spaces.Dict(map=GRID, fuel=spaces.Box(0, 1)), 8),
        (spaces.MultiBinary((7, 9, 3)), 0),
        (spaces.MultiBinary((21, 9, 3)), 0),
        (spaces.MultiBinary((9, 9)), 0),
        (spaces.Box(0, 1, (9, 9, 3)), 0),
    ],
)
def test_dqn_gets_filters_where_it_sees_a_grid(space, filters):
    assert planned(seeing(space)).config.agent.filters == filters


@pytest.mark.parametrize(
    "settings",
    [{"agent.filters": 0}, {"agent.memory": 8}, {"agent.network": lambda _: torch.nn.Flatten()}],
)
def test_without_filters_a_grid_has_the_usual_defaults(settings):
    config = planned(seeing(GRID), settings).config
    assert (config.agent.filters, config.agent.hidden, config.agent.n_step) == (0, (128, 128), 3)


def test_filters_with_a_continuous_action_learn_on_torch():
    env, settings = seeing(GRID, spaces.Box(-1, 1)), {"agent.filters": 2}
    record = planned(env, settings)
    model = build_model(record.config, record.spaces)
    filters = [one.weight for one in model.networks.modules() if isinstance(one, torch.nn.Conv2d)]
    before = filters[0].clone()
    model.learn(stacked(*[batch_for(model)] * 2), np.ones((2, 8), np.float32))
    assert model.backend == "torch" and not filters[0].equal(before)
    with pytest.raises(ValueError, match=r"fused cannot take agent\.filters"):
        planned(env, settings | {"learn.backend": "fused"})


@pytest.mark.parametrize(
    ("shape", "sides", "planes"),
    [
        ((10, 10, 4), (10, 10), 4),
        ((4, 9, 10), (9, 10), 4),
        ((8, 8, 111), (8, 8), 111),
        ((12, 9, 9), (9, 9), 12),
        ((9, 12, 10), (9, 12), 10),
        ((15, 20, 16), (15, 20), 16),
    ],
)
def test_planes_are_last_unless_the_shape_says_otherwise(shape, sides, planes):
    (part,) = parts_of(spaces.MultiBinary(shape))
    assert (part.sides, part.planes) == (sides, planes)


def test_stored_filters_keep_their_names_and_the_order_of_their_features():
    record = planned(seeing(spaces.MultiBinary((8, 8, 8))), {"agent.filters": 2})
    model, grid = torch_model(record.config, record.spaces), torch.zeros(1, 8, 8, 8)
    weights = model.networks.state_dict()
    kernel, bias = (weights[f"agent.q.0.0.parts.0.filters.{name}"] for name in ("weight", "bias"))
    kernel.zero_()[1, 5, 0, 2], grid[0, 3, 6, 5] = 7, 1
    bias.zero_()
    (features,) = model.agent.q[0][0](model.networks.preprocess({"obs": grid}))
    expected = torch.zeros(6, 6, 2)
    expected[3, 4, 1] = 7
    assert features.equal(expected.flatten())


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("CartPole-v1", {}, "needs a grid"),
        (seeing(GRID), {"agent.network": lambda _: torch.nn.Flatten()}, "agent.network replaces"),
    ],
)
def test_filters_that_would_do_nothing_are_refused(env, settings, words):
    with pytest.raises(ValueError, match=words):
        planned(env, settings | {"agent.filters": 4})


def test_maps_that_memory_could_not_hold_are_refused(monkeypatch):
    monkeypatch.setattr(sizes, "machine_bytes", lambda: 10**9)
    settings = {"agent.filters": 4096, "agent.hidden": [1], "learn.batch_size": 4096}
    with pytest.raises(ValueError, match=r"agent\.filters 4096 .* of memory"):
        planned(seeing(GRID), settings)


@pytest.mark.parametrize("filters", [0, 1, 30])
def test_the_estimate_of_a_networks_size_is_close_and_not_above(filters):
    record = planned(seeing(GRID), {"agent.filters": filters})
    model = build_model(record.config, record.spaces)
    true = sum(tensor.nbytes for tensor in model.agent.q.parameters())
    assert 0.9 * true < sizes.network_sizes(record.config, record.spaces).trained <= true


@pytest.mark.parametrize("planes_first", [False, True])
def test_a_pattern_is_learned_wherever_it_lies(trainer, planes_first):
    settings = {"steps": 2000, "agent.gamma": 0.1, "learn.lr": 0.003, "eval.episodes": 20}
    settings |= {"learn.samples_per_insert": 8, "env.kwargs.planes_first": planes_first}
    assert trainer(Pairs, settings).train()[0].eval_return >= 9


def test_a_run_stored_without_filters_goes_on_without(trainer, store, url, name, tmp_path):
    trainer(Pairs, {"steps": 300, "agent.filters": 0}).train()
    record = json.loads(store.call("HGET", RunKeys(name).run, "record"))
    del record["config"]["agent"]["filters"]
    store.call("HSET", RunKeys(name).run, "record", json.dumps(record))
    with pytest.raises(ValueError, match=r"agent\.filters.*stored weights"):
        Trainer.resume(name, steps=500, set=["agent.filters=8"], url=url, home=tmp_path)
    Trainer.resume(name, steps=500, url=url, home=tmp_path).result()
    trainer(Pairs, {"steps": 100, "from_run": name}, run=f"{name}2").train()
    for one in (name, f"{name}2"):
        agent = Run.open(store, one).config.agent
        assert (agent.filters, agent.n_step) == (0, 3)
