"""Compares the simulator in the caller's process with the one that a fresh process gets.

Each role imports the simulator anew, with no command line. If the calling script has changed a
constant or a method, or the simulator has read the script's arguments, then the roles would train
on another task than the script's, in silence.

Both processes take a *sample*: the simulator's constants, and a trace of a new instance. Where the
samples differ, the caller takes more, and so does a second fresh process. A value counts only if
it is the same in all samples of each side, which rules out noise, clocks and process ids.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.generators import fixed_entropy
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.envs.make.host import Host, SimulatorError
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.probe.constants import Values, read_values
from replayflow.pipeline.envs.probe.trace import (
    Difference,
    Key,
    Suspects,
    Trace,
    last_step,
    play,
    remaining,
)
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Watchdog
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.fingerprints import hashes, users_search_path
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import (
    forget_users_modules,
    may_be_changed,
    watching_command_line,
)

_CONSTANT, _ATTRIBUTE = -2, -1
"""In a sample, the steps under which the values of the code and those of the instance are kept."""
_STEPS, _TRACE_SECONDS = 40, 0.1
_REPEATS, _LEAST_REPEATS, _REPEATING_SECONDS = 24, 2, 10
_SLOW_START_SECONDS = 10
"""If the other checks take longer, no further instance is made, and only constants are compared."""
_ANSWER_SECONDS = 60
_REMEDY = (
    "Each role imports the simulator afresh, with no command line and without what this script "
    "has done to it. Pass such values through env.kwargs, or set them at the top level of the "
    "simulator's file, or train with local=True. If it does not matter, set env.check=false."
)
_PASSED: dict[tuple[str, ...], list[dict[str, str]]] = {}
"""By the references of a simulator, the constants with which it has passed in this process."""


class Sampler:
    """Takes samples of a simulator in the process that it is in."""

    def __init__(self, recipe: Recipe, num_envs: int = 1, watchdog: Watchdog = nullcontext) -> None:
        self._recipe, self._num_envs, self._watchdog = recipe, num_envs, watchdog

    def values(self, env: Any = None) -> Values:
        """What the simulator's code can read now, in the instance `env` too if there is one."""
        settings = self._recipe.settings
        given = {*settings.kwargs, *(key for one in settings.wrappers for key in one.kwargs)}
        with WorkingFolder(self._recipe.folder):
            return read_values(self._recipe.code(), layers(env), given)

    def sample(self, steps: int | None, seconds: float = math.inf, anew: bool = False) -> Trace:
        """The constants, and the trace of up to `steps` steps of a new instance.

        With None for `steps`, no instance is made. With `anew`, the user's modules are imported
        again first, so that what they draw at random at their import shows as noise.
        """
        if anew:
            forget_users_modules()
        constants = self.values().constants
        if steps is None:
            return _as_sample(constants, _CONSTANT)
        with own_globals(0), fixed_entropy():
            with self._watchdog():
                stepper = start(self._recipe, self._num_envs, 0, self._watchdog, most_copies=1)
            with closing(stepper):
                before = self.values(stepper.env).constants | constants
                trace = play(stepper, steps, seconds)
                after = self.values(stepper.env).constants
        # What the play has changed is state, though no name in the code gave that away.
        kept = {name: text for name, text in before.items() if after.get(name) == text}
        of_code = {name: kept.pop(name) for name in constants if name in kept}
        for part in (*stepper.spaces.parts, *stepper.spaces.actions.parts):
            kept[f"the space of {part.name}"] = repr(part)
        return _as_sample(of_code, _CONSTANT) | _as_sample(kept, _ATTRIBUTE) | trace


class _FreshSampler:
    """A `Sampler` in a fresh process, which begins to import the simulator at once."""

    def __init__(self, recipe: Recipe, num_envs: int = 1) -> None:
        self._host = Host(Sampler, recipe, num_envs, quiet=True)
        self._host.send(Sampler.values)
        self._values: Values | None = None

    def values(self) -> Values:
        """What the simulator's code could read straight after its import."""
        if self._values is None:
            self._host.receive(_ANSWER_SECONDS)
            self._values = self._host.receive(_ANSWER_SECONDS)
        return self._values

    def sample(self, steps: int | None, seconds: float = math.inf, anew: bool = False) -> Trace:
        self.values()
        self._host.send(Sampler.sample, steps, seconds, anew)
        sample: Trace = self._host.receive(_ANSWER_SECONDS)
        return sample

    def close(self) -> None:
        self._host.close()


