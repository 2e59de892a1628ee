"""Runs a copy of one wrapper on a recording of the environment beneath it.

The wrapper then gets exactly the same steps every time, at no cost to the simulator, and the
original stays as it is.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.probe.trace import (
    Effort,
    Trace,
    play,
)
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.spaces.arrays import as_array, is_tensor

_RECORDED_STEPS = 32
_COMPARED_CALLS = 5
"""The trace that is compared is the start of the recording: its reset, and four steps."""


class Call(NamedTuple):
    """One call of an environment's `reset` or `step`."""

    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any

    def on(self, env: Any) -> Any:
        return getattr(env, self.method)(*self.arguments, **self.keywords)


class _Recorder:
    """Stands in for an environment, and records its calls or answers from such a recording."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.calls: list[Call] = []
        self.answers: dict[str, deque[Any]] | None = None
        """The results that each method has yet to give. None while the environment answers."""
        self.reset, self.step = self._recording("reset"), self._recording("step")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def close(self) -> None:
        """Leaves the environment open, since it belongs to the original of the wrapper."""

    def rewind(self) -> None:
        """From now on the recording answers, from its start."""
        self.answers = {"reset": deque(), "step": deque()}
        for call in self.calls:
            self.answers[call.method].append(call.result)

    def _recording(self, name: str) -> Callable[..., Any]:
        @wraps(method := getattr(self._env, name), updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            if self.answers is not None:
                return _copied(self.answers[name].popleft())
            result = method(*arguments, **keywords)
            self.calls.append(Call(name, arguments, keywords, _copied(result)))
            return result

        return call


class Bench:
    """A copy of one wrapper, on a recording of the environment beneath it."""

    def __init__(self, wrapper: Any, calls: Sequence[Call]) -> None:
        """Records what lies beneath `wrapper`, while another copy of it is given `calls`."""
        self._inner, self._beneath = wrapper.env, _Recorder(wrapper.env)
        recorded, self._wrapper = (_adapted(copy_of(wrapper, self._beneath)) for _ in range(2))
        above, has_ended = _Recorder(recorded), False
        for call in calls:
            if has_ended and call.method == "step":  # Its episode was shorter than the play's.
                above.reset()
            result = call.on(above)
            is_single_step = call.method == "step" and isinstance(recorded, ScalarEnv)
            has_ended = is_single_step and any(result[2:4])
        self._calls = above.calls

    def reset_simulator(self) -> None:
        """Resets the live environment, which the wrapper may read or change past the recording."""
        with own_globals(0):
            self._beneath.calls[0].on(self._inner)

    def trace(self) -> Trace:
        """What the wrapper makes of the start of the recording."""
        self._beneath.rewind()
        trace: Trace = {}
        with own_globals(0):
            for number, call in enumerate(self._calls[:_COMPARED_CALLS]):
                obs, second, *_ = call.on(self._wrapper)
                fields = {"obs": obs, "reward": second if call.method == "step" else None}
                trace |= {(name, number): values for name, values in _arrays(fields)}
        return trace

    def play_on(self) -> int:
        """Gives the wrapper the whole recording, and returns its number of steps."""
        self._beneath.rewind()
        with own_globals(0):
            for call in self._calls:
                call.on(self._wrapper)
        return len(self._calls)


def calls_of_a_play(env: Any, wrapper: Any, settings: EnvSettings, effort: Effort) -> list[Call]:
    """The resets and the random actions for `wrapper`, which is a layer of `env`.

    They come from a play of the whole environment, since only that knows which actions are legal.
    """
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv) and not isinstance(wrapper, VectorEnv):
            env = ScalarEnv(layer.envs[0], False)
    above: Any = _Recorder(env)
    stepper = Stepper(
        Copies([above], settings.aux_keys) if isinstance(env, ScalarEnv) else above, settings, 0
    )
    above.calls.clear()
    play(stepper, max(effort.steps, _RECORDED_STEPS), effort.seconds)
    space = _adapted(wrapper).action_space
    if space == env.action_space:
        return list(above.calls)
    (space := copy.deepcopy(space)).seed(0)  # A wrapper further out changes the actions.
    return [
        call._replace(arguments=(space.sample(),)) if call.method == "step" else call
        for call in above.calls
    ]


def _adapted(wrapper: Any) -> Any:
    """`wrapper` with Gymnasium's current interface."""
    return wrapper if isinstance(wrapper, VectorEnv) else ScalarEnv(wrapper, False)


def copy_of(wrapper: Any, inner: Any) -> Any:
    """A wrapper like `wrapper`, with a copy of its attributes, around `inner`."""
    twin = object.__new__(type(wrapper))
    known = {id(layer): layer for layer in layers(wrapper)}
    known |= {id(wrapper): twin, id(wrapper.env): inner}
    for name, value in vars(wrapper).items():
        if name not in ("reset", "step"):  # These would add a mask to the info, and nothing else.
            vars(twin)[name] = _copied(value, known)
    return twin


def _copied(value: Any, known: dict[int, Any] | None = None) -> Any:
    """A deep copy, or `value` itself if it has none. `known` gives the copy of an object by id."""
    if type(value) is tuple:
        return tuple(_copied(member, known) for member in value)
    try:
        return copy.deepcopy(value, known)
    except TimeoutError:
        raise
    except Exception:
        return value


def _arrays(fields: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """A copy of each number and array in nested dicts and tuples, with its dotted name."""
    for name, value in fields.items():
        if isinstance(value, Mapping | tuple):
            members = value.items() if isinstance(value, Mapping) else enumerate(value)
            yield from _arrays({f"{name}.{key}": member for key, member in members})
        elif isinstance(value, int | float | list | np.generic | np.ndarray) or is_tensor(value):
            array = np.atleast_1d(as_array(value))
            if array.dtype.kind in "biuf":
                yield name, array.copy()
