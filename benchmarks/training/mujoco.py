"""Scores both presets on four MuJoCo tasks."""

from benchmarks.training.cases import Case, run_cases

TASKS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
FAST = [Case(env, 500_000, settings=("eval.every=100000", "eval.episodes=10")) for env in TASKS]
THRIFTY = [
    Case(env, 100_000, settings=("preset=thrifty", "eval.every=20000", "eval.episodes=10"))
    for env in TASKS
]


def main() -> None:
    run_cases("mujoco", __doc__, [*FAST, *THRIFTY])


if __name__ == "__main__":
    main()
