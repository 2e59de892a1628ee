"""Compares steps a second, and each role's memory, with the last release's at equal settings."""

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

NOW = "now"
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
    """Measures both sides with today's defaults. Each takes its own count of threads."""
    settings = known_to(default_settings(case.env, release), default_settings(case.env, {}))
    with TemporaryDirectory() as folder:
        (file := Path(folder, "settings.json")).write_text(json.dumps(settings))
        arguments = ("--config", file, "--seed", seed, *case.flags)
        return {
            side: measure(arguments, case.updates, variables)
            for side, variables in ((NOW, {}), (LAST_RELEASE, release))
        }


def print_results(results: dict[str, list[dict]]) -> None:
    def speeds(pairs: list[dict]) -> tuple[str, ...]:
        rates = [[pair[side]["steps_per_second"] for side in (NOW, LAST_RELEASE)] for pair in pairs]
        medians = (f"{median(side):,.0f}" for side in zip(*rates, strict=True))
        cores = (f"{median(pair[s]['cores'] for pair in pairs):.1f}" for s in (NOW, LAST_RELEASE))
        return *medians, spread((now / then for now, then in rates), ".2f"), " and ".join(cores)

    def peak(side: str, role: str) -> int:
        pairs = (pair for name, own in results.items() if "Prefect" in name for pair in own)
        return max(pair[side]["resident_mb"][role] for pair in pairs)

    print_table(
        ("Steps a second", "Now", LAST_RELEASE, "Ratio", "Cores in use"),
        ((name, *speeds(pairs)) for name, pairs in results.items()),
    )
    print_table(
        ("Largest resident MB", *ROLES),
        ((side, *(peak(side, role) for role in ROLES)) for side in (NOW, LAST_RELEASE)),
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
