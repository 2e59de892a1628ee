"""A CartPole that numbers its steps, and the audit of a replay against those numbers."""

import mmap
import os
import secrets
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Brake:
    """A pause in every step of a run's simulators, which the harness sets through a file."""

    def __init__(self, ledger: Path, create: bool = False) -> None:
        file = ledger.with_name(f"{ledger.name}.brake")
        if create:
            ledger.mkdir(parents=True)
            np.array([0.001, 0]).tofile(file)
        with file.open("r+b") as opened:
            self._shared = memoryview(mmap.mmap(opened.fileno(), 16)).cast("d")

    def slow(self, pause_seconds: float) -> None:
        self._shared[0] = pause_seconds

    def lift(self, seconds: float) -> None:
        self._shared[1] = time.time() + seconds

    def apply(self) -> None:
        if time.time() > self._shared[1]:
            time.sleep(self._shared[0])


class NumberedCartPole(gymnasium.Wrapper):
    """`obs["id"]` is (instance, steps taken so far). A file in `ledger` holds that count too."""

    def __init__(self, ledger: str) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        ids = spaces.Box(0, 2**62, (2,), np.int64)
        self.observation_space = spaces.Dict(cart=self.env.observation_space, id=ids)
        self._instance, self._brake = secrets.randbits(62), Brake(Path(ledger))
        # Mapped, so that the count survives kill -9 without a system call for each step.
        with Path(ledger, f"{os.getpid()}-{self._instance}").open("w+b") as file:
            file.truncate(8)
            self._taken = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def reset(self, *, seed=None, options=None):
        cart, info = self.env.reset(seed=seed, options=options)
        return self._numbered(cart), info

    def step(self, action):
        self._brake.apply()
        cart, *rest = self.env.step(action)
        self._taken[0] += 1
        return self._numbered(cart), *rest

    def _numbered(self, cart):
        return {"cart": cart, "id": np.array([self._instance, self._taken[0]])}


def entries(ledger: Path) -> dict[tuple[int, ...], Path]:
    """Each instance's file, by pid and instance."""
    return {tuple(map(int, file.name.split("-"))): file for file in ledger.iterdir()}


def stored_among(inserts: Sequence[np.ndarray], ids: np.ndarray) -> list[int]:
    """How many rows of each insert are among `ids`."""
    known = set(map(tuple, ids.tolist()))
    return [len(known.intersection(map(tuple, insert.tolist()))) for insert in inserts]


def audit(
    ids: np.ndarray,
    ledger: Path,
    killed: Collection[int],
    most_unsent: int,
    lacking: Sequence[np.ndarray] = (),
) -> dict[str, int]:
    """Counts the steps that are stored twice, lost, or were never sent.

    Every step of a collector must be stored once, with two exceptions: the last `most_unsent`
    steps of each instance in a process whose pid is among `killed`, and whole inserts among those
    that a server was made to be `lacking`. Such an insert is there if its collector sent it again.
    """
    lacking = list({insert.tobytes(): insert for insert in lacking}.values())
    found = list(zip(lacking, stored_among(lacking, ids), strict=True))
    dropped = [insert for insert, stored in found if not stored]
    counts = {
        "rows": len(ids),
        "doubled": len(ids) - len(np.unique(ids, axis=0)),
        "lost": 0,
        "unsent": 0,
        "half_inserts": sum(0 < stored < len(insert) for insert, stored in found),
        "dropped_inserts": len(dropped),
        "dropped_rows": sum(map(len, dropped)),
    }
    sent, files = np.unique(np.concatenate([ids, *dropped]), axis=0), entries(ledger)
    with_rows = set(sent[:, 0].tolist())
    # The evaluator and the checks at the start have instances too, and store no rows.
    collectors = {pid for pid, instance in files if instance in with_rows}
    for (pid, instance), file in files.items():
        if pid not in collectors:
            continue
        taken = int(np.fromfile(file, np.int64)[0])
        steps = sent[sent[:, 0] == instance, 1]
        tail = taken - int(steps.max(initial=-1)) - 1
        unsent = min(tail, most_unsent) if pid in killed else 0
        counts["unsent"] += unsent
        counts["lost"] += taken - len(steps) - unsent
    return counts
