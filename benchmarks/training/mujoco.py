"""Compares the presets' scores with published ones on four MuJoCo tasks."""

from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.curves import plot
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import Journal, Trial

# Published means on v4 of each task (Lee et al. 2025): SAC's at a million steps, and at 100,000
# those of SimbaV2 with two updates a step.
SAC = {"HalfCheetah-v5": 11_321, "Hopper-v5": 2787, "Walker2d-v5": 4536, "Ant-v5": 5734}
SIMBA = {"HalfCheetah-v5": 7328, "Hopper-v5": 2821, "Walker2d-v5": 3023, "Ant-v5": 3881}

FAST = [Case(env, 500_000, settings=("eval.every=100000", "eval.episodes=10")) for env in SAC]
THRIFTY = [
    Case(env, 100_000, settings=("preset=thrifty", "eval.every=20000", "eval.episodes=10"))
    for env in SIMBA
]


def kept_share(trial: Trial) -> float:
    """The return of a run's last evaluation, as a share of its highest."""
    return trial.evaluations[-1][1] / max(score for _, score in trial.evaluations)


def print_scores(journal: Journal, cases: list[Case], peer: str, scores: dict[str, int]) -> None:
    """Prints one preset's table, beside a `peer`'s published `scores`."""
    trials = {case.env: case.trials(journal) for case in cases}
    last = {env: [trial.evaluations[-1][1] for trial in own] for env, own in trials.items()}
    print_table(
        ("Task", "Last weights", "Best weights", peer, "Last over highest", "CPU seconds"),
        (
            (
                env,
                spread(last[env], ",.0f"),
                spread((trial.score for trial in own), ",.0f"),
                f"{scores[env]:,}",
                spread(map(kept_share, own), ".2f"),
                spread((trial.cpu_seconds for trial in own), ".0f"),
            )
            for env, own in trials.items()
        ),
    )
    share = geometric_mean(median(last[env]) / scores[env] for env in last)
    print(f"The last weights over {peer}, in the geometric mean of the medians: {share:.2f}\n")


def main() -> None:
    parser = parser_for(__doc__, seeds=3)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    journal = run_cases(arguments, [*FAST, *THRIFTY])
    print_scores(journal, FAST, "SAC at 1M", SAC)
    print_scores(journal, THRIFTY, "SimbaV2 at 100k", SIMBA)
    if arguments.plot:
        plot(journal, {"fast": FAST, "thrifty": THRIFTY}, SAC, arguments.plot)


if __name__ == "__main__":
    main()
