"""Compares the presets with published SAC on four MuJoCo tasks.

It measures `thrifty`'s score at 100,000 steps, and `fast`'s time to reach SAC's score.
Stable-Baselines3's time for 100,000 steps is worked out from its rate in a short run.
"""

import json
import math
import subprocess
from pathlib import Path
from statistics import median

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.curves import plot
from benchmarks.training.scores import interquartile_mean, with_interval
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import PEER, Journal, Trial

STEPS = 100_000
# The scores of SAC and of SimbaV2 at 100,000 steps, on v4 of each task (Lee et al. 2025).
PUBLISHED = {
    "HalfCheetah-v5": (6156, 7328),
    "Hopper-v5": (1103, 2821),
    "Walker2d-v5": (690, 3023),
    "Ant-v5": (747, 3881),
}
SAC = {env: sac for env, (sac, _) in PUBLISHED.items()}
THRIFTY = [
    Case(env, STEPS, settings=("preset=thrifty", "eval.every=20000", "eval.episodes=10"))
    for env in PUBLISHED
]
FAST = [Case(env, 3 * STEPS, target) for env, target in SAC.items()]
SB3 = "Stable-Baselines3's rate"


def peers_seconds(journal: Journal, env: str) -> float:
    """The CPU seconds that Stable-Baselines3 would take for `STEPS`, going by a short run."""
    if journal.lacks(trial := Trial(env, SB3, 1)):
        rate = json.loads(subprocess.check_output([*PEER, "--threads", "1", "rate", env]))
        trial.cpu_seconds, trial.progress = rate["cpu_seconds"], [(0, rate["env_steps"])]
        journal.add(trial)
    (trial,) = journal.of(env, SB3)
    return trial.cpu_seconds / trial.env_steps * STEPS


def print_scores(journal: Journal) -> None:
    last = {case.env: [trial.last_score for trial in case.trials(journal)] for case in THRIFTY}
    print_table(
        ("Task", "Last weights", "Best weights", "SAC", "SimbaV2", "CPU seconds"),
        (
            (
                case.env,
                spread(last[case.env], ",.0f"),
                spread((trial.score for trial in case.trials(journal)), ",.0f"),
                *(f"{score:,}" for score in PUBLISHED[case.env]),
                spread((trial.cpu_seconds for trial in case.trials(journal)), ".0f"),
            )
            for case in THRIFTY
        ),
    )
    for index, name in enumerate(("SAC", "SimbaV2")):
        shares = [[score / PUBLISHED[env][index] for score in last[env]] for env in last]
        typical = math.prod(max(median(own), 0) for own in shares) ** (1 / len(shares))
        print(
            f"Over {name}'s score: interquartile mean {with_interval(interquartile_mean(shares))}; "
            f"geometric mean of the medians {typical:.2f}"
        )


def print_times(journal: Journal) -> None:
    def row(case: Case) -> tuple[str, ...]:
        trials, peer = case.trials(journal), peers_seconds(journal, case.env)
        seconds = [trial.cpu_seconds for trial in trials]
        return (
            case.env,
            f"{sum(trial.reached for trial in trials)} of {len(trials)}",
            spread((trial.env_steps / 1000 for trial in trials), ".0f"),
            spread(seconds, ".0f"),
            f"{peer:,.0f}",
            f"{peer / median(t.cpu_seconds if t.reached else math.inf for t in trials):.1f}",
        )

    headings = ("Task", "Reached", "Thousand steps", "CPU seconds", "The peer's", "Times sooner")
    print_table(headings, map(row, FAST))


def main() -> None:
    parser = parser_for(__doc__, seeds=3)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    journal = run_cases(arguments, [*THRIFTY, *FAST])
    print_scores(journal)
    print_times(journal)
    if arguments.plot:
        plot(journal, {"thrifty": THRIFTY, "fast": FAST}, SAC, arguments.plot)


if __name__ == "__main__":
    main()
