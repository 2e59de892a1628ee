"""The export in C acts as the model does, for every kind of policy that it takes."""

import json
import re
import subprocess

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from hypothesis import given
from hypothesis import strategies as st

from replayflow import Config
from replayflow.pipeline.model.c.writing import check_translatable, export_c, quoted
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.model.recurrent_state import after_action
from replayflow.pipeline.spaces.legends import legends_of, named
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.c_policies import STRICT, act_in_c, compile_driver, largest_difference
from tests.support.models import QUANTILES

SENSORS = Box(np.float32([900, -1, 0]), np.float32([1100, 1, 0]))
POWER = Box(np.float32([0, -2]), np.float32([9000, 3]))
JOBS = Sequence(Box(0, 50, (2,)), stack=True)
MIXED = Dict(gear=Discrete(3, start=-1), power=POWER, count=Box(0, 99, (1,), np.int64))
KINDS = {
    "sac": (SENSORS, POWER, {"agent.kind": "sac", "agent.hidden": [128, 128]}),
    "td3 on raw values": (Box(-1, 1, (2, 2)), POWER, {"env.normalize_obs": False}),
    "a mask in info": (Discrete(5, start=2), Discrete(4, start=7), {"info_mask": True}),
    "a joint action with its mask in the observation": (
        Dict(
            kind=MultiDiscrete([2, 3]),
            clock=Box(1e9, 1e9 + 1, (1,), np.float64),
            action_mask=Dict(bits=Box(2, 2, (2,), np.int8), pair=MultiBinary(5)),
        ),
        Dict(bits=MultiBinary(2), pair=MultiDiscrete([3, 2])),
        {"agent.kwargs": {"dueling": False, "heteroscedastic": True}},
    ),
    "a mixed action with memory": (SENSORS, MIXED, {"agent.memory": 8, "info_mask": True}),
    "two sets": (
        Dict(own=SENSORS, jobs=JOBS, flags=Sequence(Box(0, 1, (3,), bool))),
        MIXED,
        {"agent.kind": "sac", "env.max_set_size": 5},
    ),
    "picks": (Dict(jobs=JOBS, own=SENSORS), Discrete(6), {"env.picks": "jobs", "info_mask": True}),
    "grids": (
        Tuple([Box(0, 1, (5, 6, 3), bool), MultiBinary([2, 7, 5])]),
        Discrete(3),
        {"agent.filters": 4, "agent.memory": 4},
    ),
    "stacked images": (Box(0, 255, (2, 9, 10, 3), np.uint8), POWER, {}),
    "light convolutions": (Box(0, 99, (2, 8, 8), np.uint8), POWER, {"agent.convolutions": "light"}),
}


def draw(found, space, count):
    """So many observations from all over `space`, with sets of every size that fits."""
    rng, each = np.random.default_rng(1), []
    space.seed(1)
    while len(each) < count:
        try:
            each.append(found.flatten(space.sample(), None, "sample"))
        except ValueError:  # The set is too large.
            continue
    obs = {name: np.stack([one[name] for one in each]) for name in each[0]}
    for part in found.sets:
        obs[part.name][::10] = 0
    if found.mask == "action_mask":
        obs[found.mask] = rng.random((count, sum(found.actions.choices))) < 0.7
    if "obs.action_mask.bits" in obs:
        obs["obs.action_mask.bits"] = rng.integers(3, size=(count, 2), dtype=np.int8)
    return obs


def model_for(observation, action, settings):
    """Returns a model in which every weight matters, and 1,000 observations for it."""
    given = {"agent.hidden": [16, 8], "env.normalize_obs": True, **settings}
    has_mask = given.pop("info_mask", False)
    found = Spaces.of(observation, action, Config.load(set=given).env)
    found = found.with_info_mask() if has_mask else found
    config = Config.load(set={"agent.kind": "dqn" if found.actions.discrete else "td3", **given})
    model, obs = Model(config, found), draw(found, observation, 1000)
    generator = torch.Generator().manual_seed(0)
    for weights in model.networks.parameters():
        scale = 0.05 if weights.ndim < 2 else 3 * weights.std().item()
        weights.data += scale * torch.randn(weights.shape, generator=generator)
    for name, step in model.networks.preprocess.standardized.items():
        step.fit(obs[name][:500], np.ptp(obs[name], axis=0), 0, gradually=False)
        if obs[name].dtype == np.float32:
            obs[name][-5:] *= 1000  # These are clipped.
    return model, obs


