"""Each kind of observation is matched, stored and encoded as its class says."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow.pipeline.agents.networks.encoders import encoder_for, preprocessor_for
from replayflow.pipeline.config.settings import AgentSettings
from replayflow.pipeline.spaces.image_detection import ImageDetector
from replayflow.pipeline.spaces.spaces import Spaces, parts_of

PICTURE = spaces.Box(0, 255, (8, 9, 3), np.uint8)
OBSERVATION = spaces.Dict(
    board=PICTURE,
    flags=spaces.Box(0, 1, (2,), bool),
    gear=spaces.MultiDiscrete([2, 3], start=[1, 5]),
    lamps=spaces.MultiBinary(4),
    map=spaces.MultiBinary((8, 9, 2)),
    photo=PICTURE,
    speed=spaces.Box(-1, 1, (24,)),
)


def judged(observation=OBSERVATION):
    """The spaces, after a dim `board` and a bright `photo` have been seen."""
    detector = ImageDetector(Spaces.of(observation, spaces.Discrete(2)), None)
    detector.see({"obs.board": np.array([3]), "obs.photo": np.array([200])})
    return detector.judged()


def test_each_space_gets_its_kind_which_a_record_keeps():
    found = judged()
    assert len({type(part) for part in found.parts}) == 6
    assert Spaces.model_validate_json(found.model_dump_json()) == found
    listed = ["box", "box", "discrete", "binary", "grid of 8 x 9, planes 2", "image", "box"]
    assert [part.describe() for part in found.parts] == listed


@pytest.mark.parametrize(
    ("shape", "sides"),
    [
        ((4, 84, 84), (84, 84)),
        ((10, 10, 12), (10, 10)),
        ((4, 60, 80, 3), (60, 80)),
        ((24, 16, 16), (16, 16)),
        ((20, 24, 3, 4), (20, 24)),
    ],
)
def test_an_images_sides_are_told_from_its_channels(shape, sides):
    (part,) = parts_of(spaces.Box(0, 1, shape, np.uint8))
    assert (part.is_image, part.sides, part.brightest) == (True, sides, 1)


def test_bytes_without_two_long_sides_together_are_no_image():
    (part,) = parts_of(spaces.Box(0, 1, (10, 1, 10), np.uint8))
    assert part.describe() == "box"


def test_parts_with_a_unit_share_a_variance_of_3():
    assert judged().standardized == pytest.approx(
        dict.fromkeys(["obs.board", "obs.speed"], (3 / (8 * 9 * 3 + 24)) ** 0.5)
    )
    assert Spaces.of(spaces.Box(0, 1, (2,)), spaces.Discrete(2)).standardized == {"obs": 1}
    assert Spaces.of(spaces.Box(0, 2, (2,), "int8"), spaces.Discrete(2)).standardized == {"obs": 1}
    flags = Spaces.of(spaces.Box(0, 1, (2,), "int8"), spaces.Discrete(2))
    assert flags.standardized == flags.with_parts(flags.parts).standardized == {}


@pytest.mark.parametrize("filters", [0, 5])
@pytest.mark.parametrize("part", judged().parts, ids=lambda part: part.name)
def test_a_parts_example_is_valid_and_gives_as_many_features_as_it_says(part, filters):
    example = part.batch(part.example(3, np.random.default_rng(0)), 3, "example")
    features = encoder_for(part, AgentSettings(filters=filters))(
        preprocessor_for(part)(torch.from_numpy(example))
    )
    assert (features.shape, features.dtype) == ((3, part.features(filters)), torch.float32)


def test_a_board_fits_the_image_that_it_was_declared_as_but_not_another_bound():
    judged().require(Spaces.of(OBSERVATION, spaces.Discrete(2)), "the run")
    darker = spaces.Dict({**OBSERVATION, "board": spaces.Box(0, 9, PICTURE.shape, np.uint8)})
    with pytest.raises(ValueError, match=r"obs\.board is .*'brightest': 9.*the run has"):
        judged().require(Spaces.of(darker, spaces.Discrete(2)), "the run")
