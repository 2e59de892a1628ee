"""`Actor`: the collector with its loop turned inside out."""

import atexit
import os
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.cache import announce_compilation
from replayflow.pipeline.config import changed
from replayflow.pipeline.config.references import relocations
from replayflow.pipeline.envs.infos import Outcomes, snapshot
from replayflow.pipeline.envs.masks.conventions import given_mask
from replayflow.pipeline.envs.masks.forced_bits import ForcedBits
from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.envs.stepping import Episode, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import build_model, is_fused
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.progress.gauges import StepGauges
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.roles.collect.blocks import Block
from replayflow.pipeline.roles.collect.exploration import exploration
from replayflow.pipeline.roles.collect.uplink import Uplink
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.spaces.actions import Named
from replayflow.pipeline.spaces.masks import INFO_MASK, allowed_indices, allows_an_action, flat_mask
from replayflow.pipeline.spaces.spaces import Observations, Part

Info = Mapping[str, Any] | None

_BLOCK_SECONDS = 1.0
_REWARD = Part(name="reward", path=(), kind="box", shape=(), dtype="float32")


class Actor:
    """Gives actions to a simulator that owns its loop, and sends its steps to a run.

    Get one from `Actor.join`. `begin`, `step` and `end` never wait for Redis or the learner. One
    that refuses its arguments changes nothing. An actor follows one episode at a time.
    """

    def __init__(self, run: Run, stack: ExitStack) -> None:
        """Closing the actor closes `stack`."""
        record, self._spaces = run.record, run.record.spaces
        record.find_users_code()
        config = changed(run.config, relocations(run.config, Path(record.folder), Path.cwd()))
        self._metrics = CustomMetrics(config.metrics.custom, self._spaces)
        self._env = config.env
        self._bits = ForcedBits(self._spaces.actions, self._spaces.mask or INFO_MASK)
        self._gauges = StepGauges(self._spaces, 1)
        self._exploration: NDArray[np.float32] | None = None
        seed = derive_seed(config.seed, Stream.COLLECTOR, run.count("starts"))
        self._rng = np.random.default_rng(seed)
        here = record.model_copy(update={"config": config})
        self._adder = stack.enter_context(here.open_adder(self._rng))
        if is_fused(config, self._spaces):
            announce_compilation()
        self._uplink = Uplink(run, lambda: build_model(config, self._spaces))
        self._obs: Observations | None = None
        self._action: Named = {}
        self._states = RecurrentStates(self._spaces.actions)
        self._return, self._length, self._rung = 0.0, 0, 0
        self._outcomes, self._closed = Outcomes(), False
        self._env_steps, self._episodes, self._sent = 0, list[Episode](), time.monotonic()
        self._stack, self._pid = stack.pop_all(), os.getpid()
        atexit.register(self._close_at_exit)

    @classmethod
    def join(cls, run: str, *, url: str | None = None, home: Folder | None = None) -> Self:
        """Connects, and loads the run's newest weights."""
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home))
            found = Run.open(workspace.store, run)
            found.require_single()
            if found.record.local or not found.record.ready:
                why = "is local" if found.record.local else "is still loading its first rows"
                raise InputError(f"The run {run!r} {why}, so no actor can join it.")
            return cls(found, on_error)

    @property
    def over(self) -> bool:
        """Whether the run has ended. It turns false again if the run is resumed."""
        self._uplink.check()
        return self._uplink.over

    @property
    def error(self) -> str | None:
        """Why the run is over, if it has failed or was deleted. It is None again after a resume."""
        return self._uplink.failure

    def begin(self, obs: Any, *, info: Info = None) -> Any:
        """Starts an episode, and returns its first action. One still under way is truncated."""
        seen = self._read("begin", obs, info, needs_action=True)
        self._adder.cut_off()
        self._states.forget()
        self._return, self._length = 0.0, 0
        self._rung = int(self._rng.integers(self._uplink.run.config.collect.num_envs))
        return self._answer(seen)

    def step(self, obs: Any, reward: float, *, info: Info = None, taken: Any = None) -> Any:
        """Reports what the last action led to, and returns the next.

        `taken` is the action that was carried out, if it was another than the last one given.
        """
        seen = self._read("step", obs, info, needs_action=True)
        self._record("step", seen, reward, None, info or {}, taken)
        return self._answer(seen)

    def end(
        self,
        obs: Any,
        reward: float,
        terminated: bool = True,
        *,
        info: Info = None,
        taken: Any = None,
    ) -> None:
        """Reports an episode's last step. Not `terminated` means truncated, as by a time limit."""
        if not (np.ndim(terminated) == 0 and terminated in (True, False)):
            raise InputError(f"end: terminated is {terminated!r}; expected true or false.")
        seen = self._read("end", obs, info, needs_action=not terminated)
        self._record("end", seen, reward, bool(terminated), info or {}, taken)
        self._obs = None

    def close(self) -> None:
        """Sends the rows that wait, for 10 s at most, and leaves the run."""
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self._close_at_exit)
        self._adder.cut_off()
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

    def _read(self, call: str, obs: Any, info: Info, needs_action: bool) -> Observations:
        self._uplink.check()
        if self._closed:
            raise InputError(f"{call}: the actor is closed.")
        if not isinstance(info, Mapping | None):
            raise InputError(f"{call}: info must be a dict; got {type(info).__name__}.")
        spaces, is_first = self._spaces, call == "begin"
        mask = given_mask(spaces.actions, obs, info or {}, self._env.find_masks, is_first=is_first)
        seen = {name: values[None] for name, values in spaces.flatten(obs, None, call).items()}
        if spaces.mask == INFO_MASK:
            given = np.ones(sum(spaces.actions.choices)) if mask is None else mask
            seen[INFO_MASK] = flat_mask(spaces.actions, given, f"{call}: {INFO_MASK}")[None]
            self._uplink.has_masks |= mask is not None
        elif mask is not None and spaces.mask is None and spaces.actions.choices:
            raise InputError(f"{call}: this run's environment gives no info[{INFO_MASK!r}].")
        legal = spaces.legal(seen, np)
        if needs_action and legal is not None and not allows_an_action(spaces.actions, legal)[0]:
            raise InputError(f"{call}: {spaces.mask} allows no action.")
        if needs_action and legal is not None and self._env.check:
            self._bits.see(legal)
        return seen

    def _answer(self, obs: Observations) -> Any:
        uplink, actions = self._uplink, self._spaces.actions
        recalled = self._states.see(uplink, obs)
        if uplink.warming_up:
            action = actions.random(1, self._spaces.legal(obs, np), self._rng)
        else:
            # Each episode explores as one of a collector's instances would.
            settings, number = uplink.run.config.collect, uplink.worker.number
            ladder = exploration(
                settings, actions.discrete, number, settings.num_envs, uplink.run_steps
            )
            self._exploration = ladder[[self._rung % len(ladder)]]
            action = uplink.act(recalled, self._exploration)
        self._obs, self._action = obs, actions.flatten(action)
        return actions.nest({name: values[0].copy() for name, values in self._action.items()})

    def _record(
        self,
        call: str,
        next_obs: Observations,
        given_reward: float,
        terminated: bool | None,
        info: Mapping[str, Any],
        taken: Any,
    ) -> None:
        """`terminated` is None while the episode goes on."""
        if self._obs is None:
            raise InputError(f"{call}: no episode is under way. Call begin first.")
        _REWARD.batch(given_reward, None, call)
        reward = float(given_reward)
        action = self._action if taken is None else self._checked_action(call, taken)
        if taken is not None and (legal := self._spaces.legal(self._obs, np)) is not None:
            actions = self._spaces.actions
            if not allowed_indices(actions, legal, actions.to_agent(action)).all():
                raise InputError(f"{call}: taken is {taken!r}, which the last mask forbids.")
        self._return, self._length = self._return + reward, self._length + 1
        episodes = {} if terminated is None else {0: self._episode(next_obs, terminated, info)}
        flags = np.array([[terminated is True], [terminated is False], [True]])
        batched_info = {k: np.array([v]) for k, v in info.items() if np.isscalar(v)}
        step = Step(
            self._obs,
            action,
            np.array([reward]),
            next_obs,
            flags[0],
            flags[1],
            flags[2],
            batched_info,
            episodes,
            [snapshot(dict(info))],
        )
        self._states.follow(step)
        self._metrics.see(step)
        self._gauges.see(step, self._exploration)
        self._env_steps += 1
        self._episodes += episodes.values()
        try:
            self._adder.push(step)
        except InputError as error:
            self._obs = None
            raise InputError(
                f"{call}: {error}\nThe episode's steps are kept without relabelled copies, and it "
                "is over. Call begin."
            ) from error
        is_full = len(self._adder) >= self._uplink.chunk_rows
        if is_full or episodes or time.monotonic() - self._sent > _BLOCK_SECONDS:
            self._hand_over()

    def _checked_action(self, call: str, taken: Any) -> Named:
        actions, named = self._spaces.actions, {}
        for part, given in zip(actions.parts, actions.flatten(taken, call).values(), strict=True):
            stored = Part(name="taken", path=(), kind="box", shape=part.shape, dtype=part.dtype)
            values, (low, high) = stored.batch(given, None, call), part.bounds()
            if ((values < low) | (values > high)).any():
                raise InputError(
                    f"{call}: taken has {part.name} {values}; expected {low} to {high}."
                )
            named[part.name] = values[None]
        return named

    def _episode(self, obs: Observations, terminated: bool, info: Mapping[str, Any]) -> Episode:
        aux = obs["obs.aux"][0] if "obs.aux" in obs else None
        return Episode(self._return, self._length, self._outcomes.read(0, info, aux, terminated))

    def _hand_over(self) -> None:
        block = Block(self._adder.take(), self._env_steps, self._episodes, self._metrics.totals())
        block.reading = self._gauges.reading()
        if block or block.env_steps or block.reading:
            self._uplink.offer(block)
        self._env_steps, self._episodes, self._sent = 0, [], time.monotonic()
