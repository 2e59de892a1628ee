"""Remembers what the script that started a run gave its simulator, for a resume without it.

The roles inherit the environment variables that the script has set, and a local run has the
script's own constants. Neither is there when another process resumes the run. Only numbers are
stored: text may be a secret, or a path that rightly differs.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.probe.fresh_process import Sampler, steady_constants, users_files
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.loading import may_be_changed

_NUMBER = re.compile(r"True|False|-?[\d.]+(e[-+]?\d+)?")
_VARIABLE = "the environment variable "
_GIVEN_HERE: set[tuple[str, str]] = set()
"""The values that this process has stored. If it changes one itself, it means to."""


def script_values(recipe: Recipe, local: bool) -> dict[str, str]:
    """The values that this process may have given the simulator, as text by name."""
    files, inherited = users_files(recipe), psutil.Process().environ()
    source = "".join(Path(file).read_text(errors="replace") for file in files)
    values = {
        _VARIABLE + name: _variable(name)
        for name, value in os.environ.items()
        if inherited.get(name) != value and (f'"{name}"' in source or f"'{name}'" in source)
    }
    if local and recipe.settings.exclusive is None and may_be_changed(recipe.references(), files):
        constants = Sampler(recipe).values().constants
        values |= {name: text for name, text in constants.items() if _NUMBER.fullmatch(text)}
    _GIVEN_HERE.update(values.items())
    return values


def require_script_values(recipe: Recipe, stored: Mapping[str, str]) -> None:
    """Refuses a simulator that no longer has the `stored` result of `script_values`."""
    stored = dict(stored.items() - _GIVEN_HERE)
    variables = [name for name in stored if name.startswith(_VARIABLE)]
    now = {name: _variable(name.removeprefix(_VARIABLE)) for name in variables}
    changed = {name for name in variables if now[name] != stored[name]}
    if not changed and len(variables) < len(stored):
        now = Sampler(recipe).values().constants
        changed = {name for name, text in stored.items() if now.get(name, text) != text}
        changed = changed and steady_constants(recipe, changed)
    for name in sorted(changed):
        raise InputError(
            f"The simulator is not the one that this run began with: {name} was {stored[name]} "
            f"in the script that started it, and is {now[name]} here. Give it that value again, as "
            "by resuming from that script. If the change is meant, set env.check=false."
        )


def _variable(name: str) -> str:
    """An environment variable's value if it is a number, or else only whether it is set."""
    if (value := os.environ.get(name)) is None:
        return "not set"
    return value if _NUMBER.fullmatch(value) else "set"
