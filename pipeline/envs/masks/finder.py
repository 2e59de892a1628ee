"""Puts a mask that a simulator keeps elsewhere into `info["action_mask"]`, where it is read."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.envs.infos import reported
from replayflow.pipeline.envs.layers import intercept, layers, spaces_of
from replayflow.pipeline.envs.masks.conventions import (
    OPT_OUT,
    PLURAL,
    MaskSource,
    is_masked,
    mask_key,
    names_a_mask,
    refuse_ambiguous_attributes,
    refuse_ambiguous_keys,
    source_in,
)
from replayflow.pipeline.envs.stepping import autoreset_mode
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.spaces.masks import INFO_MASK, allows_an_action, flat_mask

Info = Mapping[str, Any]


class MaskFinder:
    """Adds the mask to the infos of a single environment.

    It searches for the mask once, at the first reset, and from then on reads it in that place.
    """

    def __init__(self, env: Any, actions: Actions | None = None) -> None:
        """`actions` are the run's, if they say more than the environment's action space does."""
        self._env, self._actions = env, actions or Actions.of(spaces_of(env)[1])
        kind = isinstance(env, VectorEnv)
        self._layers = [one for one in layers(env) if isinstance(one, VectorEnv) == kind]
        self._source: MaskSource | None = None
        self._has_searched = self._has_stepped = not self._actions.choices
        # A wrapper may hide the mask, so the observation is also read before it gets there.
        self._inner = next(filter(_has_mask_key, self._layers), env)
        self._inner_obs: Any = None
        if self._inner is not env and self._actions.choices:
            intercept(self._inner, self._keep_obs, self._keep_obs)

    def after_reset(self, obs: Any, info: Info) -> Info:
        """The info of a reset, with the mask added if the environment has one."""
        if not self._has_searched:
            self._source, self._has_searched = self._search(obs, info), True
        return info if self._source is None else self._with_mask(self._source, obs, info, False)

    def after_step(self, obs: Any, terminated: Any, truncated: Any, info: Info) -> Info:
        """The info of a step, with the mask added if the environment has one."""
        if self._source is not None:
            ended = np.logical_or(as_array(terminated), as_array(truncated))
            return self._with_mask(self._source, obs, info, ended)
        if not self._has_stepped:  # The older `reset` has no info to show a mask in.
            self._has_stepped = True
            if not is_masked(obs, info):
                refuse_ambiguous_keys(self._actions, "step: info", self._first(info))
        return info

    def _keep_obs(self, result: Any) -> Any:
        self._inner_obs = result[0] if isinstance(result, tuple | list) else result
        return result

    def _first(self, values: Any) -> Any:
        """The first instance's share of an observation or an info."""
        return values

    def _search(self, obs: Any, info: Info) -> MaskSource | None:
        """The place of the mask, or None if there is no mask or it needs no moving."""
        if is_masked(obs, info):
            return None
        if (source := self._method()) is not None:
            return source
        own_obs, own_info = self._first(obs), self._first(info)
        if (source := source_in(self._actions, own_obs, own_info)) is not None:
            return source
        if (hidden := source_in(self._actions, self._first(self._inner_obs), {})) is not None:
            self._require_same_actions(self._inner, hidden.name)
            return MaskSource(hidden.name, lambda obs, info: hidden.read(self._inner_obs, info))
        refuse_ambiguous_keys(self._actions, "obs", own_obs)
        refuse_ambiguous_keys(self._actions, "obs", self._first(self._inner_obs))
        refuse_ambiguous_keys(self._actions, "info", own_info)
        for layer in self._layers:
            refuse_ambiguous_attributes(self._actions, layer)
        return None

    def _method(self) -> MaskSource | None:
        """The outermost `action_masks` as a source, since that is the one that sb3-contrib
        calls."""
        holder = next((one for one in self._layers if getattr(one, PLURAL, None) is not None), None)
        if holder is None:
            return None

        def read(*_: Any) -> Any:
            value = getattr(holder, PLURAL)
            mask = value() if callable(value) else value
            return self._all_legal() if mask is None else mask

        try:
            read()
        except NotImplementedError:  # A base class declares it, and this one has no masks.
            return None
        self._require_same_actions(holder, f"{PLURAL}()")
        return MaskSource(f"{PLURAL}()", read)

    def _require_same_actions(self, layer: Any, name: str) -> None:
        """Refuses the mask of an inner layer, if a wrapper further out changes the actions."""
        inner, outer = spaces_of(layer)[1], spaces_of(self._env)[1]
        if inner is not None and inner != outer:
            raise InputError(
                f"{name} masks the actions {inner}, which a wrapper turns into {outer}. Give that "
                f"wrapper a method {PLURAL}() for its own actions. {OPT_OUT}"
            )

    def _with_mask(self, source: MaskSource, obs: Any, info: Info, ended: Any) -> Info:
        mask = self._read(source, obs, info, ended)
        return {**info, INFO_MASK: self._flags(source, mask, ended)}

    def _read(self, source: MaskSource, obs: Any, info: Info, may_fail: bool) -> Any:
        """Reads the mask, or returns None if that fails where it `may_fail`.

        sb3-contrib never asks for the mask after an episode's end, so a simulator need not have one
        then.
        """
        if not may_fail:
            return source.read(obs, info)
        with suppress(Exception):
            return source.read(obs, info)
        return None

    def _flags(self, source: MaskSource, mask: Any, ended: bool) -> NDArray[np.bool_] | None:
        """The mask as one flag for each choice.

        An episode's last observation allows every action if it has no mask, or an empty one.
        """
        try:
            flags = None if mask is None else flat_mask(self._actions, mask, source.name)
        except InputError as error:
            raise InputError(f"{error} {OPT_OUT}") from None
        is_empty = flags is None or not flags.any()
        if ended and (is_empty or not allows_an_action(self._actions, np.array([flags]))[0]):
            return np.ones(sum(self._actions.choices), bool)
        return flags

    def _all_legal(self) -> NDArray[np.bool_]:
        return np.ones(sum(self._actions.choices), bool)


