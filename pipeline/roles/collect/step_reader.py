"""Checks what the user passes to an `Actor`, and makes steps of it.

This is to an actor what the `Stepper` is to a collector. The user's values are those of a single
environment, so each becomes a batch of one instance.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.infos import OutcomeReader, snapshot
from replayflow.pipeline.envs.masks.conventions import given_mask
from replayflow.pipeline.envs.masks.forced_bits import ForcedBits
from replayflow.pipeline.envs.steps import Episode, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Named
from replayflow.pipeline.spaces.arrays import checked_array
from replayflow.pipeline.spaces.masks import INFO_MASK, allowed_indices, allows_an_action
from replayflow.pipeline.spaces.spaces import Observations, Spaces

Info = Mapping[str, Any] | None


class _OpenStep(NamedTuple):
    """A step whose action the user has been given, and whose result has yet to be reported."""

    obs: Observations
    action: Named


class StepReader:
    """Follows one episode at a time through an actor's calls.

    Invariant: each method checks all of its arguments before it changes anything, so a call that
    is refused can be made again with the right values.
    """

    def __init__(self, spaces: Spaces, settings: EnvSettings) -> None:
        self._spaces, self._settings = spaces, settings
        self._forced_bits = ForcedBits(spaces.actions, spaces.mask or INFO_MASK)
        self._outcomes = OutcomeReader()
        self._open: _OpenStep | None = None
        self._return, self._length = 0.0, 0
        self.has_masks = False
        """Whether a call has given an action mask that is no part of the observation."""

    def begin(self, obs: Any, info: Info) -> Observations:
        """Starts an episode, and returns its first observation as a batch."""
        first, has_mask = self._checked_obs("begin", obs, info, needs_action=True)
        self._note_mask(first, has_mask, needs_action=True)
        self._open, self._return, self._length = None, 0.0, 0
        return first

    def open_step(self, obs: Observations, action: Any) -> Any:
        """Notes the action that was chosen for `obs`, and returns it without the batch axis."""
        actions = self._spaces.actions
        self._open = _OpenStep(obs, actions.flatten(action))
        return actions.nest({name: values[0].copy() for name, values in self._open.action.items()})

    def step(self, obs: Any, reward: float, info: Info, taken: Any) -> Step:
        """Completes the open step, after which the episode goes on."""
        return self._close_step("step", obs, reward, info, taken, terminated=False, truncated=False)

    def end(self, obs: Any, reward: float, terminated: bool, info: Info, taken: Any) -> Step:
        """Completes the open step, which is the episode's last."""
        if not (np.ndim(terminated) == 0 and terminated in (True, False)):
            raise InputError(f"end: terminated is {terminated!r}; expected true or false.")
        return self._close_step("end", obs, reward, info, taken, bool(terminated), not terminated)

    def _close_step(
        self,
        call: str,
        obs: Any,
        reward: float,
        info: Info,
        taken: Any,
        terminated: bool,
        truncated: bool,
    ) -> Step:
        # A truncated episode's last observation needs a legal action too, for its target.
        next_obs, has_mask = self._checked_obs(call, obs, info, needs_action=not terminated)
        if (begun := self._open) is None:
            raise InputError(f"{call}: no episode is under way. Call begin first.")
        checked_array(reward, (), "float32", f"{call}: reward")
        reward, info = float(reward), info or {}
        action = begun.action if taken is None else self._checked_action(call, taken, begun.obs)
        self._note_mask(next_obs, has_mask, needs_action=not terminated)

        self._open, self._return, self._length = None, self._return + reward, self._length + 1
        has_ended = terminated or truncated
        return Step(
            obs=begun.obs,
            action=action,
            reward=np.array([reward]),
            next_obs=next_obs,
            terminated=np.array([terminated]),
            truncated=np.array([truncated]),
            valid=np.array([True]),
            info={key: np.array([value]) for key, value in info.items() if np.isscalar(value)},
            episodes={0: self._episode(next_obs, terminated, info)} if has_ended else {},
            infos=[snapshot(dict(info))],
        )

    def _checked_obs(
        self, call: str, obs: Any, info: Info, needs_action: bool
    ) -> tuple[Observations, bool]:
        """Returns the observation as a batch, and whether a mask was given beside it."""
        if not isinstance(info, Mapping | None):
            raise InputError(f"{call}: info must be a dict; got {type(info).__name__}.")
        spaces, actions = self._spaces, self._spaces.actions
        mask = given_mask(actions, obs, info or {}, self._settings.find_masks, call == "begin")
        batch = {name: values[None] for name, values in spaces.flatten(obs, None, call).items()}
        if spaces.mask == INFO_MASK:
            given = np.ones(sum(actions.choices)) if mask is None else mask
            batch[INFO_MASK] = spaces.read_mask(given, batch, 0, f"{call}: {INFO_MASK}")[None]
        elif mask is not None and spaces.mask is None and actions.choices:
            raise InputError(f"{call}: this run's environment gives no info[{INFO_MASK!r}].")
        legal = spaces.legal(batch, np)
        if needs_action and legal is not None and not allows_an_action(actions, legal)[0]:
            raise InputError(f"{call}: {spaces.mask} allows no action.")
        return batch, spaces.mask == INFO_MASK and mask is not None

    def _checked_action(self, call: str, taken: Any, obs: Observations) -> Named:
        """Returns `taken` as a batch, if it lies in the action space and is legal in `obs`."""
        actions, named = self._spaces.actions, {}
        for part, given in zip(actions.parts, actions.flatten(taken, call).values(), strict=True):
            values = checked_array(given, part.shape, part.dtype, f"{call}: taken")
            low, high = part.bounds()
            if ((values < low) | (values > high)).any():
                raise InputError(
                    f"{call}: taken has {part.name} {values}; expected {low} to {high}."
                )
            named[part.name] = values[None]
        legal = self._spaces.legal(obs, np)
        if legal is not None and not allowed_indices(actions, legal, actions.to_agent(named)).all():
            limit = "set or mask" if actions.picks else "mask"
            raise InputError(f"{call}: taken is {taken!r}, which the last {limit} forbids.")
        return named

    def _note_mask(self, obs: Observations, has_mask: bool, needs_action: bool) -> None:
        """Counts an accepted call's mask. It raises once many masks have forced every bit."""
        legal = self._spaces.legal(obs, np)
        if needs_action and legal is not None and self._settings.check:
            self._forced_bits.see(legal)
        self.has_masks |= has_mask

    def _episode(self, obs: Observations, terminated: bool, info: Mapping[str, Any]) -> Episode:
        aux = obs["obs.aux"][0] if "obs.aux" in obs else None
        return Episode(self._return, self._length, self._outcomes.read(0, info, aux, terminated))
