"""Finds the random generators that an environment keeps for itself, and controls their draws.

The global generators of Python, numpy and torch are the subject of `seeding`.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space

from replayflow.pipeline.envs.layers import held_by, layers


def generators_of(env: Any) -> list[Any]:
    """The random generators that the environment's layers, their classes and their modules hold."""
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random)
    if (torch := sys.modules.get("torch")) is not None:
        kinds += (torch.Generator,)
    found = {}
    for layer in layers(env):
        classes = type(layer).__mro__[:-1]
        for home in [layer, *classes, *{sys.modules.get(kind.__module__) for kind in classes}]:
            held = {k: v for k, v in getattr(home, "__dict__", {}).items() if k[:2] != "__"}
            for value in held_by(held, 4 if home is layer else 2):
                for one in held_by(value, 6) if isinstance(value, Space) else [value]:
                    if type(one) in kinds:
                        found[id(one)] = getattr(one, "bit_generator", one)
    return list(found.values())


@contextmanager
def undone(generators: list[Any]) -> Iterator[None]:
    """Takes back what the block draws from `generators`, by restoring their states at its end."""
    states = [one.get_state() if _is_torchs(one) else one.__getstate__() for one in generators]
    try:
        yield
    finally:
        for one, state in zip(generators, states, strict=True):
            (one.set_state if _is_torchs(one) else one.__setstate__)(state)


@contextmanager
def fixed_entropy() -> Iterator[None]:
    """Makes the numpy generators that the block creates without a seed the same each time."""
    names = vars(np.random.bit_generator)
    original, names["randbits"] = names.get("randbits"), random.Random(0).getrandbits
    try:
        yield
    finally:
        names["randbits"] = original


def _is_torchs(generator: Any) -> bool:
    return hasattr(generator, "manual_seed")
