"""The threads that share one compiled call, and the way in which they divide its work.

A call is a series of phases, such as a batch's gradient and then the optimizer's step. Each phase
has one portion for each of `learn.threads`. Every teammate goes through the same code, and takes
its own portion if that is still free, and then any other. So a teammate that comes late, or that a
busy machine keeps from running, holds nobody up.

Invariant: a phase begins only once every portion of the last is finished, and a portion's result
does not depend on who computes it. So results depend on the number of portions alone.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from replayflow.pipeline.agents.fused.compiler import Integers, helper, with_compiled_methods
from replayflow.pipeline.services.cores import usable_cores

PORTION_UNIT = 16
"""A portion begins at a multiple of this many floats, which fill one cache line."""

# A teammate that waits offers its core to other threads this often, which takes a few tenths of a
# millisecond on an idle machine. After that it sleeps between its looks.
_YIELDS, _SLEEP_MICROSECONDS = 500, 50
_ABANDONED = 1 << 62

_sched_yield = types.ExternalFunction("sched_yield", types.intc())
_usleep = types.ExternalFunction("usleep", types.intc(types.uintc))


def _atomic(operation: str) -> Any:
    """A compiled function of (counts, index, operand), which returns the count as it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts, index, operand = arguments
        first = context.make_array(signature.args[0])(context, builder, counts).data
        return builder.atomic_rmw(operation, builder.gep(first, [index]), operand, "seq_cst")

    signature = types.int64(types.int64[::1], types.int64, types.int64)
    return intrinsic(lambda _, counts, index, operand: (signature, emit))


_atomic_add, _atomic_max = _atomic("add"), _atomic("max")


@with_compiled_methods
class Teammate(NamedTuple):
    """One thread's part in one call."""

    number: int
    portions: int
    board: Integers
    """The counts that all teammates share. For each portion it has the number of phases in which
    that has been taken, and last the number of portions that have been finished."""
    place: Integers
    """This teammate's phase, and the portion that it is at work on, or -1."""

    def held_portion(self) -> int:
        """The portion that it is at work on."""
        return int(self.place[1])

    def take_next_portion(self) -> bool:
        """Marks the portion that it holds as finished, takes another, and returns True.

        If none is left, it waits until the others have finished theirs, and returns False.
        """
        phase = self.place[0]
        if self.held_portion() >= 0:
            _atomic_add(self.board, self.portions, 1)
        for offset in range(self.portions):
            portion = (self.number + offset) % self.portions
            if _atomic_max(self.board, portion, phase + 1) == phase:
                self.place[1] = portion
                return True
        looks = 0
        while _atomic_add(self.board, self.portions, 0) < (phase + 1) * self.portions:
            looks += 1
            if looks < _YIELDS:
                _sched_yield()
            else:
                _usleep(_SLEEP_MICROSECONDS)
        self.place[0], self.place[1] = phase + 1, -1
        return False


@helper
def portion_of(length: int, portion: int, portions: int) -> slice:
    """The part of `length` samples or parameters that belongs to `portion`."""
    units = -(-length // PORTION_UNIT)
    stop = units * (portion + 1) // portions * PORTION_UNIT
    return slice(min(units * portion // portions * PORTION_UNIT, length), min(stop, length))


class Team:
    """Runs a call in the background, on as many of `threads` as there are cores for.

    The thread that starts a call is free for other work, and joins in once it wants the result.
    """

    def __init__(self, threads: int, batch_size: int) -> None:
        self.threads = min(threads, -(-batch_size // PORTION_UNIT))
        self._helpers = min(max(self.threads - 1, 1), usable_cores() - 1)
        self._pool = ThreadPoolExecutor(max(self._helpers, 1), "replayflow-learner")
        self.busy_until = 0.0
        """The `time.perf_counter` at the end of the last call, or infinity while one runs."""

    def portions(self, samples: int) -> int:
        """How many portions a batch of `samples` has."""
        return min(self.threads, -(-samples // PORTION_UNIT))

    def start(self, work: Callable[[Teammate], None], portions: int) -> Callable[[], None]:
        """Has each teammate do `work`. It returns the function that sees the call to its end."""
        board = np.zeros(portions + 1, np.int64)

        def take_part(number: int) -> None:
            try:
                work(Teammate(number, portions, board, np.array([0, -1])))
            except BaseException:
                board[:] = _ABANDONED  # The others then find every phase taken and finished.
                raise
            finally:
                self.busy_until = time.perf_counter()

        if self._helpers:
            self.busy_until = math.inf
        helpers = [self._pool.submit(take_part, n) for n in range(min(self._helpers, portions))]

        def finish() -> None:
            try:
                if len(helpers) < portions:
                    take_part(len(helpers))
            finally:
                for each in helpers:
                    each.result()

        return finish
