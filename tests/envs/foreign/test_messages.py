"""The protocol's spaces and values."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from gymnasium.utils.env_checker import data_equivalence

from replayflow.pipeline.envs.foreign import messages
from replayflow.pipeline.spaces.spaces import parts_of

FORMS = [
    ({"n": 3.0, "start": -1}, Discrete(3, start=-1)),
    ({"nvec": [3, 2]}, MultiDiscrete([3, 2])),
    ({"bits": 4}, MultiBinary(4)),
    ({"bits": [2, 3]}, MultiBinary([2, 3])),
    ({"low": 0, "high": 1}, Box(0, 1, (1,))),
    ({"low": [0, None], "high": None}, Box(np.float32([0, -np.inf]), np.inf)),
    ({"low": [[0, 1]], "high": 2, "dtype": "float64"}, Box(np.array([[0.0, 1]]), 2, dtype=float)),
    ({"low": 0, "high": None, "shape": [8, 8], "dtype": "uint8"}, Box(0, 255, (8, 8), np.uint8)),
    ({"low": 0, "high": 1, "shape": [3, 3], "dtype": "bool"}, Box(0, 1, (3, 3), bool)),
    ({"set": {"low": [0, 0], "high": 1}}, Sequence(Box(0, 1, (2,)), stack=True)),
    (
        {"dict": {"b": {"n": 2}, "a": {"tuple": [{"n": 3}, {"bits": 2}]}}},
        Dict([("a", Tuple([Discrete(3), MultiBinary(2)])), ("b", Discrete(2))]),
    ),
]


def space_of(given):
    return messages.read_spaces({"observation_space": given, "action_space": {"n": 2}})[0]


@pytest.mark.parametrize(("given", "space"), FORMS)
def test_each_space_is_read_and_its_values_survive_a_line(given, space):
    assert space_of(given) == space
    space.seed(0)
    for _ in range(20):
        line = messages.write_request("step", value := space.sample()).replace(b"step", b"obs")
        read = messages.read_answer(messages.read_message(line, ["obs"]), list(parts_of(space)))
        assert data_equivalence(read.obs, value, exact=True)


def test_an_array_may_come_flat_and_a_single_number_alone():
    for given, space in (([1, 2, 3, 4], Box(0, 9, (2, 2))), (4, Box(0, 9, (1,)))):
        obs = messages.read_answer({"obs": given}, list(parts_of(space))).obs
        assert obs in space and obs.ravel().tolist() == np.ravel(given).tolist()


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (None, "must be an object with one of the keys"),
        ({"n": 2.5}, "not made of whole numbers"),
        ({"n": 0}, "no valid space"),
        ({"low": [0]}, 'no "high"'),
        ({"low": [1], "high": [0]}, "no valid space"),
        ({"low": [0, 0], "high": [1, 1, 1]}, "no valid space"),
        ({"low": 0, "high": 1, "size": 3}, "has 'size'"),
        ({"low": 0, "high": 1, "dtype": "text"}, "no valid space"),
        ({"low": [0, 0], "high": 1, "names": ["a"]}, "a list of 2 texts"),
        ({"dict": {"a": {"m": 1}}}, r"observation_space\.a must"),
        ({"dict": [1]}, "no valid space"),
        ({"low": 0, "high": 300, "dtype": "uint8"}, "the bound 300 does not fit uint8"),
        ({"low": [0, -1], "high": 9, "dtype": "uint8"}, "the bound -1 does not fit uint8"),
        ({"low": 0.5, "high": 9, "dtype": "int32"}, "not made of whole numbers"),
    ],
)
def test_a_wrong_space_is_named(given, complaint):
    with pytest.raises(ValueError, match=complaint):
        space_of(given)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"obs": {"x": [-nan]}}', "has -nan; expected finite"),
        ('{"obs": {"x": [1,]}}', "no JSON"),
        ("[1]", "no JSON object"),
        ('{"obs": {"x": [1]}, "done": true}', "unknown key 'done'"),
        ('{"reward": 1}', 'no "obs"'),
        ('{"obs": {"y": [1]}}', "obs.x is missing"),
        ('{"obs": {"x": [1, 2]}}', r"shape \(2,\); expected \(1,\)"),
        ('{"obs": {"x": [null]}}', "has a null"),
        ('{"obs": {"x": [NaN]}}', "is NaN"),
        ('{"obs": {"x": ["1"]}}', "expected float32"),
        ('{"obs": {"x": [1], "action_mask": [1, 0]}}', "which the observation space lacks"),
        ('{"obs": {"x": [1]}, "reward": "1"}', "no finite number"),
        ('{"obs": {"x": [1]}, "reward": NaN}', "no finite number"),
        ('{"obs": {"x": [1]}, "terminated": "false"}', "true or false"),
        ('{"obs": {"x": [1]}, "info": [1]}', "no object"),
    ],
)
def test_a_wrong_answer_is_named(line, complaint):
    parts = list(parts_of(Dict(x=Box(0, 9, (1,)))))
    with pytest.raises(ValueError, match=complaint):
        messages.read_answer(messages.read_message(line.encode(), messages.ANSWER_KEYS), parts)


def test_a_null_number_in_info_is_nan_but_a_null_outcome_or_mask_is_none():
    nothing = dict.fromkeys(("is_success", "done_reason", "action_mask"))
    message = {"obs": 1, "info": {"cost": None, "pump": {"wear": None}} | nothing}
    info = messages.read_answer(message, list(parts_of(Box(0, 9, (1,))))).info
    assert np.isnan([info.pop("cost"), info.pop("pump")["wear"]]).all() and info == nothing


def test_lines_from_windows_are_read():
    line = b"\xef\xbb\xbf" + json.dumps({"obs": 1}).encode() + b"\r"
    assert messages.read_message(line, ["obs"]) == {"obs": 1}
