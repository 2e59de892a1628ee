"""Turns an `env.id` that names no Python into what a Python reference would have named."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from replayflow.pipeline.config.references import PROGRAM_PREFIX, is_fmu, is_program
from replayflow.pipeline.envs.foreign import messages
from replayflow.pipeline.envs.foreign.fmu_file import FmuFile
from replayflow.pipeline.envs.foreign.program import command_words
from replayflow.pipeline.envs.foreign.program_env import ProgramEnv
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.errors import InputError

Factory = Callable[..., gymnasium.Env[Any, Any]]


def foreign_target(reference: str, timeout_seconds: float) -> Factory | ExternalEnv:
    """A function of `env.kwargs` that makes a program or an FMU, or a file's `ExternalEnv`."""
    if is_program(reference):
        command = reference.removeprefix(PROGRAM_PREFIX)
        return lambda **kwargs: ProgramEnv(command_words(command, kwargs), timeout_seconds)
    path = Path(reference).expanduser()
    if is_fmu(reference):
        file = FmuFile(path)
        from replayflow.pipeline.envs.foreign.fmu_env import FmuEnv  # It imports the extra.

        return lambda **kwargs: FmuEnv(file, kwargs)
    try:
        declared = messages.read_message(path.read_bytes(), messages.SPACE_KEYS)
        return ExternalEnv(*messages.read_spaces(declared))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as fault:
        raise InputError(
            f"{path}: {fault} Expected the spaces of a program that owns its loop, as in "
            f"{messages.SPACES_FORM}. A file of settings goes after --config."
        ) from None
