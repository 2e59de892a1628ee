"""Compares steps a second with the last release's and the torch backend's, at equal settings.

It also compares each role's memory with the release's.
"""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.release import LAST_RELEASE, released
from benchmarks.training.rates import in_rounds, measure
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW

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
            "now": measure(arguments, case.updates),
            "release": measure(arguments, case.updates, release),
            "torch": measure((*arguments, "--set", "learn.backend=torch"), case.updates // 6),
        }


def main() -> None:
    with released(LAST_RELEASE) as release:
        in_rounds("learner", __doc__, CASES, lambda name, seed: compare(CASES[name], seed, release))


if __name__ == "__main__":
    main()
