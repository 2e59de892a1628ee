"""Makes the instances of a recipe, in this process or in hosts, ready to be stepped."""

import atexit
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.make.host import HostedEnv, make_hosted
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.make.scalar import ScalarEnv, find_masks
from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.envs.worlds.others import OthersFactory, RandomOthers
from replayflow.pipeline.envs.worlds.seating import Worlds
from replayflow.pipeline.envs.worlds.stepping import stepper_class
from replayflow.pipeline.envs.worlds.world import World
from replayflow.pipeline.usercode.folder import WorkingFolder


@contextmanager
def ending_children_at_exit() -> Iterator[None]:
    """Ends, when Python exits, the `multiprocessing` children that the block has started.

    Python would wait for ever for a process that a simulator has started and never stops. Such a
    process cannot be ended along with its instance, since later instances may be using it too.
    """
    before = set(multiprocessing.active_children())
    try:
        yield
    finally:
        for child in set(multiprocessing.active_children()) - before:
            atexit.register(_end, child)


def _end(child: multiprocessing.process.BaseProcess) -> None:
    with suppress(ValueError):  # Its owner has closed it.
        child.terminate()


def make_vector(
    recipe: Recipe, num_envs: int, most_copies: int | None = None
) -> tuple[Vector, WorkingFolder]:
    """Makes `num_envs` instances as one vector environment, and returns it with its working folder.

    A vector environment of the user's may fix its own number of instances. Of a single environment,
    no more than `most_copies` are made. The folder is the one that the simulator has changed to, if
    it has.
    """
    copies = 1 if recipe.settings.exclusive == "machine" else most_copies or num_envs
    if recipe.settings.exclusive is not None:
        with WorkingFolder(recipe.folder):
            return make_hosted(recipe, num_envs, copies), WorkingFolder()
    with ExitStack() as on_error:
        envs: list[ScalarEnv | World] = []
        while len(envs) < copies:
            with WorkingFolder(recipe.folder) as folder:
                env = recipe.make(num_envs)
                if recipe.settings.find_masks:
                    find_masks(env, recipe.settings)
            if not isinstance(env, ScalarEnv | World):
                return env, folder
            on_error.callback(env.close)
            envs.append(env)
        vector = (
            Worlds(envs, recipe.settings, recipe.whole_info)
            if isinstance(env, World)
            else Copies(envs, recipe.settings.aux_keys)
        )
        on_error.pop_all()
    return vector, folder


@ending_children_at_exit()
def start(
    recipe: Recipe,
    num_envs: int,
    seed: int,
    watchdog: Watchdog = nullcontext,
    most_copies: int | None = None,
    others: OthersFactory = RandomOthers,
) -> Stepper:
    """Makes instances as `make_vector` does, and returns their stepper, reset with `seed`.

    If they are worlds, `others` play the agents that do not learn.
    """
    env, folder = make_vector(recipe, num_envs, most_copies)
    try:
        if isinstance(env, Worlds):
            with folder:
                env.seat(others)
        return stepper_class(env)(env, recipe.settings, seed, watchdog, folder)
    except BaseException:
        with folder:
            env.close()
        raise


def call_inside(stepper: Stepper, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(env, *arguments)` in the process that holds the simulator.

    `env` is the first `ScalarEnv` of `stepper`, or its vector environment.
    """
    env = stepper.env.envs[0] if isinstance(stepper.env, Copies) else stepper.env
    if isinstance(env, HostedEnv):
        return env.host.call(function, *arguments)
    with stepper.folder:
        return function(env, *arguments)
