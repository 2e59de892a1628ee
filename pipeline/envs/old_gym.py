"""Takes simulators that were written for `gym`, the package that Gymnasium replaces."""

import sys
from typing import Any

from gymnasium import spaces


def is_old(value: Any) -> bool:
    """Whether `value` is an instance of one of gym's classes."""
    return bool(_old_class_names(value))


def current_space(space: Any) -> Any:
    """Turns one of gym's spaces into Gymnasium's. Any other space is returned as it is."""
    names = _old_class_names(space)
    if "Box" in names:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in names:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in names:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in names:
        return spaces.MultiBinary(space.n)
    if "Tuple" in names:
        return spaces.Tuple([current_space(member) for member in space.spaces])
    if "Dict" in names:
        return spaces.Dict([(key, current_space(member)) for key, member in space.spaces.items()])
    return space


def registry_advice(reference: str) -> str | None:
    """Says how to train the id in `reference` if it is in gym's registry, or else returns None."""
    registry: Any = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    name = reference.rpartition(":")[2]
    if name not in getattr(registry, "env_specs", registry):  # Before gym 0.24 it is no dict.
        return None
    is_recent = hasattr(sys.modules["gym"].wrappers, "StepAPICompatibility")
    wrapper = "GymV26Environment-v0" if is_recent else "GymV21Environment-v0"
    return (
        f"{name!r} is registered with the old gym package, and not with Gymnasium. Name its class "
        "as package.module:Class, or use Shimmy's wrapper: install shimmy, and give "
        f"shimmy:{wrapper} --set env.kwargs.env_id={reference}"
    )


def _old_class_names(value: Any) -> set[str]:
    classes = type(value).__mro__
    return {kind.__name__ for kind in classes if kind.__module__.partition(".")[0] == "gym"}
