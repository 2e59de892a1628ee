"""Compares training speed with 100 subscribers and with none, in alternating spells of one run."""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow import Config, Job, Trainer
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace


def updates_per_second(run: Run, seconds: float) -> float:
    before, started = run.signals().learner_steps, time.monotonic()
    time.sleep(seconds)
    return (run.signals().learner_steps - before) / (time.monotonic() - started)


def with_subscribers(job: Job, run: Run, count: int, seconds: float) -> float:
    """The run's updates a second while it has `count` subscribers.

    Each subscriber is both a callback and a connection of its own to the channel.
    """
    received = []
    with ExitStack() as stack:
        for _ in range(count):
            stack.callback(job.subscribe(received.append))
            stack.enter_context(closing(run.store.subscribe(run.keys.channel)))
        rate = updates_per_second(run, seconds)
    assert len(received) >= count
    return rate


def measure(options: argparse.Namespace) -> Line:
    """For each pair of spells, the speed with subscribers over that with none."""
    with tempfile.TemporaryDirectory() as home:
        # Evaluations come and go, which would drown the effect in noise.
        config = Config.load(env="CartPole-v1", steps=10**9, set={"eval.every": 10**9})
        job = Trainer(config, home=home).train_async()
        next(event for event in job if event.env_steps > 20_000 or event.ended)
        with Workspace(home=home) as workspace:
            run, ratios = Run.open(workspace.store, job.name), []
            for pair in range(options.pairs):
                counts = (0, options.subscribers)[:: 1 if pair % 2 else -1]
                rates = {
                    count: with_subscribers(job, run, count, options.seconds) for count in counts
                }
                ratios.append(rates[options.subscribers] / rates[0])
        job.cancel()
        job.result()
    return {"ratios": ratios}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--subscribers", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.5)
    options = parser.parse_args()
    options.journal.once(partial(measure, options), subscribers=options.subscribers)
    print_tables("subscribers", options.journal)


if __name__ == "__main__":
    main()
