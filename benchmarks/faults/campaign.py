"""Draws the faults, deals them out over runs, and strikes one run with its share."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from signal import SIGKILL, SIGSTOP
from typing import NamedTuple

from benchmarks.faults import blows
from benchmarks.faults.cluster import Clustered
from benchmarks.faults.home import Home, require, wait_for
from benchmarks.faults.servers import Embedded, Replicated
from benchmarks.faults.trial import Trial

_FAULTS_PER_RUN = 63
_BURST_SECONDS = 0.1
KINDS_OF_REDIS = {"embedded": Embedded, "replicated": Replicated, "cluster": Clustered}


class Fault(NamedTuple):
    """A kind of fault, and how often it is drawn."""

    weight: float
    """0 for one that costs a start of the owner or of Prefect. One run of each set gets that."""
    inject: Callable[[Trial], bool]
    needs: type = object
    """The kind of Redis that it can be done to."""


def _on_role(role: str, number: int) -> Callable[[Trial], bool]:
    return partial(blows.signal_role, role=role, number=number)


def _on_primary(how: str) -> Callable[[Trial], bool]:
    return lambda trial: trial.redis.fail_over(trial.rng, how)


FAULTS = {
    "kill -9 collector": Fault(16, _on_role("collector", SIGKILL)),
    "kill -9 learner": Fault(7, _on_role("learner", SIGKILL)),
    "kill -9 evaluator": Fault(6, _on_role("evaluator", SIGKILL)),
    "SIGSTOP collector": Fault(6, _on_role("collector", SIGSTOP)),
    "SIGSTOP learner": Fault(3, _on_role("learner", SIGSTOP)),
    "SIGSTOP evaluator": Fault(3, _on_role("evaluator", SIGSTOP)),
    "kill -9 Redis": Fault(16, lambda trial: trial.redis.kill()),
    "dropped connections": Fault(14, blows.drop_connections),
    "SCRIPT FLUSH": Fault(10, blows.flush_scripts),
    "append-only file cut": Fault(18, lambda trial: trial.redis.cut(trial.rng), Embedded),
    "Redis failover": Fault(18, lambda trial: trial.redis.fail_over(trial.rng), Replicated),
    "cluster failover, primary dies": Fault(10, _on_primary("dies"), Clustered),
    "cluster failover, primary dies slowly": Fault(3, _on_primary("dies slowly"), Clustered),
    "cluster failover, primary falls silent": Fault(3, _on_primary("falls silent"), Clustered),
    "cluster failover, primary hands over": Fault(5, _on_primary("hands over"), Clustered),
    "cancel a collector": Fault(0, blows.cancel_collector),
    "cancel every collector": Fault(0, blows.cancel_collectors),
    "cancel the learner": Fault(0, partial(blows.cancel_to_stop, suffix="-learner")),
    "cancel the training": Fault(0, partial(blows.cancel_to_stop, suffix="")),
    "frozen owner": Fault(0, blows.freeze_owner),
    "kill -9 Prefect": Fault(0, blows.kill_prefect),
    "kill -9 everything": Fault(0, blows.kill_everything),
}


class Plan(NamedTuple):
    """One run, with its kind of Redis and its faults in order."""

    name: str
    redis: type
    kinds: list[str]
    seed: int


def draw(faults: int, seed: int, servers: Sequence[str] = tuple(KINDS_OF_REDIS)) -> list[Plan]:
    """Deals faults out over sets of runs, one on each kind of Redis. A long set meets them all."""
    rng, plans = random.Random(seed), []
    costly = [kind for kind, fault in FAULTS.items() if not fault.weight]
    in_set = len(servers)
    runs = min(in_set * math.ceil(faults / _FAULTS_PER_RUN / in_set), faults)
    for number in range(runs):
        redis, count = KINDS_OF_REDIS[servers[number % in_set]], len(range(number, faults, runs))
        if number % in_set == 0:
            rng.shuffle(costly)
        weights = {
            k: f.weight for k, f in FAULTS.items() if f.weight and issubclass(redis, f.needs)
        }
        kinds = [*weights, *costly[number % in_set :: in_set]][:count]
        kinds += rng.choices(list(weights), list(weights.values()), k=count - len(kinds))
        rng.shuffle(kinds)
        plans.append(Plan(f"faults-{number}", redis, kinds, rng.randrange(2**31)))
    return plans


def strike(home: Home, plan: Plan, steps: int, least_return: float, gap_seconds: float) -> dict:
    """Trains a run under the faults of `plan`, and returns its counts.

    A fault follows the last within `gap_seconds`, whether or not the run has recovered.
    The seed fixes the faults and their order. Where in a run each lands is up to the machine.
    """
    rng = random.Random(plan.seed)
    with closing(plan.redis(home, plan.name)) as redis:
        try:
            trial = Trial(home, redis, plan.name, steps, plan.seed)
            for done, kind in enumerate(plan.kinds, 1):
                time.sleep(rng.uniform(0, gap_seconds))
                _inject(trial, kind, share=done / len(plan.kinds))
            counts, eval_return = trial.conclude()
        finally:
            home.kill_all()
    require(eval_return >= least_return, f"The run did not learn: its return is {eval_return}.")
    return {"faults": dict(Counter(plan.kinds)), "counts": counts, "eval_return": eval_return}


def _inject(trial: Trial, kind: str, share: float) -> None:
    """Injects a fault after a burst at full speed, unless the run is near `share` of its steps."""

    def attempt() -> bool:
        trial.require_training()
        trial.hurry(_BURST_SECONDS, unless_past=0.7 * share)
        return FAULTS[kind].inject(trial)

    trial.note(kind)
    wait_for(attempt, f"a target for {kind}")
