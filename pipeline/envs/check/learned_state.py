"""Finds a wrapper that learns from what passes through it.

Each instance would learn statistics of its own, and none would be saved with the policy.
"""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import fixed_entropy, generators_of, undone
from replayflow.pipeline.envs.layers import held_by, layers
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.tensors import as_array, is_tensor

_STEPS = 4
_REPLAYS, _REPLAYS_IF_SLOW = 64, 2
_SLOW_SECONDS = 0.01
"""Of the quickest replay, which a busy machine hardly changes."""
_PLAIN = (Copies, ScalarEnv, SyncVectorEnv, wrappers.TimeLimit, wrappers.OrderEnforcing)
_REMEDIES = {
    "observations": "so an exported policy would get other inputs than it was trained on. Remove "
    "it and set env.normalize_obs=true, whose statistics are saved with the policy.",
    "rewards": "so scores would not be the task's. Remove it: the built-in agents scale rewards "
    "themselves, and agent.clip_rewards=true bounds them.",
}
_GYMNASIUMS = {"obs_rms": "observations", "return_rms": "rewards"}
"""The attribute by which its normalizing wrappers, and those modelled on them, are known."""

Seen = dict[tuple[str, int], Any]
"""By layer: the observations and rewards that it returned, and the numbers held in the end."""


def check_wrappers(env: Any, aux_keys: tuple[str, ...]) -> None:
    """Plays one seed twice. A wrapper has learned if it was given the same both times, gave back
    something else, and holds other numbers.

    In between, the wrappers get a recording of the simulator many times over, since some begin
    late. If the simulator does not repeat itself, the first and last of those are compared.
    """
    env = Copies([env], aux_keys) if isinstance(env, ScalarEnv) else env
    chain = list(layers(env))
    for layer in chain:
        _refuse_known(layer)
    suspects = [index for index, layer in enumerate(chain[:-1]) if not isinstance(layer, _PLAIN)]
    if not suspects:
        return
    player = _Player(chain, aux_keys)
    first = player.watch()
    replays = player.replays() if any(_has_users_code(chain[i]) for i in suspects) else None
    second = player.watch()
    if replays and any(first[w, len(chain) - 1] != second[w, len(chain) - 1] for w in _REMEDIES):
        first, second = replays
    differing = {key for key in first if first[key] != second[key]}
    for index in suspects:
        was_given_the_same = all((what, index + 1) not in differing for what in _REMEDIES)
        for what in _REMEDIES:
            if was_given_the_same and {(what, index), ("held", index)} <= differing:
                raise _learns(chain[index], what, sure=False)


def _refuse_known(layer: Any) -> None:
    for name, what in _GYMNASIUMS.items():
        if isinstance(layer, AsyncVectorEnv):
            if any(layer.call("has_wrapper_attr", name)):
                raise _learns(layer, what, sure=False)
        elif name in getattr(layer, "__dict__", {}) and getattr(
            layer, "update_running_mean", False
        ):
            raise _learns(layer, what, sure=True)


def _has_users_code(wrapper: Any) -> bool:
    """Gymnasium's own are known, and some would write a video of each replay."""
    return not type(wrapper).__module__.startswith("gymnasium.") or "func" in vars(wrapper)


class _Player:
    """Every play has the same seed, actions and random draws."""

    def __init__(self, chain: list[Any], aux_keys: tuple[str, ...]) -> None:
        self._chain, self._aux_keys = chain, aux_keys
        self._generators = generators_of(chain[0])
        self._recording: dict[str, list[Any]] = {}

    def watch(self) -> Seen:
        seen: Seen = {(what, i): [] for what in _REMEDIES for i in range(len(self._chain))}
        recording: dict[str, list[Any]] = {"reset": [], "step": []}

        def tap(index: int, name: str) -> Callable[..., Any]:
            method = getattr(self._chain[index], name)

            def record(*arguments: Any, **keywords: Any) -> Any:
                result = method(*arguments, **keywords)
                obs, *rest = result if isinstance(result, tuple) else [result]
                seen["observations", index].append(_numbers(obs))
                seen["rewards", index].append(_numbers(rest[:1]) if name == "step" else [])
                if index == len(self._chain) - 1:
                    with suppress(Exception):  # What cannot be copied is not replayed.
                        recording[name].append(copy.deepcopy(result))
                return result

            return record

        with ExitStack() as stack:
            for index, layer in enumerate(self._chain):
                for name in recording:
                    stack.enter_context(_replaced(layer, name, tap(index, name)))
            self._play()
        self._recording = self._recording or recording
        return seen | {("held", index): _numbers(one) for index, one in enumerate(self._chain)}

    def replays(self) -> tuple[Seen, Seen] | None:
        """The first and the last. None if a wrapper cannot work without the real simulator."""
        if not hasattr(self._chain[-1], "__dict__"):
            return None
        with suppress(Exception):
            with self._recorded():
                first, quickest = self.watch(), math.inf
            for count in range(1, _REPLAYS):
                began = time.monotonic()
                with self._recorded():
                    self._play()
                quickest = min(quickest, time.monotonic() - began)
                if count >= _REPLAYS_IF_SLOW and quickest > _SLOW_SECONDS:
                    break
            with self._recorded():
                return first, self.watch()
        return None

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        def answering(results: deque[Any]) -> Callable[..., Any]:
            return lambda *_, **__: results.popleft()

        with ExitStack() as stack:
            for name, results in copy.deepcopy(self._recording).items():
                stack.enter_context(_replaced(self._chain[-1], name, answering(deque(results))))
            yield

    def _play(self) -> None:
        with own_globals(0), undone(self._generators), fixed_entropy():
            stepper, rng = Stepper(self._chain[0], self._aux_keys, 0), np.random.default_rng(0)
            for _ in range(_STEPS):
                stepper.step(stepper.random_actions(rng))


@contextmanager
def _replaced(layer: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """A layer with no `__dict__` stays as it is."""
    own = getattr(layer, "__dict__", {})
    before = {name: own[name]} if name in own else {}
    own[name] = method
    try:
        yield
    finally:
        del own[name]
        own.update(before)


def _numbers(value: Any) -> list[bytes]:
    return [
        as_array(member).tobytes()
        for member in held_by(value)
        if isinstance(member, int | float | np.number | np.ndarray) or is_tensor(member)
    ]


def _learns(wrapper: Any, what: str, sure: bool) -> InputError:
    name = type(wrapper).__name__
    subject = f"A wrapper inside {name}" if isinstance(wrapper, AsyncVectorEnv) else name
    return InputError(
        f"{subject} changes {what} by what it has seen in earlier episodes, {_REMEDIES[what]}"
        + ("" if sure else " If that is meant, set env.check=false.")
    )
