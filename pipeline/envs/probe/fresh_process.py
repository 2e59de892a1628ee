"""Compares the simulator in the caller's process with the one that a fresh process gets.

Each role imports the simulator anew, with no command line. If the calling script has changed a
constant or a method, or the simulator has read the script's arguments, then the roles would train
on another task than the script's, in silence.

Both processes make an instance, note the numbers that it holds, and play the same trace. Where the
results differ, the caller plays again, and so does a second fresh process. A difference counts only
if each side gives the same every time, which rules out noise, clocks and process ids. If the
modules hold other values in the two, the trace is much longer, to reach a step where those matter.
"""

import math
import secrets
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.generators import fixed_entropy
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.envs.make.host import Host
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.probe.trace import (
    BRIEF,
    Difference,
    Effort,
    Key,
    Suspects,
    Trace,
    last_step,
    play,
    remaining,
)
from replayflow.pipeline.envs.probe.values import TEXT, instance_values, module_values, whole_of
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Watchdog
from replayflow.pipeline.errors import InputError, SimulatorError
from replayflow.pipeline.usercode.fingerprints import hashes, users_search_path
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import (
    forget_users_modules,
    loaded_modules,
    may_be_changed,
    watching_command_line,
)

_USUAL, _LONG = Effort(200, 0.1), Effort(5000, 0.5)
_VALUES = -1
"""The step under which the modules' values are kept, so that they compare as a trace does."""
_REPEATS, _LEAST_REPEATS, _REPEATING_SECONDS = 24, 3, 10
_SLOW_START_SECONDS = 10
"""If the other checks take longer, more instances are made only if the modules' values differ."""
_ANSWER_SECONDS = 60
_REMEDY = (
    "Each role imports the simulator afresh, with no command line and without what this script "
    "has done to it. Pass such values through env.kwargs, or write them into the simulator's "
    "file. If it does not matter, set env.check=false."
)
_PASSED: dict[tuple[str, ...], list[dict[str, str]]] = {}
"""By the references of a simulator, the modules' values with which it has passed here."""


class Sampler:
    """Takes samples of a simulator in the process that it is in."""

    def __init__(
        self, recipe: Recipe, num_envs: int, files: list[str], watchdog: Watchdog = nullcontext
    ) -> None:
        self._recipe, self._num_envs, self._files = recipe, num_envs, files
        self._watchdog = watchdog

    def values(self) -> dict[str, str]:
        """What the simulator's modules hold now."""
        self._load_code(0)
        return module_values(loaded_modules(self._recipe.references(), self._files))

    def sample(self, effort: Effort | None, anew: bool = False) -> Trace:
        """A new instance's numbers and its trace, or with no `effort` the modules' values.

        With `anew`, the user's modules are imported again first, so that what they draw at random
        at their import shows as noise.
        """
        if anew:
            forget_users_modules()
            self._load_code(secrets.randbits(30))
        if effort is None:
            return _as_fields(self.values(), _VALUES)
        with own_globals(0), fixed_entropy():
            with self._watchdog():
                stepper = start(self._recipe, self._num_envs, 0, self._watchdog, most_copies=1)
            with closing(stepper):
                held = instance_values(layers(stepper.env))
                return _as_fields(held, 0) | play(stepper, *effort)

    def _load_code(self, seed: int) -> None:
        with own_globals(seed), WorkingFolder(self._recipe.folder):
            self._recipe.load_code()


