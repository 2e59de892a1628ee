"""Counts the steps that the defaults take on sparse and hard tasks, and on rescaled ones."""

from benchmarks.training.cases import Case, run_cases

ENVIRONMENTS = "benchmarks.training.environments"
HARD = [
    Case("MountainCarContinuous-v0", 50_000, 90),
    Case("MountainCar-v0", 120_000, -110),
    Case("LunarLanderContinuous-v3", 200_000, 250),
    Case("BipedalWalker-v3", 400_000, 280),
]
OTHERS = [
    Case("FrozenLake-v1", 100_000, 0.7),
    Case("Taxi-v4", 100_000, 7),
    Case("Acrobot-v1", 400_000, -100),
    Case("LunarLander-v3", 400_000, 200),
    # The target is within a tenth of the 2.65 million that the best base-stock rule earns.
    Case(f"{ENVIRONMENTS}:Warehouse", 50_000, 2.4e6, title="A warehouse in raw units"),
]
PLAIN = [Case("CartPole-v1", 200_000, 475), Case("Pendulum-v1", 30_000, -200)]
UNITS = [
    {"obs_factor": 1000, "reward_factor": 1000},
    {"obs_factor": 0.001, "reward_factor": 0.001},
    {"obs_shift": 1000},
]


def in_units(case: Case, kwargs: dict[str, float]) -> Case:
    """`case` with its observations and rewards rescaled by `kwargs`, and its target to match."""
    settings = (
        f"env.kwargs.{key}={value}" for key, value in {"env_id": case.env, **kwargs}.items()
    )
    target = case.target * kwargs.get("reward_factor", 1)
    return Case(f"{ENVIRONMENTS}:in_other_units", case.steps, target, tuple(settings), case.env)


def main() -> None:
    rescaled = [in_units(case, kwargs) for case in PLAIN for kwargs in UNITS]
    run_cases("untuned", __doc__, [*HARD, *OTHERS, *PLAIN, *rescaled])


if __name__ == "__main__":
    main()