class _VectorMaskFinder(MaskFinder):
    """Adds the masks to the infos of a vector environment. They have a batch axis."""

    def _first(self, values: Any) -> Any:
        """It reads only what has a mask's name, since a set is not batched as arrays are."""
        if not isinstance(values, Mapping):
            return None
        return {
            key: reported(values, key, 0) if names_a_mask(key) else self._first(inner)
            for key, inner in values.items()
        }

    def _search(self, obs: Any, info: Info) -> MaskSource | None:
        source = super()._search(obs, info)
        if source is not None and autoreset_mode(self._env) is AutoresetMode.SAME_STEP:
            raise InputError(
                f"This vector environment resets in the same step, so {source.name} lacks the "
                f"mask of an episode's last observation. Give info[{INFO_MASK!r}], or use another "
                f"autoreset mode. {OPT_OUT}"
            )
        if source is None and not is_masked(obs, info):
            _refuse_mask_hidden_in_workers(self._layers[-1])
        return source

    def _method(self) -> MaskSource | None:
        source, inner = super()._method(), self._layers[-1]
        if source or not isinstance(inner, AsyncVectorEnv):
            return source
        if not all(inner.call("has_wrapper_attr", PLURAL)):
            return None
        self._require_same_actions(inner, f"{PLURAL}()")
        return MaskSource(f"{PLURAL}()", lambda *_: list(inner.call(PLURAL)))

    def _with_mask(self, source: MaskSource, obs: Any, info: Info, ended: Any) -> Info:
        count, masks = self._env.num_envs, source.read(obs, info)
        if isinstance(masks, list | np.ndarray) and len(masks) != count:
            raise InputError(
                f"{source.name} has {len(masks)} rows; expected one for each of {count} instances."
            )
        if isinstance(masks, tuple) and not self._actions.vector_shape:
            masks = list(masks)  # As `VectorEnv.call` gives them.
        batch = {PLURAL: masks, f"_{PLURAL}": info.get(f"_{PLURAL}")}
        legal, present = self._all_legal(), np.zeros(count, bool)
        for index, has_ended in enumerate(np.broadcast_to(ended, count)):
            flags = self._flags(source, reported(batch, PLURAL, index), has_ended)
            if flags is not None:
                legal[index], present[index] = flags, True
        return {**info, INFO_MASK: legal, f"_{INFO_MASK}": present}

    def _all_legal(self) -> NDArray[np.bool_]:
        return np.ones((self._env.num_envs, sum(self._actions.choices)), bool)


def add_masks_to_infos(env: Any) -> None:
    """Makes the infos of `env`, a single or a vector environment, hold its mask from now on."""
    for layer in layers(env):
        for member in layer.envs if isinstance(layer, SyncVectorEnv) else ():
            with suppress(InputError):  # A vector wrapper may be what makes its actions usable.
                add_masks_to_infos(member)
    finder = _VectorMaskFinder(env) if isinstance(env, VectorEnv) else MaskFinder(env)

    def after_reset(result: Any) -> Any:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            return result  # The stepper names the fault.
        return result[0], finder.after_reset(*result)

    def after_step(result: Any) -> Any:
        if len(result) != 5:
            return result
        return *result[:4], finder.after_step(result[0], *result[2:])

    intercept(env, after_reset, after_step)


def _has_mask_key(layer: Any) -> bool:
    space = spaces_of(layer)[0]
    return isinstance(space, spaces.Dict) and any(map(names_a_mask, space.spaces))


def _refuse_mask_hidden_in_workers(env: Any) -> None:
    """Refuses an `AsyncVectorEnv` in whose workers an observation wrapper hides the mask.

    The workers' processes are out of reach, so one more instance is made here to look at.
    """
    if not isinstance(env, AsyncVectorEnv) or not any(env.call("has_wrapper_attr", "observation")):
        return
    with closing(env.env_fns[0]()) as one:
        inner = [spaces_of(layer)[0] for layer in layers(one)][1:]
    for space in inner:
        if isinstance(space, spaces.Dict) and (key := mask_key(space.spaces)):
            raise InputError(
                f"A wrapper inside the AsyncVectorEnv hides obs[{key!r}]. Return one instance, "
                f"and set env.exclusive=process, or give info[{INFO_MASK!r}]. {OPT_OUT}"
            )
