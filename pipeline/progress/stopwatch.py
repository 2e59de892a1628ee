"""Measures how a role's time divides among the simulator, the agent, the replay and waiting."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal

from replayflow.pipeline.envs.stepping import Watchdog

Use = Literal["simulator", "agent", "replay", "waiting"]

_RUNNING: ContextVar["Stopwatch | None"] = ContextVar("stopwatch", default=None)


class Stopwatch:
    """Counts each moment from a role's first step on towards exactly one use.

    The role takes each step inside a `with` block of the stopwatch. Time within a step is the
    replay's, unless `spending` says otherwise, and time between two steps is spent waiting. But
    while the agent works in the background, all time is the agent's.
    """

    def __init__(self) -> None:
        self._seconds: dict[Use, float] = {"simulator": 0, "agent": 0, "replay": 0, "waiting": 0}
        self._use: Use = "waiting"
        self._since: float | None = None
        self.agent_busy_until: Callable[[], float] = lambda: 0
        """When the agent's work in the background ended, or infinity while it goes on."""

    def __enter__(self) -> None:
        self._token = _RUNNING.set(self)
        self.switch("replay")

    def __exit__(self, *_: object) -> None:
        self.switch("waiting")
        _RUNNING.reset(self._token)

    def switch(self, use: Use) -> Use:
        """Counts the time from now on towards `use`, and returns the use until now."""
        now, before = time.perf_counter(), self._use
        since = self._since or now
        busy_until = min(max(self.agent_busy_until(), since), now)
        self._seconds["agent"] += busy_until - since
        self._seconds[before] += now - busy_until
        self._use, self._since = use, now
        return before

    def shares(self) -> dict[Use, float]:
        """Returns each use's share of the time so far, or nothing before the first step."""
        total = sum(self._seconds.values())
        return {use: round(s / total, 4) for use, s in self._seconds.items()} if total else {}


class _Span:
    """Counts a block towards one use, and then goes back to the use before it.

    It is a class, since a generator would cost three times as much at each step of a simulator.
    """

    def __init__(self, stopwatch: Stopwatch, use: Use) -> None:
        self._stopwatch, self._use = stopwatch, use

    def __enter__(self) -> None:
        self._use = self._stopwatch.switch(self._use)

    def __exit__(self, *_: object) -> None:
        self._stopwatch.switch(self._use)


_UNTIMED = nullcontext()


def spending(use: Use) -> AbstractContextManager[None]:
    """Counts a block towards `use`, if it is part of a role's step."""
    stopwatch = _RUNNING.get()
    return _UNTIMED if stopwatch is None else _Span(stopwatch, use)


def count_background_work(busy_until: Callable[[], float]) -> None:
    """Counts the time up to `busy_until()` towards the agent, if this is part of a role's step."""
    if (stopwatch := _RUNNING.get()) is not None:
        stopwatch.agent_busy_until = busy_until


class _Watched:
    """Wraps one call into the simulator, in a watchdog and in the simulator's share of the time."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watch, self._span = watchdog(), spending("simulator")

    def __enter__(self) -> None:
        self._watch.__enter__()
        self._span.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._span.__exit__(*error)
        self._watch.__exit__(*error)


def timed(watchdog: Watchdog) -> Watchdog:
    """Returns `watchdog`, made to count the time of each call that it wraps as the simulator's."""
    return partial(_Watched, watchdog)
