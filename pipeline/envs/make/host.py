"""Runs a simulator in a process of its own, for `env.exclusive` and for the probe.

That process is a new interpreter, so it shares nothing with its parent, and whatever the simulator
holds is free once it has ended. It stays in its parent's process group.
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
from collections.abc import Callable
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
from replayflow.pipeline.envs.worlds.seating import Worlds
from replayflow.pipeline.envs.worlds.world import World
from replayflow.pipeline.errors import InputError, SimulatorError, describe
from replayflow.pipeline.usercode.loading import anchored, users_traceback

_CLOSING_SECONDS = 5
_LOCK_SECONDS = 1


class Host:
    """A process that holds one object, and calls functions on it when it is asked to.

    The functions are pickled, so each must be importable by its name.
    """

    def __init__(self, build: Callable[..., Any], *arguments: Any, quiet: bool = False) -> None:
        """Starts the process, in which `build(*arguments)` makes the object, and returns at once.

        The first `receive` waits until the object is made. A `quiet` host has no input, and its
        output is discarded.
        """
        self._connection, theirs = Pipe()
        program = f"import {__name__} as host; host.serve({theirs.fileno()}, {os.getpid()})"
        streams = subprocess.DEVNULL if quiet else None
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", program],
                stdin=streams,
                stdout=streams,
                stderr=streams,
                pass_fds=[theirs.fileno()],
            )
        self._connection.send([str(Path(folder).resolve()) for folder in sys.path])
        self._connection.send((build, arguments))

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Asks for `function(held, *arguments)`, and does not wait for the result."""
        with suppress(OSError):  # `receive` says how the process ended.
            self._connection.send((function, arguments))

    def has_answer(self, seconds: float) -> bool:
        """Whether `receive` would return or raise at once. It waits so long for that."""
        return self._connection.poll(seconds)

    def receive(self, timeout_seconds: float | None = None) -> Any:
        """Waits for the result of the oldest open request, and raises its error if it has one."""
        if timeout_seconds is not None and not self._connection.poll(timeout_seconds):
            raise SimulatorError(f"The simulator gave no answer within {timeout_seconds:g} s.")
        try:
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise SimulatorError(f"The simulator's process ended with status {status}.") from None
        if error is not None:
            raise error
        return result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns `function(held, *arguments)`, where `held` is the object in the process."""
        self.send(function, *arguments)
        return self.receive()

    def close(self, seconds: float = _CLOSING_SECONDS) -> None:
        """Gives the process time to close its object, then ends it and all of its children."""
        family = []
        with suppress(psutil.Error):
            family = psutil.Process(self._process.pid).children(recursive=True)
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()
        for process in family:
            with suppress(psutil.Error):
                process.kill()


def serve(descriptor: int, parent: int) -> None:
    """The main loop of a host's process: builds the object, and answers until the pipe closes."""
    os.set_inheritable(descriptor, False)
    connection, held = Connection(descriptor), None
    for number in (signal.SIGINT, signal.SIGHUP):  # The parent answers the terminal's signals.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()

    def build() -> None:
        nonlocal held
        function, arguments = connection.recv()  # Unpickling may import the user's code, and fail.
        held = function(*arguments)

    with suppress(EOFError, ConnectionError):
        sys.path[:] = connection.recv()
        _answer(connection, build)
        while held is not None:
            function, arguments = connection.recv()
            _answer(connection, function, held, *arguments)
    if held is not None and hasattr(held, "close"):
        held.close()


def _answer(connection: Connection, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        reply = pickle.dumps((function(*arguments), None))
    except InputError as error:
        reply = pickle.dumps((None, InputError(str(error))))
    except (Exception, SystemExit) as error:
        reply = pickle.dumps((None, SimulatorError(describe(error) + users_traceback(error))))
    connection.send_bytes(reply)


def _end_with(parent: int) -> None:
    """Kills this process after its parent has died, since a simulator that hangs would never see
    its connection close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(_CLOSING_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


class HostedEnv:
    """A proxy for the environment in a host, with its spaces and its methods."""

    def __init__(self, host: Host, recipe: Recipe) -> None:
        self.host, self._is_stepping = host, False
        host.receive()
        if recipe.settings.find_masks:
            host.call(find_masks, recipe.settings)
        vars(self).update(host.call(_attributes).fn)

    def reset(self, **arguments: Any) -> Any:
        return self.host.call(_reset, arguments)

    def begin_step(self, actions: Any) -> None:
        """Sends `actions`, so that the host works while others are sent theirs. Call `step`."""
        self.host.send(_step, actions)
        self._is_stepping = True

    def step(self, actions: Any) -> Any:
        if not self._is_stepping:
            self.begin_step(actions)
        self._is_stepping = False
        return self.host.receive()

    def seal_info(self) -> None:
        self.host.call(ScalarEnv.seal_info)

    def seal_numbers(self) -> None:
        self.host.call(ScalarEnv.seal_numbers)

    def render(self) -> Any:
        return self.host.call(methodcaller("render"))

    def close(self, **_: Any) -> None:
        self.host.close()


class HostedVector(HostedEnv, VectorEnv[Any, Any, Any]):
    """A proxy for a host that has turned out to hold a vector environment."""

    def __init__(self, env: HostedEnv) -> None:
        vars(self).update(vars(env))


def make_hosted(recipe: Recipe, num_envs: int, most_copies: int) -> Vector:
    """Makes a vector environment of `num_envs` instances in one host, or else `most_copies`
    copies of a single environment in a host each."""
    named = {recipe.settings.id, *(wrapper.id for wrapper in recipe.settings.wrappers)}
    objects: Any = {name: IN_MEMORY[name] for name in IN_MEMORY.keys() & named}
    with ExitStack() as on_error:

        def start() -> Host:
            seed = int(np.random.randint(2**31))  # noqa: NPY002
            host = Host(_make_in_host, recipe, num_envs, seed, CloudpickleWrapper(objects))
            on_error.callback(host.close)
            return host

        env: Vector
        if hasattr(first := HostedEnv(start(), recipe), "num_envs"):
            env = HostedVector(first)
        else:
            others = [start() for _ in range(most_copies - 1)]
            envs = [first, *(HostedEnv(host, recipe) for host in others)]
            env = (
                Worlds(envs, recipe.settings, recipe.whole_info)
                if hasattr(first, "roster")
                else Copies(envs, recipe.settings.aux_keys)
            )
        on_error.pop_all()
    return env


def _make_in_host(recipe: Recipe, num_envs: int, seed: int, objects: Any) -> Any:
    """Makes the environment. `objects` wraps those of its parts that exist only in memory."""
    IN_MEMORY.update(objects.fn)
    if recipe.settings.exclusive == "machine":
        _claim_machine(anchored(str(recipe.settings.id)))
    recipe.target()  # Loading the simulator may import torch, which is then seeded too.
    seed_globals(seed)
    return recipe.make(num_envs)


def _claim_machine(env_id: str) -> None:
    """Takes the machine's lock on `env_id` for as long as this process lives.

    It waits a moment for the lock, since the last holder may be just about to end.
    """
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


def _attributes(env: Any) -> CloudpickleWrapper:
    """The attributes that a proxy needs. They go by cloudpickle, since a space may hold a lambda,
    as MiniGrid's does."""
    is_vector = isinstance(env, VectorEnv)
    names = ["roster"] if isinstance(env, World) else ["observation_space", "action_space"]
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
