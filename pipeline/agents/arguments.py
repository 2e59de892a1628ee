"""The built-in agents' `agent.kwargs`, which can be checked without loading torch.

The defaults here are what a record that lacks an argument means, so they never change. A new run
gets its values from its preset.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from replayflow.pipeline.errors import InputError, suggestion

_Rate = Annotated[float, Field(gt=0, le=1)]
_Count = Annotated[int, Field(ge=1)]
_Size = Annotated[float, Field(ge=0)]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    huber_width: Annotated[float, Field(gt=0, le=1e9)] = 1.0


class DQNArguments(Arguments):
    dueling: bool = True
    target_rate: _Rate = 0.15


class TD3Arguments(Arguments):
    target_rate: _Rate = 0.1
    policy_delay: _Count = 2
    target_noise: _Size = 0.2
    noise_clip: _Size = 0.5


class SACArguments(Arguments):
    target_rate: _Rate = 0.02
    temperature: Annotated[float, Field(gt=0)] = 0.1
    target_entropy: float | None = None
    actor_every: _Count = 1
    pessimism: _Size = 1.0


ARGUMENTS: Mapping[str, type[Arguments]] = {
    "dqn": DQNArguments,
    "td3": TD3Arguments,
    "sac": SACArguments,
}


def read_arguments(kind: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of the built-in agent `kind`. Names may be in any case, like any setting's."""
    known = ARGUMENTS[kind].model_fields
    try:
        return dict(ARGUMENTS[kind](**{key.lower(): value for key, value in kwargs.items()}))
    except ValidationError as error:
        first = error.errors()[0]
        key, problem = str(first["loc"][0]), first["msg"].removeprefix("Input ")
        if key not in known:
            raise InputError(
                f"agent.kwargs.{key}: {kind} takes no such argument.{suggestion(key, known)}"
            ) from None
        raise InputError(f"agent.kwargs.{key}: {problem}; got {first['input']!r}.") from None
