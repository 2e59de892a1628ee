"""A process that holds one simulator, for `env.exclusive`.

It is a new interpreter, so it shares nothing with its parent, and whatever the simulator holds is
free once it has ended. It stays in its parent's process group.
"""

import fcntl
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper

from replayflow.pipeline.config.objects import IN_MEMORY
from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.make.scalar import ScalarEnv, find_masks
from replayflow.pipeline.envs.seeding import seed_globals
from replayflow.pipeline.envs.stepping import autoreset_mode
from replayflow.pipeline.errors import InputError, describe
from replayflow.pipeline.usercode.loading import anchored, trace

_CLOSING_SECONDS = 5
_LOCK_SECONDS = 1


class SimulatorError(RuntimeError):
    """A simulator in a process of its own has raised, or that process has ended."""


class Host:
    """Calls functions on an environment in another process. They travel by their names."""

    def __init__(self, recipe: Recipe, num_envs: int) -> None:
        """Returns at once. The first `receive` waits until the environment is made."""
        self._connection, theirs = Pipe()
        program = f"import {__name__} as host; host.serve({theirs.fileno()}, {os.getpid()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", program], pass_fds=[theirs.fileno()]
            )
        named = {recipe.settings.id, *(wrapper.id for wrapper in recipe.settings.wrappers)}
        objects: Any = {name: IN_MEMORY[name] for name in IN_MEMORY.keys() & named}
        self._connection.send([str(Path(folder).resolve()) for folder in sys.path])
        seed = int(np.random.randint(2**31))  # noqa: NPY002
        self._connection.send((recipe, num_envs, seed, CloudpickleWrapper(objects)))

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(OSError):  # `receive` says how the process ended.
            self._connection.send((function, arguments))

    def receive(self) -> Any:
        try:
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise SimulatorError(f"The simulator's process ended with status {status}.") from None
        if error is not None:
            raise error
        return result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(env, *arguments)`."""
        self.send(function, *arguments)
        return self.receive()

    def close(self) -> None:
        """Lets the simulator close, then ends whatever is left of it."""
        family = []
        with suppress(psutil.Error):
            family = psutil.Process(self._process.pid).children(recursive=True)
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()
        for process in family:
            with suppress(psutil.Error):
                process.kill()


def serve(descriptor: int, parent: int) -> None:
    os.set_inheritable(descriptor, False)
    connection, env = Connection(descriptor), None
    for number in (signal.SIGINT, signal.SIGHUP):  # The terminal's are for the parent to answer.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()

    def make() -> None:
        nonlocal env
        recipe, num_envs, seed, objects = connection.recv()
        IN_MEMORY.update(objects.fn)
        if recipe.settings.exclusive == "machine":
            _claim_machine(anchored(recipe.settings.id))
        recipe.target()  # It may import torch, which is seeded too.
        seed_globals(seed)
        env = recipe.make(num_envs)

    with suppress(EOFError, ConnectionError):
        sys.path[:] = connection.recv()
        _answer(connection, make)
        while env is not None:
            function, arguments = connection.recv()
            _answer(connection, function, env, *arguments)
    if env is not None:
        env.close()


def _answer(connection: Connection, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        reply = pickle.dumps((function(*arguments), None))
    except InputError as error:
        reply = pickle.dumps((None, InputError(str(error))))
    except (Exception, SystemExit) as error:
        reply = pickle.dumps((None, SimulatorError(describe(error) + trace(error))))
    connection.send_bytes(reply)


def _claim_machine(env_id: str) -> None:
    """The lock lasts as long as this process. One that is just ending is waited for."""
    name = f"replayflow-{os.getuid()}-{hashlib.sha256(env_id.encode()).hexdigest()[:16]}.lock"
    lock = os.open(Path(tempfile.gettempdir(), name), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.write(lock, b"%-12d" % os.getpid())
            return
        time.sleep(0.05)
    raise InputError(
        f"env.exclusive=machine allows one {env_id} on a machine, and process "
        f"{os.read(lock, 12).decode().strip()} has it. Stop the run that uses it, or wait for "
        "its end."
    )


def _end_with(parent: int) -> None:
    """A simulator that hangs never sees its connection close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(_CLOSING_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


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
