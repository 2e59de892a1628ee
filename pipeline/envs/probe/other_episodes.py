"""Compares what a wrapper makes of the same steps, before and after other episodes.

If that changes, the wrapper learns. Each instance would then learn statistics of its own, and none
would be saved with the policy.

Each wrapper is tried by itself: a copy of it is put on a recording of the environment beneath it.
So the simulator's noise and history play no part, and thousands of steps take a moment, which
finds a wrapper that begins to learn late. The wrapper's own noise is told from learning by order:
noise scatters, while what has been learned moves one way.
"""

import sys
import time
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.probe.bench import Bench, calls_of_a_play, copy_of
from replayflow.pipeline.envs.probe.trace import (
    Difference,
    Effort,
    Suspects,
    Trace,
    remaining,
)
from replayflow.pipeline.errors import InputError

_EARLY_PLAYS, _LATE_PLAYS = 16, 32
"""Noise puts all early values in order, or all late ones to one side, in under 1 case of 10**12."""
_LEAST_OTHER_STEPS = 260
_SLOW_PLAY_SECONDS = 0.01
"""A wrapper is slow if its quickest play of the trace takes longer. It then gets fewer plays."""
_CLOCKS = {"time", "monotonic", "perf_counter", "process_time", "localtime", "gmtime", "strftime"}
_CLOCKS |= {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_STATISTICS = {"obs_rms": "observations", "return_rms": "rewards"}
"""The attributes in which Gymnasium's normalizing wrappers, and their like, keep statistics."""
_REMEDIES = {
    "observations": "so an exported policy would get other inputs than it was trained on. Remove "
    "it and set env.normalize_obs=true, whose statistics are saved with the policy.",
    "rewards": "so scores would not be the task's. Remove it: the built-in agents scale rewards "
    "themselves, and agent.clip_rewards=true bounds them.",
}
_OPT_OUT = "If that is meant, set env.check=false."


def check_wrappers(env: Any, settings: EnvSettings, effort: Effort) -> None:
    """Refuses a wrapper that learns. `env` is a `ScalarEnv` or a vector environment."""
    wrappers = []
    for layer in layers(env):
        _refuse_declared_statistics(layer)
        if _may_learn(layer):
            # The copy is taken now, before the plays below can teach the original anything.
            wrappers.append((layer, copy_of(layer, layer.env)))
    for original, wrapper in wrappers:
        try:
            calls = calls_of_a_play(env, original, settings, effort)
            found = _learned_difference(Bench(wrapper, calls), effort)
        except TimeoutError:
            raise
        except Exception:  # A wrapper need not work as a copy, or without its live simulator.
            continue
        if found is not None:
            what = "rewards" if found.field == "reward" else "observations"
            raise InputError(
                f"{_learns(type(wrapper).__name__, what)} Given the same steps, its {found.place} "
                f"was {found.one!s} at first and {found.other!s} later. {_OPT_OUT}"
            )


def _learns(subject: str, what: str) -> str:
    return f"{subject} changes {what} by what it has seen in earlier episodes, {_REMEDIES[what]}"


def _refuse_declared_statistics(layer: Any) -> None:
    """Refuses a wrapper that says itself that it keeps running statistics.

    A play could miss it, as when all rewards so far are 0, or when it is in a worker's process.
    """
    name, attributes = type(layer).__name__, getattr(layer, "__dict__", {})
    for attribute, what in _STATISTICS.items():
        if isinstance(layer, AsyncVectorEnv) and any(layer.call("has_wrapper_attr", attribute)):
            raise InputError(f"{_learns(f'A wrapper inside {name}', what)} {_OPT_OUT}")
        if attribute in attributes and getattr(layer, "update_running_mean", False):
            raise InputError(_learns(name, what))


def _may_learn(layer: Any) -> bool:
    """Whether `layer` is a wrapper that runs other code than Gymnasium's and replayflow's.

    Gymnasium's own declare their statistics, and some of them would write a video of every play.
    """
    attributes = getattr(layer, "__dict__", {})
    known = ("gymnasium.", "replayflow.pipeline.envs.")
    # `TransformReward` and its like hold a function, and `VectorizeTransformReward` a wrapper.
    held = getattr(attributes.get("wrapper", layer), "__dict__", {}).get("func", layer)
    code = (layer, attributes.get("wrapper", layer), held)
    is_known = all(str(getattr(one, "__module__", "")).startswith(known) for one in code)
    return hasattr(attributes.get("env"), "step") and not is_known


def _learned_difference(bench: Bench, effort: Effort) -> Difference | None:
    """An element of the wrapper's trace that moves one way as it sees more, if there is one."""
    bench.reset_simulator()
    early, is_slow = _early_traces(bench)
    values = {key: np.stack([trace[key] for trace in early]) for key in early[0]}
    suspects = remaining({key: _is_monotonic(plays) for key, plays in values.items()})
    if not suspects:
        steps, deadline = 0, time.monotonic() + effort.seconds
        while time.monotonic() < deadline or (steps < _LEAST_OTHER_STEPS and not is_slow):
            steps += bench.play_on()
        suspects = _beyond_early_values(bench, values)
    if not suspects or _reads_a_clock(bench):
        return None
    # What the wrapper has written into the simulator is gone after a real reset.
    bench.reset_simulator()
    last = bench.trace()
    suspects = remaining({key: m & (last[key] != early[0][key]) for key, m in suspects.items()})
    return Difference.first(suspects, early[0], last) if suspects else None


def _is_monotonic(plays: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each element rises with every play along the first axis, or falls with every one."""
    return np.asarray((plays[1:] > plays[:-1]).all(0) | (plays[1:] < plays[:-1]).all(0))


def _early_traces(bench: Bench) -> tuple[list[Trace], bool]:
    """The first traces, and whether the wrapper is slow. Two will do if it is, and they agree."""
    traces, is_slow = list[Trace](), True
    while len(traces) < _EARLY_PLAYS:
        began = time.monotonic()
        traces.append(trace := bench.trace())
        is_slow &= time.monotonic() - began > _SLOW_PLAY_SECONDS
        is_repeated = len(traces) == 2 and all((traces[0][k] == trace[k]).all() for k in trace)
        if is_slow and is_repeated:
            break
    return traces, is_slow


def _beyond_early_values(bench: Bench, early: Trace) -> Suspects:
    """Marks the elements that lie to one side of all their `early` values in every late play."""
    sides = {key: np.ones((2, *values.shape[1:]), bool) for key, values in early.items()}
    bounds = {key: (values.min(0), values.max(0)) for key, values in early.items()}
    for _ in range(_LATE_PLAYS):
        bench.play_on()  # A wrapper with a short memory would forget the other episodes.
        late = bench.trace()
        for key, marks in sides.items():
            marks &= np.stack([late[key] < bounds[key][0], late[key] > bounds[key][1]])
        if not (sides := remaining(sides)):
            break
    return {key: marks[0] | marks[1] for key, marks in sides.items()}


def _reads_a_clock(bench: Bench) -> bool:
    """Whether the wrapper asks for the time, which also moves one way."""
    called = set()

    def note(frame: Any, event: str, function: Any) -> None:
        if event == "c_call":
            called.add(function.__qualname__.removesuffix("_ns"))

    profiler = sys.getprofile()
    sys.setprofile(note)
    try:
        bench.trace()
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
    return not called.isdisjoint(_CLOCKS)
