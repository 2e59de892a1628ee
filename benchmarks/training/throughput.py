"""Compares environment steps a second with those of Stable-Baselines3, given our settings."""

import argparse
import json
import subprocess
from statistics import median

from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import NO_EVALUATIONS, PEER, REPLAYFLOW, Trial, served_home, train

PEER_STEPS = {"CartPole-v1": 40_000, "Pendulum-v1": 7_500}
# Our runs take so many times the peer's steps, or they would end before Prefect has started.
OUR_FACTOR = 4


def steps_per_second(trial: Trial) -> float:
    """The speed over the last two thirds of the steps, which leaves start-up and warm-up out."""
    (begun, first), *_, (ended, last) = (p for p in trial.progress if p[1] > trial.env_steps / 3)
    return (last - first) / (ended - begun)


def against_peer(home: str, task: str, seed: int) -> tuple[float, float]:
    """Our steps a second and the peer's, for one seed."""
    steps = PEER_STEPS[task]
    # The peer's SAC cannot leave out updates of its actor, so both sides take TD3.
    kind = "dqn" if task == "CartPole-v1" else "td3"
    same = ["--set", f"agent.kind={kind}", "--set", "learn.lr=0.002"]
    given = [task, *same, "--set", f"steps={steps}", "--set", f"seed={seed}"]
    config = json.loads(subprocess.check_output([REPLAYFLOW, "config", *given, "--json"]))
    limit = ("--steps", OUR_FACTOR * steps)
    ours = train(Trial(task, "", seed), home, *same, *limit, *NO_EVALUATIONS)
    peer = Trial(task, "", seed).run([*PEER, "matched", json.dumps(config)])
    return steps_per_second(ours), steps_per_second(peer)


def compared(pairs: list[tuple[float, float]]) -> tuple[str, str, str]:
    ours, theirs = (f"{median(rates):,.0f}" for rates in zip(*pairs, strict=True))
    return ours, theirs, spread((own / other for own, other in pairs), ".2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with served_home() as home:
        print_table(
            ("Environment steps a second", "replayflow", "Stable-Baselines3", "Ratio"),
            [
                (task, *compared([against_peer(home, task, seed) for seed in range(repeats)]))
                for task in PEER_STEPS
            ],
        )


if __name__ == "__main__":
    main()
