"""Measures what `diagnose` says of healthy runs, and what gathering its signals costs."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow import Config, Trainer
from replayflow.pipeline.progress import gauges, stopwatch
from replayflow.pipeline.roles.evaluate import scoring, value_estimates
from replayflow.pipeline.runs import reports
from replayflow.pipeline.services.workspace import Workspace

TARGETS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "Pendulum-v1": -200,
    "LunarLander-v3": 200,
    "InvertedPendulum-v5": 950,
}

# The functions that exist only for the signals. A stopwatch's calls are too short to time singly,
# so they are counted instead.
_SIGNALS = [
    (gauges.StepGauges, "see"),
    (gauges.StepGauges, "reading"),
    (gauges.UpdateGauges, "see"),
    (gauges.UpdateGauges, "reading"),
    (value_estimates.ValueEstimates, "see"),
    (scoring, "score_random_actions"),
    (scoring.evaluations, "save_evaluation"),
    (reports, "report_time"),
    (reports, "random_score"),
    (reports, "diagnose"),
]


class SignalCosts:
    """Sums the CPU seconds of the signals' functions, and counts the switches of stopwatches."""

    def __init__(self, stack: ExitStack) -> None:
        self.seconds, self.switches = Counter[str](), 0
        for owner, name in _SIGNALS:
            stack.enter_context(mock.patch.object(owner, name, self._timed(getattr(owner, name))))
        switch = stopwatch.Stopwatch.switch

        def counted(*arguments: Any) -> Any:
            self.switches += 1
            return switch(*arguments)

        stack.enter_context(mock.patch.object(stopwatch.Stopwatch, "switch", counted))

    def _timed(self, function: Any) -> Any:
        @wraps(function)
        def timed(*arguments: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments)
            finally:
                self.seconds[function.__name__] += time.thread_time() - began

        return timed


def seconds_of_a_switch(count: int = 100_000) -> float:
    """The CPU seconds that one switch of a stopwatch takes."""
    watchdog, began = stopwatch.timed(stopwatch.nullcontext), time.thread_time()
    with stopwatch.Stopwatch():
        for _ in range(count):
            with watchdog():
                pass
    return (time.thread_time() - began) / count / 2


def measure(home: Path, task: str, seed: int) -> Line:
    """Trains to the task's target, and then for as many steps with no target."""
    config = Config.load(env=task, seed=seed, target_return=TARGETS[task])
    [first] = Trainer(config, home=home, local=True).train()
    # Reaching a target excuses a run from some checks, so this one has none.
    config = Config.load(env=task, seed=seed, steps=first.env_steps)
    with ExitStack() as stack:
        costs, began = SignalCosts(stack), time.process_time()
        [result] = Trainer(config, home=home, local=True).train()
        seconds = time.process_time() - began
    random_seconds = costs.seconds.pop("score_random_actions")
    return {
        "env_steps": result.env_steps,
        "return": result.eval_return,
        "findings": [finding.code for finding in (*first.findings, *result.findings)],
        "cpu_seconds": seconds,
        "signal_seconds": costs.seconds.total() + costs.switches * seconds_of_a_switch(),
        "random_seconds": random_seconds,
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--home", help="Keeps the runs there.")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Workspace(home=options.home or folder, create=True) as workspace,
    ):
        home = workspace.home
        # The first run loads everything.
        Trainer(Config.load(env="CartPole-v1", steps=1200), home=home, local=True).train()
        for seed in range(options.seeds):
            for task in options.tasks:
                options.journal.once(partial(measure, home, task, seed), task=task, seed=seed)
    print_tables("diagnosis", options.journal)


if __name__ == "__main__":
    main()
