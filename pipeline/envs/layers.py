"""Looks inside an environment: at its wrappers, and at the values that an object holds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from replayflow.pipeline.envs.old_gym import current_space

_MOST_MEMBERS = 64


def layers(env: Any) -> Iterator[Any]:
    """`env`, and each environment that it wraps, outermost first.

    Where a layer holds several instances, the first of them is followed.
    """
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        yield env
        seen.add(id(env))
        held = getattr(env, "__dict__", {})
        several = held.get("envs")
        env = several[0] if isinstance(several, list) and several else held.get("env")


def spaces_of(layer: Any) -> tuple[Any, Any]:
    """The observation space and the action space of one instance of `layer`, or None for each."""
    prefix = "single_" if hasattr(layer, "single_action_space") else ""
    observations, actions = (
        current_space(getattr(layer, f"{prefix}{name}_space", None))
        for name in ("observation", "action")
    )
    return observations, actions


def intercept(
    layer: Any, after_reset: Callable[[Any], Any], after_step: Callable[[Any], Any]
) -> Callable[[], None]:
    """Passes the results of a layer's `reset` and `step` through two functions, and returns a
    function that undoes this.

    The layer stays the object that it was, since the wrappers around it may use its attributes.
    """
    own = vars(layer)
    before = {name: own[name] for name in ("reset", "step") if name in own}
    own.update(reset=_Followed(layer.reset, after_reset), step=_Followed(layer.step, after_step))

    def undo() -> None:
        del own["reset"], own["step"]
        own.update(before)

    return undo


class _Followed:
    """A method whose result goes through a function.

    It is a class and no closure so that it follows a deep copy of its environment, which a wrapper
    that looks ahead may make.
    """

    def __init__(self, method: Callable[..., Any], after: Callable[[Any], Any]) -> None:
        self.__wrapped__, self._after = method, after

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._after(self.__wrapped__(*arguments, **keywords))


def held_by(value: Any, depth: int = 3) -> Iterator[Any]:
    """`value`, and whatever it holds, down to `depth`. Other environments are left out."""
    yield value
    if not depth or isinstance(value, ModuleType | type):
        return
    if isinstance(value, Mapping):
        members = list(value.values())
    elif isinstance(value, list | tuple):
        members = list(value[:_MOST_MEMBERS])
    elif isinstance(value, FunctionType):
        members = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                members.append(cell.cell_contents)
    elif isinstance(value, MethodType):
        members = [value.__self__]
    else:
        members = list(getattr(value, "__dict__", {}).values())
    for member in members:
        if not hasattr(type(member), "step"):
            yield from held_by(member, depth - 1)
