"""Builds a role with its collaborators, in a process of its own or in a local run."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from replayflow.pipeline.config.settings import SELF
from replayflow.pipeline.envs.seeding import Stream, derive_seed, seed_globals
from replayflow.pipeline.envs.stepping import Watchdog
from replayflow.pipeline.envs.worlds.others import OthersFactory
from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.model.backends import build_model, library_threads, torch_model
from replayflow.pipeline.progress.stopwatch import Stopwatch, timed
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.collector import Collector
from replayflow.pipeline.roles.evaluate.evaluator import Evaluator, TakingTurns
from replayflow.pipeline.roles.evaluate.live_gate import LiveGate
from replayflow.pipeline.roles.evaluate.others import find_opponent, find_others
from replayflow.pipeline.roles.evaluate.playing import Player, open_env
from replayflow.pipeline.roles.evaluate.weights import policy_record
from replayflow.pipeline.roles.learner import Learner
from replayflow.pipeline.roles.pace import shares_simulator
from replayflow.pipeline.roles.role import Activity, Role
from replayflow.pipeline.roles.self_play import OpponentPool
from replayflow.pipeline.runs import reports, workers
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.services.memory import machine_bytes, process_bytes

_BEAT_SECONDS = 0.5
_STEP_SECONDS = 2.0
"""A collector or a learner cuts its step short after this time, to see if the run has ended."""
_CACHE_SHARE = 1 / 16
"""The share of memory in which the learner may keep the rows that it has drawn. For a row that is
not kept, a draw fetches a whole chunk from Redis."""


class Worker:
    """A role at work in a run. A thread tells Redis that it lives, and what it waits for."""

    def __init__(self, run: Run, worker: WorkerId, watchdog: Watchdog = nullcontext) -> None:
        run = replace(run, worker=str(worker))
        self.id, self._activity, self._stopwatch = worker, Activity.WORKED, Stopwatch()
        with ExitStack() as stack:
            if worker.role == "learner":
                run = workers.claim_learner(run, workers.LEASE_MS / 1000 + 1)
            stack.enter_context(self._present(run, worker))
            self._role = _assemble(run, worker, watchdog, stack)
            self._stack = stack.pop_all()

    def step(self) -> Activity:
        """Has the role take one step, and times it."""
        with self._stopwatch:
            self._activity = self._role.step()
        return self._activity

    def close(self) -> None:
        """Closes the role's collaborators, and leaves the run."""
        self._stack.close()

    @contextmanager
    def _present(self, run: Run, worker: WorkerId) -> Iterator[None]:
        """Sends heartbeats from a thread while the block runs, and then leaves the run."""
        leaving = threading.Event()

        def keep_beating() -> None:
            with suppress(StoreError, SupersededError):  # The role meets the same error itself.
                while not leaving.wait(_BEAT_SECONDS):
                    workers.beat(run, worker, self._activity.waiting_for)
                    reports.report_time(run, worker.role, self._stopwatch)

        workers.beat(run, worker)
        thread = threading.Thread(target=keep_beating, name="presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
        thread.join()
        with suppress(StoreError, SupersededError):  # The entry then lapses by itself.
            reports.report_time(run, worker.role, self._stopwatch)
            workers.leave(run, worker, os.getpid())


def _assemble(run: Run, worker: WorkerId, watchdog: Watchdog, stack: ExitStack) -> Role:
    """Builds the role of `worker`. Whatever has to be closed with it goes on `stack`."""
    config, record, watchdog = run.config, run.record, timed(watchdog)
    seed = derive_seed(config.seed, Stream[worker.role.upper()], worker.number, run.count("starts"))
    seed_globals(seed)  # Forked processes would otherwise share their random streams.
    # Whatever depends on the clock would keep a local run from being reproducible.
    step_seconds = math.inf if record.local and config.max_time is None else _STEP_SECONDS
    if worker.role == "learner":
        cache_bytes = int(min(machine_bytes(), process_bytes()) * _CACHE_SHARE)
        table = Table.open(run.store, run.name, seed, run.term, cache_bytes)
        model = build_model(config, record.spaces, config.learn.device)
        stack.enter_context(threadpool_limits(library_threads(config, record.spaces), "blas"))
        # A model that learns in the background leaves the learner's own thread free to draw.
        prefetch = not (record.local or model.learns_in_background)
        learner = Learner(run, table, model, prefetch, step_seconds)
        return stack.enter_context(closing(learner))
    table = Table.open(run.store, run.name, seed, run.term)
    if worker.role == "evaluator" and record.judge == "live":
        return LiveGate(run)
    if worker.role == "evaluator" and record.judge == "held_out":
        from replayflow.pipeline.roles.estimate.choosing import HeldOutEvaluator  # It loads SciPy.

        return HeldOutEvaluator(run, table, torch_model(config, policy_record(run).spaces))
    model = build_model(config, record.spaces)
    if worker.role == "evaluator":
        opponent = find_opponent(record, run.store)
        player = Player(record, config.eval.episodes, watchdog, others=opponent)
        return Evaluator(run, table, model, stack.enter_context(closing(player)), watchdog)
    rng = np.random.default_rng([seed, Stream.COLLECTOR])
    others, before_block = _others_in_training(run, rng)
    stepper = open_env(record, config.collect.num_envs, seed, watchdog, others=others)
    adder = stack.enter_context(record.open_adder(rng, stack.enter_context(closing(stepper))))
    collector = Collector(
        run, worker.number, table, model, stepper, adder, rng, step_seconds, before_block
    )
    if worker.number == 0 and shares_simulator(config) and config.eval.episodes:
        player = Player(record, config.eval.episodes, stepper=stepper)
        evaluator = Evaluator(run, table, torch_model(config, record.spaces), player, watchdog)
        return TakingTurns(collector, evaluator, stepper)
    return collector


def _others_in_training(
    run: Run, rng: np.random.Generator
) -> tuple[OthersFactory, Callable[[], None]]:
    """Who plays a collector's other agents, and what it is to call before each block."""
    if run.config.env.others != SELF:
        return find_others(run.config.env.others, run.store), lambda: None
    pool = OpponentPool(run, rng)
    return pool.others, pool.count_block
