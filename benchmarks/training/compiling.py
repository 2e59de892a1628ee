"""Measures how much longer each agent's first run takes, for which the learner is compiled."""

from tempfile import TemporaryDirectory

from benchmarks.training.rates import in_rounds
from benchmarks.training.trials import Trial, train
from replayflow.pipeline.services.workspace import Workspace

TASKS = {"dqn": "CartPole-v1", "td3": "Pendulum-v1", "sac": "Pendulum-v1"}


def two_runs(kind: str, seed: int) -> dict:
    """Times a short run with an empty cache, and then the same run again."""
    flags = ("--local", "--steps", 1500, "--set", f"agent.kind={kind}")
    with (
        TemporaryDirectory() as cache,
        TemporaryDirectory() as home,
        Workspace(None, home, create=True),  # Its Redis is installed in the usual cache.
    ):
        return {
            run: train(Trial(TASKS[kind], run, seed), home, *flags, XDG_CACHE_HOME=cache).seconds
            for run in ("first", "second")
        }


def main() -> None:
    in_rounds("compiling", __doc__, TASKS, two_runs, seeds=1)


if __name__ == "__main__":
    main()
