"""The double integrator: push a mass to the origin and hold it there.

It is the worked example of `FunctionEnv`. Doing nothing earns 100 in an episode, and the best
control with the forces -1, 0 and 1 earns 478.2.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from replayflow.pipeline.envs.make.function import FunctionEnv, OneInstance, SetupInfo

Array = NDArray[Any]

STEP_SECONDS = 0.1
START_DISTANCE = 4.0


@dataclass
class Masses:
    """The data of all instances."""

    rng: np.random.Generator
    state: Array
    """Position and velocity, one row for each instance."""


def setup(info: SetupInfo) -> Masses:
    return Masses(info.rng, np.zeros((info.num_envs, 2), np.float32))


def reset(data: Masses, mask: Array) -> tuple[Array, Masses]:
    data.state[mask, 0] = data.rng.choice([-START_DISTANCE, START_DISTANCE], mask.sum())
    data.state[mask, 1] = 0
    return data.state[mask], data


def step(data: Masses, actions: Array) -> tuple[Array, Array, Array, Masses]:
    position, velocity = data.state[:, 0], data.state[:, 1]
    position += STEP_SECONDS * velocity
    velocity += STEP_SECONDS * actions[:, 0].clip(-1, 1)
    return data.state, 1 / (np.abs(position) + 1), np.zeros(len(position), bool), data


double_integrator = FunctionEnv(
    Box(-np.inf, np.inf, (2,)),
    Box(-1, 1, (1,)),
    setup=setup,
    reset=reset,
    step=step,
    max_episode_steps=500,
)

make_vector = double_integrator.make


def make_one() -> OneInstance:
    """The entry point for `gymnasium.make`."""
    return OneInstance(double_integrator)
