"""`Actor`, through which a simulator that owns its loop takes part in a run.

A collector calls the simulator, but an actor is called by it. Both go round a `Rollout`. The actor
leaves its arguments to a `StepReader`, and Redis to the thread of an `Uplink`.
"""

import atexit
import os
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from replayflow.pipeline.agents.fused.cache import announce_compilation
from replayflow.pipeline.config import changed
from replayflow.pipeline.config.references import relocations
from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import build_model, is_fused
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.roles.collect.casting import Casting, Player
from replayflow.pipeline.roles.collect.exploration import GENTLE_EPSILON, GENTLE_NOISE, exploration
from replayflow.pipeline.roles.collect.rollout import Behaviour, Rollout
from replayflow.pipeline.roles.collect.step_reader import Info, StepReader
from replayflow.pipeline.roles.collect.uplink import Uplink
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.spaces.spaces import Observations

_BLOCK_SECONDS = 1.0
"""A slow simulator's block is handed over after this time, however few rows it has."""


class Actor:
    """Gives actions to a simulator or a machine that runs its own loop, and sends a run its steps.

    Get one from `Actor.join`. A `with` block closes it. `begin`, `step` and `end` never wait for
    Redis or the learner, and a call that refuses its arguments changes nothing. An actor follows
    one episode at a time.
    """

    def __init__(self, run: Run, stack: ExitStack) -> None:
        """`stack` holds the connection to Redis. Closing the actor closes it."""
        record, spaces = run.record, run.record.spaces
        record.find_users_code()
        config = changed(run.config, relocations(run.config, Path(record.folder), Path.cwd()))
        metrics = CustomMetrics(config.metrics.custom, spaces)
        seed = derive_seed(config.seed, Stream.COLLECTOR, run.count("starts"))
        self._rng = np.random.default_rng(seed)
        here = record.model_copy(update={"config": config})
        adder = stack.enter_context(here.open_adder(self._rng))
        if is_fused(config, spaces):
            announce_compilation(str(config.agent.kind))
        self._casting = Casting(config, spaces)
        self._reader = reader = StepReader(spaces, config.env)
        self._uplink = Uplink(run, lambda: build_model(config, spaces), lambda: reader.has_masks)
        # An actor may drive a machine, so it holds no random action.
        self._rollout = Rollout(self._uplink, spaces, 1, adder, metrics, self._rng)
        self._rung = 0
        """The instance of a collector whose exploration this episode has."""
        self._handed_over_at, self._closed = time.monotonic(), False
        self._stack, self._pid = stack.pop_all(), os.getpid()
        atexit.register(self._close_at_exit)

    @classmethod
    def join(cls, run: str, *, url: str | None = None, home: Folder | None = None) -> Self:
        """Connects to a run, loads its weights, and returns the actor.

        Args:
            run: The run's name. It cannot be a local run.
            url: The Redis server, as for `Trainer`.
            home: The home folder, as for `Trainer`.
        """
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home))
            found = Run.open(workspace.store, run)
            found.require_single()
            if found.record.local or not found.record.ready:
                why = "is local" if found.record.local else "is still loading its first rows"
                raise InputError(f"The run {run!r} {why}, so no actor can join it.")
            return cls(found, on_error)

    @property
    def record(self) -> Record:
        """The run's description, with its spaces and settings."""
        return self._uplink.run.record

    @property
    def over(self) -> bool:
        """Whether the run has ended. It turns false again if the run is resumed."""
        self._uplink.check()
        return self._uplink.over

    @property
    def error(self) -> str | None:
        """Why the run is over, if it has failed or was deleted, and otherwise None."""
        return self._uplink.failure

    @property
    def player(self) -> Player | None:
        """Who plays the present episode, in a run whose gate tries out new weights live.

        It is the `baseline` rule, weights that have `passed`, or weights on `trial`. In any other
        run it is None.
        """
        return self._casting.player

    def begin(self, obs: Any, *, info: Info = None) -> Any:
        """Starts an episode, and returns its first action. One still under way is truncated.

        Args:
            obs: The first observation.
            info: A dict as Gymnasium's `reset` gives it, which may hold an `action_mask`.
        """
        self._require_open("begin")
        first = self._reader.begin(obs, info)
        self._rollout.cut_off()
        self._rung = int(self._rng.integers(self._uplink.run.config.collect.num_envs))
        offers, share = self._uplink.offers, self._uplink.run.config.collect.trial_share
        if weights := self._casting.begin(offers, share):
            self._uplink.act_with(weights)
        return self._choose(first, obs, info)

    def step(self, obs: Any, reward: float, *, info: Info = None, taken: Any = None) -> Any:
        """Reports what the last action led to, and returns the next action.

        Args:
            obs: The new observation.
            reward: The reward for the last action.
            info: A dict as Gymnasium's `step` gives it, which may hold an `action_mask`.
            taken: The action that was carried out, if a person or a safety layer replaced the one
                given. It is the one that is learned from.
        """
        self._require_open("step")
        step = self._reader.step(obs, reward, info, taken)
        self._observe("step", step)
        return self._choose(step.next_obs, obs, info)

    def end(
        self,
        obs: Any,
        reward: float,
        terminated: bool = True,
        *,
        info: Info = None,
        taken: Any = None,
    ) -> None:
        """Reports an episode's last step. `obs`, `reward`, `info` and `taken` are as for `step`.

        Args:
            terminated: Whether the task itself ended. False means truncated, as by a time limit.
        """
        self._require_open("end")
        self._observe("end", self._reader.end(obs, reward, terminated, info, taken))

    def close(self) -> None:
        """Sends the steps that are waiting, for 10 s at most, and leaves the run."""
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self._close_at_exit)
        self._rollout.cut_off()
        self._hand_over()
        with self._stack:
            if loss := self._uplink.close():
                warnings.warn(loss, stacklevel=2)
        self._uplink.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:  # A forked process has only a copy of the rows.
            self.close()

    def _require_open(self, call: str) -> None:
        self._uplink.check()
        if self._closed:
            raise InputError(f"{call}: the actor is closed.")

    def _choose(self, obs: Observations, given: Any, info: Info) -> Any:
        """Returns the action for `obs`, which the user has `given` in their own form."""
        action = self._rollout.choose(obs, self._behaviour())  # A memory follows the rule too.
        if self.player == "baseline":
            action = self._casting.rules_action(given, info, obs)
        return self._reader.open_step(obs, action)

    def _observe(self, call: str, step: Step) -> None:
        try:
            self._rollout.observe(step)
        except InputError as error:  # Hindsight has found a fault in the goal functions.
            raise InputError(
                f"{call}: {error}\nThe episode's steps are kept without relabelled copies, and it "
                "is over. Call begin."
            ) from error
        for episode in step.episodes.values():
            self._casting.end(episode)
        is_full = self._rollout.ready_rows >= self._uplink.chunk_rows
        if is_full or step.episodes or time.monotonic() - self._handed_over_at > _BLOCK_SECONDS:
            self._hand_over()

    def _behaviour(self) -> Behaviour:
        """Explores as one of a collector's instances would, under the run's present settings."""
        uplink, run_steps = self._uplink, self._uplink.run_steps
        config, discrete = uplink.run.config, uplink.run.record.spaces.actions.discrete
        number, count = uplink.worker.number, config.collect.num_envs
        ladder = exploration(config, discrete, number, count, run_steps)
        if uplink.run.record.is_gated and config.collect.exploration is None:
            ladder = np.array([GENTLE_EPSILON if discrete else GENTLE_NOISE], np.float32)
        return Behaviour(ladder[[self._rung % len(ladder)]], uplink.warming_up, run_steps)

    def _hand_over(self) -> None:
        block = self._rollout.take()
        block.live_episodes = self._casting.take()
        if len(block) or block.env_steps or block.reading:
            self._uplink.offer(block)
        self._handed_over_at = time.monotonic()
