"""Catch a falling ball, seen only as a stack of two 24 x 24 frames.

The ball drifts sideways and bounces off the walls, so one frame does not tell where it will land.

    replayflow train examples/catch.py:env --target-return 0.95
"""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from replayflow import FunctionEnv

CELLS, CELL_PIXELS = 12, 2
SIDE = CELLS * CELL_PIXELS


def setup(info):
    """Makes the state of all the instances, as arrays with one entry for each."""
    row, column, drift, paddle = np.zeros((4, info.num_envs), int)
    frames = np.zeros((info.num_envs, 2, SIDE, SIDE), np.uint8)
    return SimpleNamespace(
        rng=info.rng, row=row, column=column, drift=drift, paddle=paddle, frames=frames
    )


def draw(data):
    """Draws each instance's ball and paddle as one frame."""
    instances = np.arange(len(data.row))
    cells = np.zeros((len(instances), CELLS, CELLS), np.uint8)
    for offset in (-1, 0, 1):
        cells[instances, -1, data.paddle + offset] = 128
    cells[instances, data.row, data.column] = 255
    return cells.repeat(CELL_PIXELS, axis=1).repeat(CELL_PIXELS, axis=2)


def reset(data, mask):
    """Begins a new episode in the instances that `mask` marks, and returns their observations."""
    data.row[mask], data.paddle[mask] = 0, CELLS // 2
    data.column[mask] = data.rng.integers(CELLS, size=mask.sum())
    data.drift[mask] = data.rng.integers(-1, 2, size=mask.sum())
    data.frames[mask] = draw(data)[mask, None]
    return data.frames[mask], data


def step(data, actions):
    """Moves each paddle and ball. A catch pays 1, and the episode ends when the ball lands."""
    data.paddle = (data.paddle + actions - 1).clip(1, CELLS - 2)
    bounces = (data.column + data.drift < 0) | (data.column + data.drift >= CELLS)
    data.drift[bounces] *= -1
    data.column += data.drift
    data.row = np.minimum(data.row + 1, CELLS - 1)
    data.frames = np.stack([data.frames[:, 1], draw(data)], axis=1)
    landed = data.row == CELLS - 1
    caught = landed & (np.abs(data.column - data.paddle) <= 1)
    return data.frames, caught, landed, data, {"is_success": caught}


env = FunctionEnv(
    spaces.Box(0, 255, (2, SIDE, SIDE), np.uint8),
    spaces.Discrete(3),
    setup=setup,
    reset=reset,
    step=step,
)