class FreshProcessProbe(ExitStack):
    """Compares the caller's simulator with a fresh process's, if the two can differ.

    Enter it before the other checks, and call `compare` after them. The fresh process imports the
    simulator while they run. It makes no instance until they have closed theirs, since a simulator
    may allow only one. No process is started unless the caller can have had a hand in the
    simulator: by importing some of its code, or through the command line.
    """

    def __init__(self, recipe: Recipe, num_envs: int, watchdog: Watchdog) -> None:
        super().__init__()
        self._recipe, self._num_envs = recipe, num_envs
        self._here = Sampler(recipe, num_envs, watchdog)
        self._references, self._files = recipe.references(), users_files(recipe)
        self._values: Values | None = None
        """What the simulator's code could read here when the probe began to suspect it."""
        self._fresh: _FreshSampler | None = None

    def __enter__(self) -> Self:
        if self._references in _PASSED or may_be_changed(self._references, self._files):
            self._begin()
        self._command_line = self.enter_context(watching_command_line())
        self._began = time.monotonic()
        return self

    def compare(self) -> None:
        """Raises an `InputError` if a fresh process gets another simulator."""
        is_slow = time.monotonic() - self._began > _SLOW_START_SECONDS
        is_made_here = self._recipe.settings.exclusive is None
        if self._values is None and self._references:
            if self._command_line.was_read or may_be_changed(self._references, self._files):
                self._begin()
            elif self._files and is_made_here:
                # Only replayflow has had it so far. The script may change it before its next run.
                self._values = self._here.values()
        if self._values is not None:
            if self._fresh is not None:
                self._compare(self._fresh, self._values, is_made_here and not is_slow)
            _PASSED.setdefault(self._references, []).append(self._values.constants)

    def _begin(self) -> None:
        with own_globals(0), WorkingFolder(self._recipe.folder):
            if isinstance(self._recipe.target(), ExternalEnv):  # No role ever imports that.
                return
            self._values = self._here.values()
        if self._values.constants not in _PASSED.get(self._references, []):
            self._fresh = self._start_process()

    def _start_process(self) -> _FreshSampler:
        return self.enter_context(closing(_FreshSampler(self._recipe, self._num_envs)))

    def _compare(self, fresh: _FreshSampler, values: Values, makes_instances: bool) -> None:
        try:
            fresh_values = fresh.values()
        except InputError as error:
            message = f"A fresh process cannot load the simulator. {error}\n{_REMEDY}"
            raise InputError(message) from None
        except SimulatorError:  # The run's own roles will say how it crashes or hangs.
            return
        # The fresh process plays first, so that a simulator that crashes there spares this one.
        theirs: Any = _tried(fresh.sample, _STEPS, _TRACE_SECONDS) if makes_instances else None
        ours = theirs and _tried(self._here.sample, last_step(theirs))
        if not ours:
            makes_instances = False
            ours, theirs = (_as_sample(one.constants, _CONSTANT) for one in (values, fresh_values))
        # If the script has played with the simulator, its instances may differ by that history.
        has_history = any(
            values.state.get(k, text) != text for k, text in fresh_values.state.items()
        )
        suspects = {
            key: _differ(ours[key], theirs[key])
            for key in ours
            if _both_have(ours, theirs, key) and (key[1] == _CONSTANT or not has_history)
        }
        if not (suspects := remaining(suspects)):
            return
        second = self._start_process()

        def samples(turn: int, steps: int) -> list[tuple[Trace, Trace]]:
            asked = steps if makes_instances else None
            there = second.sample(asked, anew=turn % 2 == 1)
            return [(theirs, there), (ours, self._here.sample(asked))]

        if suspects := _repeating(suspects, samples):
            raise InputError(f"{_finding(suspects, ours, theirs)} {_REMEDY}")


def users_files(recipe: Recipe) -> list[str]:
    """The user's own source files that the simulator and its wrappers import."""
    return list(hashes(recipe.references(), [*users_search_path(), Path.cwd()]))


def steady_constants(recipe: Recipe, names: set[str]) -> set[str]:
    """Those of `names` whose values are the same in every fresh process, unlike a process id."""
    with closing(_FreshSampler(recipe)) as one, closing(_FreshSampler(recipe)) as other:
        first = _tried(one.sample, None) or {}
        suspects = {key: np.ones(1, bool) for key in first if key[0] in names}
        steady = _repeating(suspects, lambda *_: [(first, other.sample(None, anew=True))])
    return {name for name, _ in steady}


def _as_sample(texts: Mapping[str, str], step: int) -> Trace:
    return {(name, step): np.array([text]) for name, text in texts.items()}


def _repeating(
    suspects: Suspects, samples: Callable[[int, int], list[tuple[Trace, Trace]]]
) -> Suspects:
    """The suspects whose values come again in every further sample.

    `samples` takes the number of the turn and the steps that are needed, and pairs each first
    sample with a new one. If time runs out or a sample fails, the few turns so far are enough for
    constants, but not for a trace, in which chance has many more places to agree.
    """
    deadline = time.monotonic() + _REPEATING_SECONDS
    for turn in range(_REPEATS):
        is_late = turn >= _LEAST_REPEATS and time.monotonic() > deadline
        pairs = None if is_late else _tried(samples, turn, max(last_step(suspects), 0))
        if pairs is None:
            return {key: marks for key, marks in suspects.items() if turn and key[1] < 0}
        for first, again in pairs:
            suspects = {
                key: marks & (first[key] == again[key])
                for key, marks in suspects.items()
                if _both_have(first, again, key)
            }
        if not (suspects := remaining(suspects)):
            break
    return suspects


def _differ(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the elements that differ by more than rounding, which threads can change."""
    is_float = one.dtype.kind == other.dtype.kind == "f"
    return np.asarray(~np.isclose(one, other, rtol=1e-4, atol=0) if is_float else one != other)


def _both_have(one: Trace, other: Trace, key: Key) -> bool:
    return key in one and key in other and one[key].shape == other[key].shape


def _tried(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, or None if the simulator fails, which shows no difference."""
    try:
        return function(*arguments)
    except (Exception, SystemExit):
        return None


def _finding(suspects: Suspects, ours: Trace, theirs: Trace) -> str:
    """Names the first constant that differs, and the first field of the trace."""
    clauses = []
    for is_step in (False, True):
        if some := {key: marks for key, marks in suspects.items() if (key[1] >= 0) == is_step}:
            found = Difference.first(some, ours, theirs)
            clauses.append(
                f"{found.place if is_step else found.field} is {found.one!s:.200} here and "
                f"{found.other!s:.200} there"
            )
    return f"A fresh process gets another simulator than this one has: {', and '.join(clauses)}."
