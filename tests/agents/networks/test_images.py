"""The two encoders of an image."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow.pipeline.agents.networks.encoders import encoder_for
from replayflow.pipeline.config.settings import AgentSettings
from replayflow.pipeline.spaces.spaces import Spaces


def encoder_of(shape, convolutions):
    torch.manual_seed(0)
    (part,) = Spaces.of(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2)).parts
    return encoder_for(part, AgentSettings(convolutions=convolutions))


@pytest.mark.parametrize("convolutions", ["nature", "light"])
@pytest.mark.parametrize("shape", [(8, 8), (40, 30, 3), (64, 64, 1), (4, 84, 84), (210, 160, 3)])
def test_an_image_of_any_size_gives_as_many_features(shape, convolutions):
    assert encoder_of(shape, convolutions)(torch.rand(2, *shape)).shape == (2, 256)


@torch.no_grad()
def test_a_small_object_stands_out_more_in_the_light_encoder_which_still_sees_brightness():
    images = torch.full((3, 4, 84, 84), 0.35)
    images[1, :, 40:43, 40:42], images[2] = 0.9, 0.7
    nature, light = (encoder_of((4, 84, 84), name)(images) for name in ("nature", "light"))
    assert torch.dist(light[0], light[1]) > 5 * torch.dist(nature[0], nature[1])
    assert torch.dist(light[0], light[2]) > 1
