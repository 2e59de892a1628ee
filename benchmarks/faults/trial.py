"""One run under fire: the faults that can be done to it, and the checks on what it leaves."""

import json
import random
import signal
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import redis

from benchmarks.faults import ledger
from benchmarks.faults.home import Home, is_alive, require, set_flags, wait_for, words_of

_INSTANCES, _BLOCK_ROWS, _N_STEP = 8, 64, 3


class Trial:
    """Each fault returns whether it found a target. It does not wait for the recovery."""

    def __init__(self, home: Home, name: str, steps: int, seed: int) -> None:
        self._home, self._name, self._steps, self._rng = home, name, steps, random.Random(seed)
        self._ledger = home.folder / f"{name}-ledger"
        self._ledger.mkdir(parents=True)
        socket = home.folder / "redis" / "redis.sock"
        self._redis = redis.Redis.from_url(f"unix://{socket}", decode_responses=True, protocol=2)
        self._events: list[dict] = []
        self._hits: Counter[str] = Counter()
        self._killed: set[int] = set()
        self._seen: set[psutil.Process] = set()
        self._restarts_seen: dict[str, int] = {}
        settings = {
            "env.kwargs.ledger": self._ledger,
            "env.aux_keys": "id",
            "agent.n_step": _N_STEP,
            "collect.collectors": 2,
            "collect.num_envs": _INSTANCES,
            "collect.block_rows": _BLOCK_ROWS,
            "replay.capacity": 2 * steps,  # No eviction, so that every row can be audited.
            # Faults come every few seconds, which the defaults take for a broken run.
            "learn.checkpoint_seconds": 1,
            "recovery.max_restarts": 100,
        }
        env = f"{ledger.__file__}:NumberedCartPole"
        flags = ("--run", name, "--steps", steps, "--seed", seed, *set_flags(settings))
        self._launch("train", env, *flags)

    def is_training(self) -> bool:
        """With a margin, since events lag and a run that has ended is no target."""
        return self._command.poll() is None and self._events[-1]["progress"] < 0.95

    def signal_role(self, role: str, number: signal.Signals) -> bool:
        posts = sorted(item for item in self._workers().items() if item[0].startswith(role))
        if not posts:
            return False
        post, pid = self._rng.choice(posts)
        if not self._signal(pid, number):
            return False
        self._hits[post] += 1
        return True

    def kill_redis(self) -> bool:
        about = self._ask_redis(lambda: self._redis.info("server"))
        return bool(about) and self._signal(about["process_id"], signal.SIGKILL)

    def drop_connections(self) -> bool:
        def drop() -> int:
            return sum(self._redis.client_kill_filter(_type=kind) for kind in ("normal", "pubsub"))

        return bool(self._ask_redis(drop))

    def flush_scripts(self) -> bool:
        return bool(self._ask_redis(self._redis.script_flush))

    def kill_prefect(self) -> bool:
        servers = [p for p in self._home.processes() if "prefect server start" in words_of(p)]
        return any(self._signal(server.pid, signal.SIGKILL) for server in servers)

    def kill_everything(self) -> bool:
        if not self._all_replaced():
            return False  # Otherwise it is open whether the last restart was counted in time.
        self._killed.update(self._home.kill_all())
        self._wait_for_exit()
        [status] = self._home.ask("status", self._name)
        require(status["state"] == "failed", f"A killed run is {status['state']}.")
        require(not status["workers"], f"A killed run has workers: {status['workers']}")
        self._events.append(status)
        self._launch("resume", self._name)
        return True

    def conclude(self) -> dict:
        """Waits for the end, checks every promise, and returns the run's counts."""
        while self._command.poll() is None:
            self._workers()
            self._wait_for_news()
        self._wait_for_exit()
        last = self._events[-1]
        require(last["state"] == "finished", f"The run {last['state']}: {last['error']}")
        require(self._command.returncode == 0, f"Exit status {self._command.returncode}.")
        require(last["env_steps"] >= self._steps, f"It ended at {last['env_steps']} steps.")
        for before, after in pairwise(self._events):
            require(after["seq"] > before["seq"], f"seq did not rise: {before} {after}")
            for field in ("progress", "env_steps", "replay_size", "episodes"):
                require(after[field] >= before[field], f"{field} fell: {before} {after}")
        wait_for(
            lambda: not (self._home.processes() or any(map(is_alive, self._seen))),
            "the last process to leave",
        )
        counts = self._audit()
        require(not (counts["lost"] or counts["doubled"]), f"The replay is wrong: {counts}")
        return counts | {
            "events": len(self._events),
            "restarts": sum(self._restarts_seen.values()),
            "eval_return": last["result"]["eval_return"],
        }

    def _launch(self, *words: object) -> None:
        """Starts the command, and waits until the run learns."""
        self._command, known = self._home.start(*words), len(self._events)

        def read() -> None:
            with self._command.stdout as lines:
                # The last line is cut short if the command was killed while it wrote.
                self._events.extend(json.loads(line) for line in lines if line.endswith("\n"))

        def has_started() -> bool:
            if any(event["state"] != "starting" for event in self._events[known:]):
                return True
            require(self._reader.is_alive(), f"`{words[0]}` ended before the run started.")
            return False

        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()
        wait_for(has_started, "the run to start")
        self._seen.update(self._home.processes())

    def _wait_for_exit(self) -> None:
        self._command.wait()
        self._reader.join()

    def _wait_for_news(self) -> None:
        def work() -> tuple[int, int]:
            return self._events[-1]["env_steps"], self._events[-1]["learner_steps"]

        before = work()
        wait_for(lambda: work() != before or self._command.poll() is not None, "progress")

    def _workers(self) -> dict[str, int]:
        """The pid at each post that is filled. Checks the restart count of each."""
        prefix = f"replayflow:{{{self._name}}}:"
        both = self._redis.pipeline().hgetall(prefix + "workers").hgetall(prefix + "restarts")
        entries, restarts = self._ask_redis(both.execute) or ({}, {})
        pids = {post: json.loads(entry.partition(" ")[2])["pid"] for post, entry in entries.items()}
        pids = {post: pid for post, pid in pids.items() if pid not in self._killed}
        for post in pids:
            counted = self._restarts_seen[post] = int(restarts.get(post, 0))
            hits = self._hits[post]
            require(counted == hits, f"{post} was hit {hits} times, and has {counted} restarts.")
        return pids

    def _all_replaced(self) -> bool:
        return self._workers().keys() >= self._hits.keys()

    def _signal(self, pid: int, number: signal.Signals) -> bool:
        """Only ever to a process of this home, and once: a second signal would be no new fault."""
        processes = self._home.processes()
        self._seen.update(processes)
        for process in processes:
            if process.pid == pid and pid not in self._killed:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
                    self._killed.add(pid)
                    return True
        return False

    def _ask_redis(self, question: Callable):
        """None while Redis is away."""
        with suppress(redis.ConnectionError, redis.TimeoutError):
            return question()
        return None

    def _audit(self) -> dict:
        file = Path(f"{self._ledger}.npz")
        self._home.ask("replay", "export", self._name, "--out", file)
        with np.load(file) as rows:
            ids = rows["obs.id"]
        most_unsent = _BLOCK_ROWS // _INSTANCES + _N_STEP - 1
        return ledger.audit(ids, self._ledger, self._killed, most_unsent)
