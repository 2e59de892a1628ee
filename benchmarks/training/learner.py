"""Compares steps a second with the last release's and the torch backend's, at equal settings.

It also compares each role's memory with the release's.
"""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.release import LAST_RELEASE, released
from benchmarks.training.rates import in_rounds, measure, parser_for
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW

NOW, TORCH = "now", "torch"
RATE = "steps_per_second"
ROLES = ("learner", "collector", "evaluator")
BATTERY = "examples/battery.py:Battery"


class Case(NamedTuple):
    env: str
    updates: int
    flags: tuple[str, ...] = ()


CASES = {
    "SAC, battery, --local": Case(BATTERY, 9000, ("--local",)),
    "SAC, battery, Prefect": Case(BATTERY, 9000),
    "DQN, CartPole, --local": Case("CartPole-v1", 9000, ("--local",)),
    "DQN, CartPole, Prefect": Case("CartPole-v1", 9000),
    "SAC, Ant, --local": Case("Ant-v5", 2400, ("--local",)),
}


def default_settings(env: str, variables: Mapping[str, str]) -> dict:
    command = [REPLAYFLOW, "config", env, "--set", "steps=1e6", "--json"]
    return json.loads(subprocess.check_output(command, env={**ENVIRONMENT, **variables}))


def known_to(theirs: dict, ours: dict) -> dict:
    """Our settings, but for those that are unset or that the other side does not have."""
    return {
        key: known_to(theirs[key], value) if isinstance(value, dict) else value
        for key, value in ours.items()
        if key in theirs and value is not None
    }


def compare(case: Case, seed: int, release: Mapping[str, str]) -> dict:
    """Measures all sides with today's defaults. Each takes its own count of threads."""
    settings = known_to(default_settings(case.env, release), default_settings(case.env, {}))
    with TemporaryDirectory() as folder:
        (file := Path(folder, "settings.json")).write_text(json.dumps(settings))
        arguments = ("--config", file, "--seed", seed, *case.flags)
        return {
            NOW: measure(arguments, case.updates),
            LAST_RELEASE: measure(arguments, case.updates, release),
            TORCH: measure((*arguments, "--set", "learn.backend=torch"), case.updates // 6),
        }


def print_results(results: dict[str, list[dict]]) -> None:
    def speed(rounds: list[dict], side: str) -> str:
        rate, cores = (median(one[side][k] for one in rounds) for k in (RATE, "cores"))
        return f"{rate:,.0f} on {cores:.1f} cores"

    def ratio(rounds: list[dict], side: str) -> str:
        return spread((one[NOW][RATE] / one[side][RATE] for one in rounds), ".2f")

    def peak(side: str, role: str) -> int:
        rounds = (one for name, own in results.items() if "Prefect" in name for one in own)
        return max(one[side]["resident_mb"][role] for one in rounds)

    pair, others = (NOW, LAST_RELEASE), (LAST_RELEASE, TORCH)
    print_table(
        ("Steps a second", *pair, *(f"Against {side}" for side in others)),
        (
            (name, *(speed(own, side) for side in pair), *(ratio(own, side) for side in others))
            for name, own in results.items()
        ),
    )
    print_table(
        ("Largest resident MB", *ROLES),
        ((side, *(peak(side, role) for role in ROLES)) for side in pair),
    )


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    with released(LAST_RELEASE) as release:
        results = in_rounds(
            arguments, CASES, lambda name, seed: compare(CASES[name], seed, release)
        )
    print_results(results)


if __name__ == "__main__":
    main()
