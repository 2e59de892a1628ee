"""Hands a role its collaborators, in a process of its own or in a local run."""

import math
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress

import numpy as np
import torch

from pipeline.agents.model import Model
from pipeline.envs.seeding import Stream, derive_seed
from pipeline.envs.stepping import Watchdog
from pipeline.errors import StoreError, SupersededError
from pipeline.replay.table import Table
from pipeline.roles.collector import Collector
from pipeline.roles.evaluator import Evaluator
from pipeline.roles.learner import Learner
from pipeline.roles.playing import Player, open_env
from pipeline.roles.role import Activity, Role
from pipeline.runs import workers
from pipeline.runs.holder import Holder
from pipeline.runs.run import Run
from pipeline.runs.workers import WorkerId

_BEAT_SECONDS = 0.5
_STEP_SECONDS = 2.0


class Worker:
    """A role at its post. A thread tells Redis that it lives, and what it waits for."""

    def __init__(self, run: Run, post: WorkerId, watchdog: Watchdog = nullcontext) -> None:
        self.post, self._activity = post, Activity.WORKED
        with ExitStack() as stack:
            if post.role == "learner":
                run = workers.claim_learner(run, workers.LEASE_MS / 1000 + 1)
            stack.enter_context(self._present(run, post))
            self._role = _assemble(run, post, watchdog, stack)
            self._stack = stack.pop_all()

    def step(self) -> Activity:
        self._activity = self._role.step()
        return self._activity

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def _present(self, run: Run, post: WorkerId) -> Iterator[None]:
        leaving = threading.Event()

        def keep_beating() -> None:
            with suppress(StoreError, SupersededError):  # The role meets the same error itself.
                while not leaving.wait(_BEAT_SECONDS):
                    workers.beat(run, post, self._activity.waiting_for)

        workers.beat(run, post)
        thread = threading.Thread(target=keep_beating, name="presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
        thread.join()
        with suppress(StoreError, SupersededError):  # The entry then lapses by itself.
            workers.leave(run, post, Holder.this_process().pid)


def _assemble(run: Run, post: WorkerId, watchdog: Watchdog, stack: ExitStack) -> Role:
    config, record = run.config, run.record
    seed = derive_seed(config.seed, Stream[post.role.upper()], post.number, run.count("starts"))
    _seed_globals(seed)
    table = Table.open(run.store, run.name, seed)
    # Whatever depends on the clock would keep a local run from being reproducible.
    step_seconds = math.inf if record.local else _STEP_SECONDS
    if post.role == "learner":
        model = Model(config, record.spaces, config.learn.device)
        learner = Learner(run, table, model, not record.local, step_seconds)
        return stack.enter_context(closing(learner))
    model = Model(config, record.spaces)
    if post.role == "evaluator":
        player = stack.enter_context(closing(Player(record, config.eval.episodes, watchdog)))
        return Evaluator(run, table, model, player)
    stepper = stack.enter_context(
        closing(open_env(record, config.collect.num_envs, seed, watchdog))
    )
    rng = np.random.default_rng([seed, Stream.COLLECTOR])
    return Collector(run, post.number, table, model, stepper, rng, step_seconds)


def _seed_globals(seed: int) -> None:
    """Simulators use these too, and forked processes would otherwise share their streams."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
