"""One run that faults are injected into: what is known of it, and the checks on what it leaves."""

import json
import math
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from benchmarks.faults import ledger
from benchmarks.faults.home import Home, is_alive, require, set_flags, wait_for
from benchmarks.faults.servers import Redis
from benchmarks.faults.shard import key

_INSTANCES, _BLOCK_ROWS, _N_STEP, _START_ROWS = 8, 64, 3, 1000
_WORKERS = {"learner", "evaluator", "collector-0", "collector-1"}


class Trial:
    """Starts a run, and keeps count of what was done to it.

    Its simulators are slowed until `conclude`, so that the run lasts through all its faults.
    """

    def __init__(self, home: Home, redis: Redis, name: str, steps: int, seed: int) -> None:
        self.home, self.redis, self.name, self.rng = home, redis, name, random.Random(seed)
        self.hits: Counter[str] = Counter()
        self.killed: set[int] = set()
        self.retired: set[str] = set()
        self._steps, self._events = steps, list[dict]()
        self._seen: set[psutil.Process] = set()
        self._restarts: dict[str, int] = {}
        self._ledger = home.folder / f"{name}-ledger"
        self._brake = ledger.Brake(self._ledger, create=True)
        settings = {
            "env.kwargs.ledger": self._ledger,
            "env.aux_keys": "id",
            "agent.n_step": _N_STEP,
            "collect.collectors": 2,
            "collect.num_envs": _INSTANCES,
            "collect.block_rows": _BLOCK_ROWS,
            "learn.start_rows": _START_ROWS,
            "eval.episodes": 5,
            "replay.capacity": 2 * steps,  # No eviction, so that every row can be audited.
            # Faults come every few seconds, which the defaults take for a broken run.
            "learn.checkpoint_seconds": 1,
            "recovery.max_restarts": 100,
        }
        env = f"{ledger.__file__}:NumberedCartPole"
        self._launch(
            "train", env, "--run", name, "--steps", steps, "--seed", seed, *set_flags(settings)
        )

    def note(self, fault: str) -> None:
        """Logs a fault in the home, which is kept for inspection if a promise is broken."""
        with (self.home.folder / "faults.log").open("a") as log:
            print(f"{time.time():.2f} {self._events[-1]['env_steps']} {fault}", file=log)

    def hurry(self, seconds: float, unless_past: float) -> None:
        """Lets the run go at full speed for `seconds`, and a moment longer."""
        if self._events[-1]["env_steps"] < unless_past * self._steps:
            self._brake.lift(1.5 * seconds)
            time.sleep(seconds)

    def require_training(self) -> None:
        last = self._events[-1]
        require(self.command.poll() is None, f"The run is {last['state']} early: {last['error']}")

    def workers(self) -> dict[str, int]:
        """The pid of each worker that is at work. Checks the restart count of each."""
        entries, restarts = self.redis.ask(
            lambda client: (
                client.pipeline()
                .hgetall(key(self.name, "workers"))
                .hgetall(key(self.name, "restarts"))
                .execute()
            )
        ) or ({}, {})
        pids = {
            w.decode(): json.loads(entry.partition(b" ")[2])["pid"] for w, entry in entries.items()
        }
        pids = {worker: pid for worker, pid in pids.items() if pid not in self.killed}
        require(not pids.keys() & self.retired, f"A cancelled collector is back: {pids}")
        for worker in pids:
            counted, hits = int(restarts.get(worker.encode(), 0)), self.hits[worker]
            # A lost write may be the count itself, or the learner's claim, which costs a restart.
            allowed = range(hits - self.redis.losses, hits + self.redis.losses + 1)
            require(counted in allowed, f"{worker} was hit {hits} times, with {counted} restarts.")
            self._restarts[worker] = counted
        return pids

    def is_whole(self) -> bool:
        """Whether every worker that was struck has been replaced."""
        return self.workers().keys() == _WORKERS - self.retired

    def owner(self) -> int | None:
        entry = self.redis.ask(lambda client: client.hget(key(self.name, "run"), "owner"))
        return entry and json.loads(entry)["pid"]

    def rows_of(self, pids: Collection[int]) -> int:
        """How many rows these processes have in the replay."""
        instances = [instance for pid, instance in ledger.entries(self._ledger) if pid in pids]
        return int(np.isin(self.redis.ids()[:, 0], instances).sum())

    def signal(self, pid: int, number: signal.Signals) -> bool:
        """Signals a process of this home, unless it was struck before. Returns whether it did."""
        with suppress(psutil.NoSuchProcess):
            if pid not in self.killed and self.home.owns(process := psutil.Process(pid)):
                process.send_signal(number)
                self.killed.add(pid)
                self._seen.add(process)
                return True
        return False

    def status(self) -> dict:
        [status] = self.home.ask("status", self.name)
        return status

    def resume(self) -> None:
        self.retired.clear()
        self._launch("resume", self.name)

    def abandon_command(self) -> None:
        """Stops counting what the present command prints among the run's events."""
        self._events = list(self._events)
        threading.Thread(target=self.command.wait, daemon=True).start()

    def wait_for_exit(self) -> dict:
        """Waits for the command to end, and returns its last event."""
        while self.command.poll() is None:
            self.workers()
            self._wait_for_news()
        self._reader.join()
        return self._events[-1]

    def conclude(self) -> tuple[dict[str, int], float]:
        """Waits for the end and checks every promise. Returns the counts, and the best return."""
        self.note("the end")
        self._brake.lift(math.inf)
        last = self.wait_for_exit()
        require(last["state"] == "finished", f"The run {last['state']}: {last['error']}")
        require(self.command.returncode == 0, f"Exit status {self.command.returncode}.")
        require(last["env_steps"] >= self._steps, f"It ended at {last['env_steps']} steps.")
        self._check_events()
        wait_for(
            lambda: not (self.home.processes() or any(map(is_alive, self._seen))),
            "the last process to leave",
        )
        counts = self._audit()
        is_wrong = counts["lost"] or counts["doubled"] or counts["half_inserts"]
        require(not is_wrong, f"The replay is wrong: {counts}")
        counts |= {"events": len(self._events), "restarts": sum(self._restarts.values())}
        return counts, last["result"]["eval_return"]

    def _launch(self, *words: object) -> None:
        """Starts the command, and waits until every role is at work."""
        self.command = command = self.home.start(*words)
        events, known = self._events, len(self._events)

        def read() -> None:
            with command.stdout as lines:
                for line in lines:
                    if line.endswith("\n"):  # Unless the command was killed while it wrote.
                        events.append(event := json.loads(line))
                        self._brake.slow(_pause_seconds(event["env_steps"], self._steps))

        def has_started() -> bool:
            require(self._reader.is_alive(), f"`{words[0]}` ended at its start: {events[-1:]}")
            return any(event["state"] != "starting" for event in events[known:]) and self.is_whole()

        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()
        wait_for(has_started, "the run to start")
        self._seen.update(self.home.processes())

    def _wait_for_news(self) -> None:
        def work() -> tuple[int, int]:
            return self._events[-1]["env_steps"], self._events[-1]["learner_steps"]

        before = work()
        wait_for(lambda: work() != before or self.command.poll() is not None, "progress")

    def _check_events(self) -> None:
        """Checks that `seq` rises, and that a counter falls at most once for each loss."""
        pairs = list(pairwise(self._events))
        for before, after in pairs:
            require(after["seq"] > before["seq"], f"seq did not rise: {before} {after}")
        for field in ("progress", "env_steps", "replay_size", "episodes"):
            falls = [(before, after) for before, after in pairs if after[field] < before[field]]
            require(len(falls) <= self.redis.losses, f"{field} fell: {falls}")

    def _audit(self) -> dict[str, int]:
        file = Path(f"{self._ledger}.npz")
        self.home.ask("replay", "export", self.name, "--out", file)
        with np.load(file) as rows:
            ids = rows["obs.id"]
        stored = self.redis.final_ids()
        require(
            sorted(ids.tolist()) == sorted(stored.tolist()), "The export is not what is stored."
        )
        most_unsent = _BLOCK_ROWS // _INSTANCES + _N_STEP - 1
        return ledger.audit(ids, self._ledger, self.killed, most_unsent, self.redis.lacking)


def _pause_seconds(env_steps: int, steps: int) -> float:
    """The pause in each step under which those that are left last two collectors three minutes."""
    if env_steps < _START_ROWS:
        return 0.001
    return min(2 * 180 / max(steps - env_steps, 1), 0.25)
