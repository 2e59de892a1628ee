"""Compares the defaults with hand-written rules, on the examples of users' kinds of task."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from benchmarks.training.cases import Case, run_cases
from examples import dispatch
from replayflow import load_policy


def example(title: str, name: str, env: str, steps: int, *settings: str) -> Case:
    """The environment `env` of `examples/NAME.py` beside its rule, with ten evaluations."""
    file, settings = f"examples/{name}.py", (f"eval.every={steps // 10}", *settings)
    return Case(f"{file}:{env}", steps, None, settings, title, f"{file}:rule")


def on_a_longer_queue(home: str) -> dict[str, float]:
    """The returns of a run's policy and of two rules on a busier queue, of up to 30 jobs."""
    policy, env = load_policy("trial", home=home), dispatch.Dispatch(places=30, minutes_apart=15)

    def episode(act: Callable[[Any], Any], seed: int) -> float:
        jobs, total, is_over = env.reset(seed=seed)[0], 0.0, False
        while not is_over:
            jobs, reward, is_over, *_ = env.step(act(jobs))
            total += reward
        return total

    players = {"policy": policy.act, "rule": dispatch.rule, "first_come": dispatch.first_come}
    seeds = range(10_000, 10_100)
    return {f"longer_{k}": fmean(episode(act, s) for s in seeds) for k, act in players.items()}


BATTERY = example("Battery", "battery", "Battery", 500_000)
TANK = example("Tank", "tank", "Tank", 100_000)
MAINTENANCE = example("Maintenance", "maintenance", "env", 1_000_000, "collect.num_envs=256")
SHORT_TANK = example("Tank, with a short horizon", "tank", "Tank", 100_000, "agent.gamma=0.9")
DISPATCH = example("Dispatch", "dispatch", "Dispatch", 1_500_000, "env.picks=obs")._replace(
    measure=on_a_longer_queue
)
CASES = [BATTERY, TANK, SHORT_TANK, MAINTENANCE, DISPATCH]


def main() -> None:
    run_cases("rules", __doc__, CASES)


if __name__ == "__main__":
    main()
