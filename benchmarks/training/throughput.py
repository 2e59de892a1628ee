"""Compares environment steps a second with those of Stable-Baselines3, given our settings."""

import json
import subprocess
from functools import partial

from benchmarks.journal import Line
from benchmarks.training.rates import in_rounds
from benchmarks.training.trials import NO_EVALUATIONS, PEER, REPLAYFLOW, Trial, served_home, train

PEER_STEPS = {"CartPole-v1": 40_000, "Pendulum-v1": 7_500}
# Our runs take so many times the peer's steps, or they would end before Prefect has started.
OUR_FACTOR = 4


def steps_per_second(trial: Trial) -> float:
    """The speed over the last two thirds of the steps, which leaves start-up and warm-up out."""
    (begun, first), *_, (ended, last) = (p for p in trial.progress if p[1] > trial.env_steps / 3)
    return (last - first) / (ended - begun)


def against_peer(home: str, task: str, seed: int) -> Line:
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
    return {"ours": steps_per_second(ours), "peer": steps_per_second(peer)}


def main() -> None:
    with served_home() as home:
        in_rounds("throughput", __doc__, PEER_STEPS, partial(against_peer, home))


if __name__ == "__main__":
    main()
