"""Derives independent random streams from a run's seed, and seeds the global generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The users of randomness in a run. Each gets seeds of its own."""

    NETWORK = 0
    COLLECTOR = 1
    LEARNER = 2
    EVALUATOR = 3
    EVALUATE = 4
    EPISODES = 5


def derive_seed(seed: int, stream: Stream, *numbers: int) -> int:
    """The seed of one stream of a run. `numbers` tell its users apart, as a collector's index does.

    It is a hash, since with `seed + index` the second collector of run 1 would be the first of run
    2. It has 30 bits, so that it fits every simulator's integer after Gymnasium adds an instance's
    index to it.
    """
    return int(np.random.SeedSequence(seed, spawn_key=(stream, *numbers)).generate_state(1)[0] >> 2)


def episode_seeds(count: int, seed: int, stream: Stream, *numbers: int) -> range:
    """The seeds of a stream's first `count` episodes. They are consecutive, as a vector
    environment's instances get them.
    """
    first = derive_seed(seed, stream, *numbers)
    return range(first, first + count)


def seed_globals(seed: int) -> None:
    """Seeds the generators of `random` and numpy, and torch's on every device if it is loaded."""
    _seed_cpu(seed)
    if (torch := sys.modules.get("torch")) is not None:
        torch.manual_seed(seed)


def _seed_cpu(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)


@contextmanager
def own_globals(seed: int | None = None) -> Iterator[None]:
    """Restores the global random generators after the block, and seeds them for it if asked to.

    A GPU's generators are left alone, since saving their state would create a CUDA context.
    """
    torch = sys.modules.get("torch")
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    torchs = torch and torch.get_rng_state()
    if seed is not None:
        _seed_cpu(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        if torch is not None:
            torch.set_rng_state(torchs)