class _FreshSampler:
    """A `Sampler` in a fresh process, which begins to import the simulator at once."""

    def __init__(self, recipe: Recipe, num_envs: int, files: list[str]) -> None:
        self._host = Host(Sampler, recipe, num_envs, files, quiet=True)
        self._host.send(Sampler.values)
        self._answers_owed = 2

    def sample(self, effort: Effort | None, anew: bool = False) -> Trace:
        self._host.send(Sampler.sample, effort, anew)
        answers = [self._host.receive(_ANSWER_SECONDS) for _ in range(self._answers_owed + 1)]
        self._answers_owed = 0
        return cast(Trace, answers[-1])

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
        self._recipe, self._references = recipe, recipe.references()
        self._files = list(hashes(self._references, [*users_search_path(), Path.cwd()]))
        self._here = Sampler(recipe, num_envs, self._files, watchdog)
        self._num_envs = num_envs
        self._values: dict[str, str] | None = None
        """What the simulator's modules held here when the probe began to suspect it."""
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
                self._compare(self._fresh, is_slow)
            _PASSED.setdefault(self._references, []).append(self._values)

    @cached_property
    def _second(self) -> _FreshSampler:
        return self._start_process()

    def _start_process(self) -> _FreshSampler:
        return self.enter_context(closing(_FreshSampler(self._recipe, self._num_envs, self._files)))

    def _begin(self) -> None:
        with own_globals(0), WorkingFolder(self._recipe.folder):
            if isinstance(self._recipe.target(), ExternalEnv):  # No role ever imports that.
                return
        self._values = self._here.values()
        if self._values not in _PASSED.get(self._references, []):
            self._fresh = self._start_process()

    def _compare(self, fresh: _FreshSampler, is_slow: bool) -> None:
        try:
            theirs = fresh.sample(None)
        except InputError as error:
            message = f"A fresh process cannot load the simulator. {error}\n{_REMEDY}"
            raise InputError(message) from None
        except SimulatorError:  # The run's own roles will say how it crashes or hangs.
            return
        ours = self._here.sample(None)
        changed = self._lasting_differences(ours, theirs)
        # An exclusive simulator may hold what it has taken until its process ends.
        plays = self._recipe.settings.exclusive is None and (changed or not is_slow)
        shown = self._difference_in_play(fresh, is_suspected=bool(changed)) if plays else None
        # A value that playing changes is the simulator's own history, and no doing of the script's.
        # So is all of a list that it changes, since a shuffle may leave some members in place.
        played = _differences(ours, self._here.sample(None))
        played |= _differences(theirs, _tried(fresh.sample, None) or {})
        history = {whole_of(name) for name, _ in played}
        changed = {key: marks for key, marks in changed.items() if whole_of(key[0]) not in history}
        cause = _here_and_there(Difference.first(changed, ours, theirs)) if changed else None
        if shown and (cause or not history):
            also = f", and {cause}" if cause else ""
            raise InputError(
                "A fresh process gets another simulator than this one has: "
                f"{_here_and_there(shown)}{also}. {_REMEDY}"
            )
        if doubt := cause or (shown and _here_and_there(shown)):
            warnings.warn(
                f"The roles' processes differ from this one: {doubt}. The probe cannot tell "
                f"whether they get another task. {_REMEDY}",
                stacklevel=1,
            )

    def _difference_in_play(self, fresh: _FreshSampler, is_suspected: bool) -> Difference | None:
        # The fresh process plays first, so that a simulator that crashes there spares this one.
        theirs = _tried(fresh.sample, _LONG if is_suspected else _USUAL)
        theirs = theirs or _tried(fresh.sample, BRIEF)  # It may fail only after many steps.
        ours = theirs and _tried(self._here.sample, Effort(last_step(theirs), math.inf))
        suspects = ours and self._lasting_differences(ours, theirs, is_suspected)
        return Difference.first(suspects, ours, theirs) if suspects else None

    def _lasting_differences(
        self, ours: Trace, theirs: Trace, is_suspected: bool = False
    ) -> Suspects:
        """The elements in which two samples differ, and which each side gives every time.

        A simulator that `is_suspected` already takes fewer repeats, and few if time runs out. Its
        repeats may also have noise, if that is small beside the difference.
        """
        suspects = remaining(_differences(ours, theirs))
        floats = [key for key in suspects if is_suspected and ours[key].dtype.kind == "f"]
        gaps = {key: np.abs(ours[key] - theirs[key]) for key in floats}
        deadline = time.monotonic() + _REPEATING_SECONDS
        for turn in range(_REPEATS // 2 if is_suspected else _REPEATS):
            if not suspects:
                break
            if turn >= _LEAST_REPEATS and time.monotonic() > deadline:
                return suspects if is_suspected else {}
            steps = last_step(suspects)
            effort = None if steps == _VALUES else Effort(steps, math.inf)
            there = _tried(self._second.sample, effort, turn % 2 == 1)
            for first, again in (
                (theirs, there),
                (ours, there and _tried(self._here.sample, effort)),
            ):
                suspects = {
                    key: marks & _agree(first[key], again[key], gaps.get(key))
                    for key, marks in suspects.items()
                    if again and _both_have(first, again, key)
                }
            suspects = remaining(suspects)
        return suspects


def _as_fields(values: dict[str, str], step: int) -> Trace:
    return {(name, step): np.array([text]) for name, text in values.items()}


def _differences(one: Trace, other: Trace) -> Suspects:
    """The fields that two samples share and in which they differ, with their elements marked."""
    marked = {key: _differ(one[key], other[key]) for key in one if _both_have(one, other, key)}
    return {key: marks for key, marks in marked.items() if marks.any()}


def _differ(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the elements that differ by more than rounding, which threads can change."""
    is_float = one.dtype.kind == other.dtype.kind == "f"
    return np.asarray(~np.isclose(one, other, rtol=1e-4, atol=0) if is_float else one != other)


def _agree(one: NDArray[Any], again: NDArray[Any], gaps: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Marks the elements that came again: exactly, or to within a tenth of `gaps` if given."""
    return np.asarray(one == again if gaps is None else np.abs(one - again) <= gaps / 10)


def _both_have(one: Trace, other: Trace, key: Key) -> bool:
    return key in one and key in other and one[key].shape == other[key].shape


def _tried(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, or None if the simulator fails, which shows no difference."""
    try:
        return function(*arguments)
    except (Exception, SystemExit):
        return None


def _here_and_there(found: Difference) -> str:
    name = found.field if found.step == _VALUES else found.place
    if str(found.one).startswith(TEXT):
        return f"{name} is another text here than there"
    return f"{name} is {found.one!s:.200} here and {found.other!s:.200} there"
