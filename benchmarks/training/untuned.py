"""Counts the steps that the defaults take on sparse and hard tasks, and on rescaled ones."""

from pathlib import Path
from statistics import median

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.curves import plot
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import Journal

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
UNITS = {
    "Observations and rewards x 1,000": {"obs_factor": 1000, "reward_factor": 1000},
    "Observations and rewards x 0.001": {"obs_factor": 0.001, "reward_factor": 0.001},
    "Observations + 1,000": {"obs_shift": 1000},
}


def in_units(case: Case, kwargs: dict[str, float]) -> Case:
    """`case` with its observations and rewards rescaled by `kwargs`, and its target to match."""
    settings = (
        f"env.kwargs.{key}={value}" for key, value in {"env_id": case.env, **kwargs}.items()
    )
    target = case.target * kwargs.get("reward_factor", 1)
    return Case(f"{ENVIRONMENTS}:in_other_units", case.steps, target, tuple(settings), case.env)


def steps_to_target(journal: Journal, case: Case) -> tuple[str, str]:
    """The cells that say how many seeds reached the target, and in how many thousand steps."""
    trials = case.trials(journal)
    return (
        f"{sum(trial.reached for trial in trials)} of {len(trials)}",
        spread((trial.env_steps / 1000 for trial in trials), ".0f"),
    )


def main() -> None:
    parser = parser_for(__doc__, seeds=3)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    changed = {(case, name): in_units(case, UNITS[name]) for case in PLAIN for name in UNITS}
    journal = run_cases(arguments, [*HARD, *OTHERS, *PLAIN, *changed.values()])
    print_table(
        ("Task", "Target", "Reached", "Thousand steps", "CPU seconds"),
        (
            (
                case.name,
                f"{case.target:,.10g}",
                *steps_to_target(journal, case),
                spread((trial.cpu_seconds for trial in case.trials(journal)), ".0f"),
            )
            for case in (*HARD, *OTHERS, *PLAIN)
        ),
    )

    def steps(case: Case) -> float:
        return median(trial.env_steps for trial in case.trials(journal))

    print_table(
        ("Task", "Units", "Reached", "Thousand steps", "Against its own units"),
        (
            (plain.name, name, *steps_to_target(journal, case), f"{steps(case) / steps(plain):.2f}")
            for (plain, name), case in changed.items()
        ),
    )
    if arguments.plot:
        plot(journal, {"fast": HARD}, {case.name: case.target for case in HARD}, arguments.plot)


if __name__ == "__main__":
    main()
