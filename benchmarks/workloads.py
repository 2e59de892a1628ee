"""Makes the rows for every contender, and times a step. Reverb's Python imports this too."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = dict[str, NDArray[Any]]

BATCH_SIZE, ALPHA, BETA = 512, 0.6, 0.4
WARM_UP_BATCHES = 17
VECTOR_BLOCK_ROWS = 10_000
INSTANCES, FLUSH_STEPS, N_STEP = 16, 64, 3
STACK = (4, 84, 84)


def blocks(recording: str | None, rows: int) -> Iterator[Rows]:
    """Yields `rows` transitions, an insert at a time: images from `recording`, or else vectors."""
    return _vector_blocks(rows) if recording is None else _image_blocks(recording, rows)


def priorities(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Random priorities, which are spread like a learner's TD errors."""
    return np.abs(rng.standard_normal(count)) + 1e-3


def rate(step: Callable[[], None], seconds: float) -> float:
    """Calls `step`, which handles one batch, for `seconds`, and returns the rows a second."""
    for _ in range(WARM_UP_BATCHES):
        step()
    started, rows = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        rows += BATCH_SIZE
    return rows / elapsed


def record(game: str, rows: int, folder: Path) -> Path:
    """Records random play of an Atari game, or "noise", unless `folder` has that already.

    The file holds stacked observations, in the shape (instances, steps, 4, 84, 84).
    """
    path = folder / f"{game}-{rows}.npy"
    if not path.exists():
        steps = -(-rows // (INSTANCES * FLUSH_STEPS)) * FLUSH_STEPS + N_STEP
        stacks = np.empty((INSTANCES, steps, *STACK), np.uint8)
        for step, obs in zip(range(steps), _play(game), strict=False):
            stacks[:, step] = obs
        np.save(path, stacks)
    return path


def _play(game: str) -> Iterator[NDArray[np.uint8]]:
    rng = np.random.default_rng(0)
    if game == "noise":
        obs = rng.integers(256, size=(INSTANCES, *STACK), dtype=np.uint8)
        while True:
            yield obs
            newest = rng.integers(256, size=(INSTANCES, 1, *STACK[1:]), dtype=np.uint8)
            obs = np.concatenate([obs[:, 1:], newest], axis=1)

    from ale_py.vector_env import AtariVectorEnv  # Reverb's environment has no ale-py.

    env = AtariVectorEnv(game, INSTANCES)
    actions = env.single_action_space.n  # type: ignore[attr-defined]
    yield env.reset(seed=0)[0]
    while True:
        yield env.step(rng.integers(actions, size=INSTANCES))[0]


def _vector_blocks(rows: int) -> Iterator[Rows]:
    """Yields rows of 80 bytes. One block is repeated, so that making it is not timed."""
    obs, next_obs = np.random.default_rng(0).random((2, VECTOR_BLOCK_ROWS, 8), np.float32)
    block = _transitions(obs, next_obs)
    for first in range(0, rows, VECTOR_BLOCK_ROWS):
        yield {name: values[: rows - first] for name, values in block.items()}


def _image_blocks(recording: str, rows: int) -> Iterator[Rows]:
    """Yields blocks as collectors send them, each with consecutive steps of one instance."""
    stacks = np.load(recording, mmap_mode="r")
    for number, first in enumerate(range(0, rows, FLUSH_STEPS)):
        flush, instance = divmod(number, INSTANCES)
        count = min(FLUSH_STEPS, rows - first)
        obs = np.array(stacks[instance, flush * FLUSH_STEPS :][: count + N_STEP])
        yield _transitions(obs[:-N_STEP], obs[N_STEP:])


def _transitions(obs: NDArray[Any], next_obs: NDArray[Any]) -> Rows:
    return {
        "obs": obs,
        "action": np.arange(len(obs), dtype=np.int64) % 6,
        "reward": np.zeros(len(obs), np.float32),
        "next_obs": next_obs,
        "discount": np.full(len(obs), 0.99**N_STEP, np.float32),
    }
