"""Draws a sequence of faults, and deals it out over as many runs as it takes."""

import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from signal import SIGKILL, SIGSTOP
from typing import NamedTuple

from benchmarks.faults.home import Home, require, wait_for
from benchmarks.faults.trial import Trial

_FAULTS_PER_RUN = 40


class Fault(NamedTuple):
    weight: float
    inject: Callable[[Trial], bool]


def _on_role(role: str, number: int) -> Callable[[Trial], bool]:
    return partial(Trial.signal_role, role=role, number=number)


FAULTS = {
    "kill -9 collector": Fault(16, _on_role("collector", SIGKILL)),
    "kill -9 learner": Fault(10, _on_role("learner", SIGKILL)),
    "kill -9 evaluator": Fault(8, _on_role("evaluator", SIGKILL)),
    "SIGSTOP collector": Fault(8, _on_role("collector", SIGSTOP)),
    "SIGSTOP learner": Fault(4, _on_role("learner", SIGSTOP)),
    "SIGSTOP evaluator": Fault(4, _on_role("evaluator", SIGSTOP)),
    "kill -9 Redis": Fault(18, Trial.kill_redis),
    "dropped connections": Fault(18, Trial.drop_connections),
    "SCRIPT FLUSH": Fault(12, Trial.flush_scripts),
    # These two are rare because each costs a start of Prefect's server.
    "kill -9 Prefect": Fault(1, Trial.kill_prefect),
    "kill -9 everything": Fault(1, Trial.kill_everything),
}


def draw(faults: int, seed: int) -> list[str]:
    """Every kind once, as far as `faults` allows, and the rest by weight."""
    rng, kinds = random.Random(seed), list(FAULTS)
    weights = [fault.weight for fault in FAULTS.values()]
    drawn = kinds[:faults] + rng.choices(kinds, weights, k=max(faults - len(kinds), 0))
    rng.shuffle(drawn)
    return drawn


def campaign(
    home: Home, kinds: Iterable[str], seed: int, steps: int, least_return: float, gap_seconds: float
) -> Iterator[dict]:
    """Yields each run's counts. A fault follows the last within `gap_seconds`, recovered or not.

    The seed fixes the faults and their order. Where in a run each lands is up to the machine.
    """
    pending, rng = deque(kinds), random.Random(seed)
    try:
        for number in count():
            trial = Trial(home, f"faults-{number}", steps, rng.randrange(2**31))
            injected: Counter[str] = Counter()
            while pending and injected.total() < _FAULTS_PER_RUN:
                time.sleep(rng.uniform(0, gap_seconds))
                if not _inject(trial, pending[0]):
                    break
                injected[pending.popleft()] += 1
            counts = trial.conclude()
            require(injected, f"A run of {steps:,} steps ended before its first fault.")
            require(counts["eval_return"] >= least_return, f"The run did not learn: {counts}")
            yield counts | {"faults": dict(injected)}
            if not pending:
                return
    finally:
        home.kill_all()


def _inject(trial: Trial, kind: str) -> bool:
    """Waits for a target. False if the run ends first."""

    def attempt() -> str | None:
        if not trial.is_training():
            return "too late"
        return "hit" if FAULTS[kind].inject(trial) else None

    return wait_for(attempt, f"a target for {kind}") == "hit"
