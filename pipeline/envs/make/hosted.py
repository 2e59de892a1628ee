"""Vector environments whose simulators are in processes of their own."""

from collections.abc import Iterable
from contextlib import ExitStack
from operator import methodcaller
from typing import Any

from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper

from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.make.host import Host
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.make.scalar import ScalarEnv, find_masks
from replayflow.pipeline.envs.seeding import seed_globals
from replayflow.pipeline.envs.stepping import autoreset_mode


class HostedEnv:
    """Stands in for what a host holds."""

    def __init__(self, host: Host, recipe: Recipe) -> None:
        self.host = host
        host.receive()
        if recipe.settings.find_masks:
            host.call(find_masks)
        vars(self).update(host.call(_attributes).fn)

    def reset(self, **arguments: Any) -> Any:
        return self.host.call(_reset, arguments)

    def step(self, actions: Any) -> Any:
        return self.host.call(_step, actions)

    def seal_info(self) -> None:
        self.host.call(ScalarEnv.seal_info)

    def render(self) -> Any:
        return self.host.call(methodcaller("render"))

    def close(self, **_: Any) -> None:
        self.host.close()


class HostedVector(HostedEnv, VectorEnv[Any, Any, Any]):
    def __init__(self, env: HostedEnv) -> None:
        vars(self).update(vars(env))


class HostedCopies(Copies):
    """The instances take their steps at the same time."""

    def _step_each(self, actions: Iterable[Any]) -> list[tuple[Any, ...]]:
        for env, action, paused in zip(self.envs, actions, self._paused, strict=True):
            if not paused:
                env.host.send(_step, action)
        return [
            (start[0], 0.0, False, False, start[1]) if paused else env.host.receive()
            for env, paused, start in zip(self.envs, self._paused, self._starts, strict=True)
        ]


def make_hosted(recipe: Recipe, num_envs: int, most_copies: int) -> Vector:
    with ExitStack() as on_error:

        def start() -> Host:
            on_error.callback((host := Host(recipe, num_envs)).close)
            return host

        env: Vector
        if hasattr(first := HostedEnv(start(), recipe), "num_envs"):
            env = HostedVector(first)
        else:
            others = [start() for _ in range(most_copies - 1)]
            envs = [first, *(HostedEnv(host, recipe) for host in others)]
            env = HostedCopies(envs, recipe.settings.aux_keys)
        on_error.pop_all()
    return env


def _attributes(env: Any) -> CloudpickleWrapper:
    """A space may hold a lambda, as MiniGrid's does."""
    is_vector = isinstance(env, VectorEnv)
    names = ["observation_space", "action_space"]
    names = ["num_envs", *(f"single_{name}" for name in names)] if is_vector else names
    attributes: Any = {name: getattr(env, name) for name in names}
    attributes["metadata"] = {"render_fps": env.metadata.get("render_fps")}
    if is_vector:
        attributes["autoreset_mode"] = autoreset_mode(env)
    return CloudpickleWrapper(attributes)


def _reset(env: Any, arguments: dict[str, Any]) -> Any:
    if arguments.get("seed") is not None:
        seed_globals(arguments["seed"])
    return env.reset(**arguments)


def _step(env: Any, actions: Any) -> Any:
    return env.step(actions)