def act_in_python(model, obs):
    actions, state, answers = model.spaces.actions, None, []
    if not model.state_width:
        return actions.flatten(model.act(obs))
    for step in range(1000):
        recalled, state = model.recall({name: one[[step]] for name, one in obs.items()}, state)
        answers.append(actions.flatten(model.act(recalled)))
        state = after_action(state, actions, answers[-1])
    return {name: np.concatenate([one[name] for one in answers]) for name in answers[0]}


@pytest.mark.parametrize("kind", KINDS)
def test_it_compiles_cleanly_and_agrees_on_a_thousand_inputs(kind, tmp_path):
    model, obs = model_for(*KINDS[kind])
    export_c(model, tmp_path / "policy.c", {}, {})
    compile_driver(tmp_path, model.networks)
    ours, theirs = act_in_c(tmp_path, model.networks, obs), act_in_python(model, obs)
    assert largest_difference(model.spaces.actions, ours, theirs) < 1e-5
    assert all(len(np.unique(values)) > 1 for values in theirs.values())


def test_a_nan_or_an_infinity_gives_an_action_within_bounds(tmp_path):
    model, obs = model_for(SENSORS, MIXED, {"env.normalize_obs": False})
    export_c(model, tmp_path / "policy.c", {}, {})
    compile_driver(tmp_path, model.networks)
    broken = {"obs": obs["obs"][:3] * np.float32([[np.nan], [1e30], [1]])}
    broken["obs"][2, 0] = -np.inf
    answers = act_in_c(tmp_path, model.networks, broken)
    for part in model.spaces.actions.parts:
        low, high = part.bounds()
        assert np.all((low <= answers[part.name]) & (answers[part.name] <= high))


def test_the_self_test_notices_a_changed_weight(tmp_path):
    model, _ = model_for(SENSORS, POWER, {})
    export_c(model, source := tmp_path / "my-policy.v2.c", {}, {})
    main = '#include "my-policy.v2.c"\nint main(void) { return my_policy_v2_self_test(); }\n'
    (tmp_path / "main.c").write_text(main)

    def failures():
        flags = [*STRICT, "-DMY_POLICY_V2_SELF_TEST"]
        subprocess.run(["cc", *flags, "main.c", "-lm"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "a.out"]).returncode

    assert failures() == 0
    source.write_text(re.sub(r"(bias3\[2\] = \{)", r"\g<1>0.01f + ", source.read_text()))
    assert failures() == 8


def test_the_header_documents_everything_and_users_names_stay_text(tmp_path):
    evil = 'x */ #error "code" /* ??/\n\u202e\\'
    sensors = named(Box(np.float32([900, 0]), np.float32([1100, np.inf])), ["Température", evil])
    observation = Dict({evil: sensors, "int": Discrete(3), "INT": Discrete(2), "温度": Discrete(2)})
    action = Dict({"x": Box(-2, 3, (1,)), "*/": Discrete(2)})
    model, _ = model_for(observation, action, {})
    legends = legends_of(observation, action)
    header = export_c(model, tmp_path / "policy.c", legends, {"env": evil}).read_text()
    compile_driver(tmp_path, model.networks)
    subprocess.run(["c++", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "policy.h"], check=True)
    for words in ('"Température", from 900 to 1100', "at least 0", "from -2 to 3", "from 0 to 2"):
        assert words in header
    assert header.count(quoted(evil)) == 2


@given(st.text(st.sampled_from('*/?\\"\n\r\u202eé\x00a')))
def test_quoted_text_reads_back_and_cannot_leave_its_comment(text):
    assert json.loads(quoted(text)) == text
    assert quoted(text).isprintable() and not re.search(r"\*/|/\*|\?\?", quoted(text))


def test_it_replaces_its_own_files_and_none_of_the_users(tmp_path):
    model, _ = model_for(SENSORS, spaces.Discrete(2), {})
    for _ in range(2):
        export_c(model, tmp_path / "policy.c", {}, {})
    for mine, out in (("tank.c", "tank.c"), ("plant.h", "plant.c")):
        (tmp_path / mine).write_text("int mine;")
        with pytest.raises(ValueError, match=f"would replace .*{mine}"):
            export_c(model, tmp_path / out, {}, {})
        assert (tmp_path / mine).read_text() == "int mine;"
    with pytest.raises(ValueError, match="must begin with a letter"):
        export_c(model, tmp_path / '2"nd.c', {}, {})
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("key", ["agent.kind", "agent.network"])
def test_the_users_own_python_is_refused_by_name(key):
    with pytest.raises(ValueError, match=f"this run's {key} is .*QuantileDQN"):
        check_translatable(Config.load(set={"agent.kind": "dqn", key: QUANTILES}))
