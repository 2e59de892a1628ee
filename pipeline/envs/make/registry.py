"""Looks up a Gymnasium id, and writes down what it stands for.

Each process has its own registry, so an id that a script has registered must travel with the run.
"""

import ast
import dataclasses
import difflib
import importlib.util
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config.objects import IN_MEMORY, MEMORY_PREFIX, reference_to
from replayflow.pipeline.config.references import is_foreign
from replayflow.pipeline.envs.old_gym import registry_advice
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.loading import follow_import, load_module, load_object

_ATARI, _ATARI_VECTOR = "ale_py.env:AtariEnv", "ale_py.vector_env:AtariVectorEnv"
_ENTRY_POINTS = ("entry_point", "vector_entry_point")


class Registration(BaseModel):
    """What `env.id` stood for in the process that started a run."""

    model_config = ConfigDict(frozen=True)

    id: str
    fields: str
    """The fields of its `EnvSpec` as a Python literal, since JSON would turn tuples into lists."""

    @classmethod
    def of(cls, env_id: str, spec: EnvSpec) -> "Registration | None":
        """Writes `spec` down, or returns None if it holds an object that another process could not
        make again.
        """
        fields = {f.name: getattr(spec, f.name) for f in dataclasses.fields(spec) if f.init}
        points = {key: _importable(fields[key]) for key in _ENTRY_POINTS if fields[key]}
        wrappers = [
            (one.name, _importable(one.entry_point), one.kwargs) for one in spec.additional_wrappers
        ]
        text = repr({**fields, **points, "additional_wrappers": wrappers})
        named = [*points.values(), *(point for _, point, _ in wrappers)]
        if not any(point.startswith(MEMORY_PREFIX) for point in named):
            with suppress(ValueError, SyntaxError):
                ast.literal_eval(text)
                return cls(id=env_id, fields=text)
        return None

    def spec(self) -> EnvSpec:
        """The `EnvSpec` that was written down."""
        fields = ast.literal_eval(self.fields)
        wrappers = tuple(
            WrapperSpec(name, f"{load(point).__module__}:{point.rpartition(':')[2]}", kwargs)
            for name, point, kwargs in fields["additional_wrappers"]
        )
        return EnvSpec(**{**fields, "additional_wrappers": wrappers})


def is_gymnasium_id(reference: str) -> bool:
    """Whether `reference` is `Name-v0`, or `module:Name-v0` for a module that registers it."""
    place, _, name = reference.rpartition(":")
    is_object = place and (name.replace(".", "_").isidentifier() or "@" in name)
    return not (is_object or is_foreign(reference))


def find_spec(env_id: str, registration: Registration | None = None) -> EnvSpec:
    """The spec of a Gymnasium id. A run's own `registration` of it comes before the registry."""
    place, _, name = env_id.rpartition(":")
    if place:
        load_module(place)
        follow_import(place)
    elif name.endswith(".py"):
        raise InputError(f"Say which name in the file is the environment: {name}:MyEnv.")
    if registration is not None and registration.id == env_id:
        return registration.spec()
    if name not in gymnasium.registry:
        if importlib.util.find_spec("ale_py"):
            load_module("ale_py")
        elif name.startswith("ALE/") or "NoFrameskip-" in name:
            raise InputError(f"{name} needs the atari extra: pip install ale-py")
    if name not in gymnasium.registry:
        raise InputError(registry_advice(env_id) or _unknown(place, name))
    spec = gymnasium.registry[name]
    if not place and spec.entry_point == _ATARI and spec.vector_entry_point is None:
        return dataclasses.replace(spec, vector_entry_point=_ATARI_VECTOR)
    return spec


def registered_again(reference: str) -> EnvSpec | None:
    """The spec for an in-memory registration of an earlier process, if this one has registered that
    id likewise. Otherwise None.
    """
    name = reference.removeprefix(MEMORY_PREFIX).partition("@")[0]
    spec = None if reference in IN_MEMORY else gymnasium.registry.get(name)
    return spec if spec is not None and Registration.of(name, spec) is None else None


def vector_kwargs(spec: EnvSpec) -> dict[str, Any]:
    """Arguments that the vector environment of `spec` needs beyond the registered ones.

    Atari's older ids leave the skipping of frames to a wrapper, or skip a random number of them, so
    they get the usual 4.
    """
    is_older = spec.vector_entry_point == _ATARI_VECTOR and spec.version in (0, 4)
    return {"frameskip": 4} if is_older else {}


def load(entry_point: Any) -> Callable[..., Any]:
    """Loads what an entry point or another reference names.

    If importing it has changed the working folder, the process changes to that folder now.
    """
    if callable(entry_point):
        return entry_point  # type: ignore[no-any-return]
    target: Callable[..., Any] = load_object(entry_point)
    follow_import(entry_point.rpartition(":")[0])
    return target


def _importable(entry_point: Any) -> str:
    """An entry point as a reference that other processes can load, if it has one."""
    if isinstance(entry_point, str) and not entry_point.startswith("__main__:"):
        return entry_point
    return reference_to(load(entry_point))


def _unknown(place: str, name: str) -> str:
    if not place and Path(name).is_file() and os.access(name, os.X_OK):
        return f"{name} is a program. To use it as the simulator, write exec:{name}."
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    advice = (
        f"Importing {place} does not register it with Gymnasium."
        if place
        else f"If a package registers the id, name that too: package:{name}."
    )
    return (
        f"Unknown environment {name!r}. {hint}Give a Gymnasium id, package.module:name, "
        f"path/file.py:name, exec:COMMAND or FILE.fmu. {advice}"
    )
