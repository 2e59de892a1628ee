"""Describes a sweep: which settings it searches over which values, and the names of its runs."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError

from replayflow.pipeline.config.reading import read_assignment
from replayflow.pipeline.config.settings import Config, changed
from replayflow.pipeline.config.values import Integer, Number
from replayflow.pipeline.errors import InputError

TrialSettings = dict[str, JsonValue]
"""One trial's value for each searched setting, by dotted key."""

_FORMS = "[1, 3, 5], uniform(a, b), log(a, b) or int(a, b)"
_OVER: TypeAdapter[dict[str, Any] | list[str]] = TypeAdapter(dict[str, Any] | list[str])
_RANGE = re.compile(r"(uniform|log|int)\s*\((.*),(.*)\)", re.IGNORECASE)


class Axis(BaseModel):
    """The values that one searched setting may take: those of a list, or any in a range."""

    kind: Literal["list", "uniform", "log", "int"]
    values: list[JsonValue]
    """The list's values, or the two ends of the range, both of which are included."""


class SweepPlan(BaseModel):
    """Everything about a sweep that is fixed when it starts. It is stored in the sweep's record."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    over: dict[str, Axis]
    trials: int
    seeds: int
    """The number of runs in each trial."""
    prunes: bool
    """Whether a trial that does badly is ended early."""
    given: dict[str, Any]
    """The user's settings, unresolved, since a default may depend on a trial's own settings."""
    eval_every: int
    """The `eval.every` of each trial, unless the user gives one."""

    def config(self, settings: TrialSettings) -> Config:
        """The user's settings, with a trial's `settings` laid over them."""
        return changed(Config.load(set=self.given), settings)

    def runs_of(self, sweep: str, trial: int | Literal["best"]) -> list[str]:
        """The names of a trial's runs, one for each seed. `best` is the winner, trained anew."""
        return [f"{sweep}-{trial}" + (f".{seed}" if seed else "") for seed in range(self.seeds)]

    def run_names(self, sweep: str) -> tuple[str, ...]:
        """The names of all the runs that the sweep named `sweep` may make."""
        trials = (name for trial in range(self.trials) for name in self.runs_of(sweep, trial))
        return (*trials, *self.runs_of(sweep, "best"))


def grid_size(over: Mapping[str, Axis]) -> int | None:
    """The number of combinations of the listed values, or None if any setting has a range."""
    is_grid = all(axis.kind == "list" for axis in over.values())
    return math.prod(len(axis.values) for axis in over.values()) if is_grid else None


def read_axes(over: Mapping[str, Any] | Iterable[str]) -> dict[str, Axis]:
    """Reads what to search from `KEY=SPEC` words, or from a mapping of specs or lists."""
    try:
        words = _OVER.validate_python([over] if isinstance(over, str) else over)
    except ValidationError:
        raise InputError(
            f"over takes specs by dotted key, or KEY=SPEC words; got {over!r}."
        ) from None
    pairs = words.items() if isinstance(words, Mapping) else (w.partition("=")[::2] for w in words)
    axes: dict[str, Axis] = {}
    for written, spec in pairs:
        # The names of a user's own arguments keep their case.
        section, kwargs, argument = re.split(r"(?i)(kwargs\.|$)", written.strip(), maxsplit=1)
        if (key := (section + kwargs).lower().replace("-", "_") + argument) in axes:
            raise InputError(f"--over {key} is given twice.")
        axes[key] = _read_axis(key, spec)
    if not axes:
        raise InputError(f"Say what to search with --over KEY=SPEC, where SPEC is {_FORMS}.")
    return axes


def _read_axis(key: str, spec: Any) -> Axis:
    refusal = InputError(f"--over takes KEY=SPEC, where SPEC is {_FORMS}; got {key}={spec}.")
    try:
        if isinstance(spec, str) and (call := _RANGE.fullmatch(spec.strip())):
            return _range(key, call[1].lower(), call[2], call[3])
        if isinstance(spec, str) and key:
            spec = read_assignment(f"{key}={spec}")[key]
        spec = spec.tolist() if isinstance(spec, np.ndarray) else spec
        if not (isinstance(spec, list | tuple | range) and spec):
            raise refusal
        values = [list(value) if isinstance(value, tuple) else value for value in spec]
        return Axis(kind="list", values=values)
    except ValidationError:
        raise refusal from None


def _range(key: str, kind: Any, *ends: str) -> Axis:
    number: TypeAdapter[float] = TypeAdapter(Integer if kind == "int" else Number)
    low, high = map(number.validate_python, ends)
    if not low < high:
        raise InputError(f"--over {key}: a range goes from less to more; got {low:g} to {high:g}.")
    if kind == "log" and low <= 0:
        raise InputError(f"--over {key}: log(a, b) needs an a above 0; got {low:g}.")
    return Axis(kind=kind, values=[low, high])
