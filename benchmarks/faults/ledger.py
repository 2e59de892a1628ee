"""A CartPole that numbers its steps, and the audit of a replay against those numbers."""

import mmap
import os
import secrets
from collections.abc import Collection
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class NumberedCartPole(gymnasium.Wrapper):
    """`obs["id"]` is (instance, steps taken so far). A file in `ledger` holds that count too."""

    def __init__(self, ledger: str) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        ids = spaces.Box(0, 2**62, (2,), np.int64)
        self.observation_space = spaces.Dict(cart=self.env.observation_space, id=ids)
        self._instance = secrets.randbits(62)
        # Mapped, so that the count survives kill -9 without a system call for each step.
        with Path(ledger, f"{os.getpid()}-{self._instance}").open("w+b") as file:
            file.truncate(8)
            self._taken = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def reset(self, *, seed=None, options=None):
        cart, info = self.env.reset(seed=seed, options=options)
        return self._numbered(cart), info

    def step(self, action):
        cart, *rest = self.env.step(action)
        self._taken[0] += 1
        return self._numbered(cart), *rest

    def _numbered(self, cart):
        return {"cart": cart, "id": np.array([self._instance, self._taken[0]])}


def audit(ids: np.ndarray, ledger: Path, killed: Collection[int], most_unsent: int) -> dict:
    """Counts the steps that are stored twice, lost, or were never sent.

    Every step of a collector must be stored once. The exception is the last `most_unsent` steps
    of each instance in a process whose pid is among `killed`.
    """
    unique = np.unique(ids, axis=0)
    counts = {"rows": len(ids), "doubled": len(ids) - len(unique), "lost": 0, "unsent": 0}
    entries = {tuple(map(int, file.name.split("-"))): file for file in ledger.iterdir()}
    with_rows = set(unique[:, 0].tolist())
    # The evaluator and the checks at the start have instances too, and store no rows.
    collectors = {pid for pid, instance in entries if instance in with_rows}
    for (pid, instance), file in entries.items():
        if pid not in collectors:
            continue
        taken = int(np.fromfile(file, np.int64)[0])
        stored = unique[unique[:, 0] == instance, 1]
        tail = taken - int(stored.max(initial=-1)) - 1
        unsent = min(tail, most_unsent) if pid in killed else 0
        counts["unsent"] += unsent
        counts["lost"] += taken - len(stored) - unsent
    return counts
