"""The threads that share one compiled call, and the way in which they divide its work.

A call is a series of phases, such as a batch's gradient and then the optimizer's step. Each phase
has one shard for each of `learn.threads`. Every member of the team goes through the same code, and
takes its own shard if that is still free, and then any other. So a member that comes late, or that
a busy machine keeps from running, holds nobody up.

Invariant: a phase begins only once every shard of the last is finished, and a shard's result does
not depend on who computes it. So results depend on the number of shards, and on nothing else.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from replayflow.pipeline.agents.fused.compiler import Integers, helper, with_compiled_methods
from replayflow.pipeline.services.cores import usable_cores

SHARD_UNIT = 16
"""A shard begins at a multiple of this many floats, which fill one cache line."""

# A member that waits offers its core to other threads this often, which takes a few tenths of a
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
class Member(NamedTuple):
    """One thread's part in one call."""

    number: int
    shards: int
    board: Integers
    """What all members share: for each shard the phases in which it has been taken, and last the
    count of finished shards."""
    place: Integers
    """This member's phase, and the shard that it is at work on, or -1."""

    def held_shard(self) -> int:
        """The shard that it is at work on."""
        return int(self.place[1])

    def takes_shard(self) -> bool:
        """Finishes its shard, and takes another. If none is left, it waits for the phase to end."""
        phase = self.place[0]
        if self.held_shard() >= 0:
            _atomic_add(self.board, self.shards, 1)
        for offset in range(self.shards):
            shard = (self.number + offset) % self.shards
            if _atomic_max(self.board, shard, phase + 1) == phase:
                self.place[1] = shard
                return True
        looks = 0
        while _atomic_add(self.board, self.shards, 0) < (phase + 1) * self.shards:
            looks += 1
            if looks < _YIELDS:
                _sched_yield()
            else:
                _usleep(_SLEEP_MICROSECONDS)
        self.place[0], self.place[1] = phase + 1, -1
        return False


@helper
def shard_of(length: int, shard: int, shards: int) -> slice:
    """The part of `length` samples or parameters that belongs to `shard`."""
    units = -(-length // SHARD_UNIT)
    stop = units * (shard + 1) // shards * SHARD_UNIT
    return slice(min(units * shard // shards * SHARD_UNIT, length), min(stop, length))


class Team:
    """Runs a call in the background, on as many of `threads` as there are cores for.

    The thread that starts a call is free for other work, and joins in once it wants the result.
    """

    def __init__(self, threads: int, batch_size: int) -> None:
        self.threads = min(threads, -(-batch_size // SHARD_UNIT))
        self._helpers = min(max(self.threads - 1, 1), usable_cores() - 1)
        self._pool = ThreadPoolExecutor(max(self._helpers, 1), "replayflow-learner")

    def shards(self, samples: int) -> int:
        """How many shards a batch of `samples` has."""
        return min(self.threads, -(-samples // SHARD_UNIT))

    def start(self, work: Callable[[Member], None], shards: int) -> Callable[[], None]:
        """Has each member do `work`. It returns the function that sees the call to its end."""
        board = np.zeros(shards + 1, np.int64)

        def take_part(number: int) -> None:
            try:
                work(Member(number, shards, board, np.array([0, -1])))
            except BaseException:
                board[:] = _ABANDONED  # The others then find every phase taken and finished.
                raise

        helpers = [self._pool.submit(take_part, n) for n in range(min(self._helpers, shards))]

        def finish() -> None:
            try:
                if len(helpers) < shards:
                    take_part(len(helpers))
            finally:
                for each in helpers:
                    each.result()

        return finish
